"""Training. This package alone imports Lightning."""

from polymorph.training.callbacks.evaluation import Distance, DomainAccuracy, Evaluation
from polymorph.training.datamodule import MultiDomainDataModule
from polymorph.training.modules.encoder import EncoderModule
from polymorph.training.modules.gan import PolymorphicGANModule
from polymorph.training.modules.sensorium import SensoriumModule
from polymorph.training.runner.stages import fit

__all__ = [
    "Distance",
    "DomainAccuracy",
    "EncoderModule",
    "Evaluation",
    "MultiDomainDataModule",
    "PolymorphicGANModule",
    "SensoriumModule",
    "fit",
]
