"""Networks composed into whole models, as plain `nn.Module`s."""
