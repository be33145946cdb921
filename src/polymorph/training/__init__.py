"""Training. This package alone imports Lightning."""

from polymorph.training.datamodule import MultiDomainDataModule
from polymorph.training.encoders import EncoderModule
from polymorph.training.gan import PolymorphicGANModule
from polymorph.training.sensorium import SensoriumModule
from polymorph.training.stages import fit

__all__ = [
    "EncoderModule",
    "MultiDomainDataModule",
    "PolymorphicGANModule",
    "SensoriumModule",
    "fit",
]
