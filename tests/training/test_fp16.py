"""Loss scaling, as Lightning does it on a card without bf16."""

import lightning
import pytest
import torch
from helpers import shaken
from lightning.pytorch.plugins import MixedPrecision
from torch.nn import functional as F

import polymorph
from polymorph.nets.stylegan2.layers import ModulatedConv
from polymorph.training import MultiDomainDataModule
from polymorph.training.runner.stages import build_module


def step(dataset, config, scale=None, **model):
    """The module after one step, and the true gradients of each of its phases."""
    settings = polymorph.read_settings([config], {f"model.{k}": v for k, v in model.items()})
    module, phases = build_module(settings, dataset.with_domains(["house", "bottle"])), []
    torch.manual_seed(0)
    shaken(module.generator, 0.02)

    class Note(lightning.Callback):
        def on_before_optimizer_step(self, trainer, module, optimizer):
            weights = [p for group in optimizer.param_groups for p in group["params"]]
            gradients = [p.grad.flatten() for p in weights if p.grad is not None]
            phases.append(torch.cat(gradients) / (scaler.get_scale() if scale else 1))

    scaler = torch.amp.GradScaler("cpu", scale or 1)
    lightning.Trainer(
        accelerator="cpu",
        max_steps=1,
        plugins=[MixedPrecision("16-mixed", "cpu", scaler)] if scale else [],
        callbacks=[Note()],
        **dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False),
    ).fit(module, MultiDomainDataModule(module.dataset, batch_size=4))
    return module, phases


def test_every_phase_has_the_gradients_of_fp32(dataset):
    (_, full), (module, half) = (step(dataset, "tiny", scale, lr=1e-7) for scale in (None, 16.0))
    assert module.generator.core.activation_dtype == torch.half
    assert len(full) == 4
    for exact, rounded in zip(full, half, strict=True):
        assert F.cosine_similarity(exact, rounded, dim=0) > 0.99
        assert 0.9 < rounded.norm() / exact.norm() < 1.1


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_a_step_that_overflows_moves_no_weight(dataset, optimizer):
    module, phases = step(dataset, "tiny", 2.0**60, optimizer=optimizer)
    unmoved, _ = step(dataset, "tiny", optimizer=optimizer, lr=1e-30)
    assert not any(gradients.isfinite().all() for gradients in phases)
    torch.testing.assert_close([*module.parameters()], [*unmoved.parameters()], rtol=0, atol=1e-20)


def test_large_features_and_styles_stay_within_its_range():
    layer, x, w = ModulatedConv(256, 8, 4), 2000 * torch.randn(2, 256, 4, 4), 20 * torch.randn(2, 4)
    torch.testing.assert_close(layer(x.half(), w).float(), layer(x, w), rtol=0.02, atol=20)
