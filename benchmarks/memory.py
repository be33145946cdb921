"""A GPU's peak memory in a step with both regularisers, beside what `fit` expects of it."""

import gc
import tempfile
from pathlib import Path

import torch

from polymorph import read_settings
from polymorph.training import MultiDomainDataModule
from polymorph.training.runner import memory
from polymorph.training.runner.bench import stand_in_dataset
from polymorph.training.runner.cluster import Cluster
from polymorph.training.runner.stages import build_module

CASES = [
    (["faces.yaml"], 1, 32, "bf16"),
    (["faces.yaml"], 5, 32, "bf16"),
    (["faces.yaml"], 5, 16, "32"),
    (["pets.yaml", "pets-128.yaml"], 3, 32, "bf16"),
    (["sensorium.yaml"], 2, 16, "bf16"),
]


def measure(configs, domains, images, precision):
    sensorium = "sensorium.yaml" in configs  # Its perceptual loss would need a download.
    settings = read_settings(configs, {"model.vgg": "none"} if sensorium else {})
    cluster = Cluster({"devices": 1, "precision": precision, "logger": False, "benchmark": False})
    with tempfile.TemporaryDirectory() as folder:
        module = build_module(settings, stand_in_dataset(settings, domains, Path(folder)))
        module.use_precision("bf16-mixed" if precision == "bf16" else "32-true")
        guess = memory.cuda_peak_bytes(module.to(cluster.device), images)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        data = MultiDomainDataModule(module.dataset, batch_size=images)
        cluster.trainer(max_steps=5).fit(module, data)  # The fifth has a child's path length.
    used, held = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    print(
        f"{configs[-1]}, {domains} domains, {images} images, {cluster.precision}: "
        f"expected {guess / 1e9:.1f} GB, used {used / 1e9:.1f}, reserved {held / 1e9:.1f}",
        flush=True,
    )


for case in CASES:
    measure(*case)
    gc.collect()
