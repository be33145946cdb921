"""The objectives, as LightningModules."""
