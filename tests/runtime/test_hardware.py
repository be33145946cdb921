"""Cards and clusters that are not here, by what PyTorch and SLURM say of them."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import refused

import polymorph
from polymorph.nets.backbones.features import Pixels
from polymorph.runtime import hardware
from polymorph.training.runner.cluster import Cluster


def pretend(monkeypatch, **answers):
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


@pytest.mark.parametrize(
    ("capability", "runs"), [((6, 1), False), ((7, 0), False), ((8, 9), True), ((13, 0), True)]
)
def test_a_card_without_kernels_is_refused_with_the_cure(monkeypatch, capability, runs):
    builds = ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"]
    pretend(monkeypatch, is_available=True, device_count=1, get_device_name="Old card")
    pretend(monkeypatch, get_device_capability=capability, get_arch_list=builds)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    if runs:
        assert hardware.pick_device().type == "cuda"
    else:
        assert "no kernels for the Old card" in refused("sample", "footwear", "out")


@pytest.mark.parametrize(("version", "cause"), [(None, "without CUDA"), ("13.0", "CUDA 13.0")])
def test_a_card_that_pytorch_cannot_use_is_explained(monkeypatch, version, cause):
    pretend(monkeypatch, is_available=False)
    monkeypatch.setattr(torch.version, "cuda", version)
    monkeypatch.setattr(hardware.shutil, "which", lambda name: name)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(polymorph.PolymorphError, match=cause):
        hardware.pick_device("cuda")


@pytest.mark.parametrize(
    ("name", "capability", "precision"),
    [
        ("A100", (8, 0), "bf16-mixed"),
        ("Tesla T4", (7, 5), "16-mixed"),
        ("Tesla V100", (7, 0), "16-mixed"),
        ("GeForce GTX 1660", (7, 5), "32-true"),
        ("Tesla P100", (6, 0), "32-true"),
    ],
)
def test_a_card_trains_in_its_fastest_precision(monkeypatch, name, capability, precision):
    pretend(monkeypatch, get_device_name=name, get_device_capability=capability)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: capability >= (8, 0))
    assert hardware.best_precision(torch.device("cuda")) == precision


@pytest.mark.parametrize(("gigabytes", "images"), [(2, 4), (15, 8), (80, 64)])
def test_the_batch_follows_a_cards_memory(monkeypatch, gigabytes, images):
    pretend(monkeypatch, get_device_properties=SimpleNamespace(total_memory=gigabytes << 30))
    assert hardware.pixels_at_once(torch.device("cuda")) == images * 256**2


def test_features_are_measured_without_tf32():
    class Spy(Pixels):
        def features(self, images):
            return torch.backends.cudnn.conv.fp32_precision

    assert Spy(8)(torch.zeros(1, 3, 8, 8)) == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_an_interactive_slurm_shell_is_one_process():
    os.environ.update(SLURM_JOB_NAME="bash", SLURM_NTASKS="4", SLURM_NTASKS_PER_NODE="4")
    cluster = Cluster({"accelerator": "cpu"})
    assert cluster.world.size == 1 and "devices" not in cluster.options


def test_slurms_warning_requeues_a_job_that_is_still_preparing(pictures, monkeypatch):
    Path("scontrol").write_text('#!/bin/sh\necho "$@" > requeued\n')
    Path("scontrol").chmod(0o755)
    os.environ.update(SLURM_JOB_ID="7", PATH=f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(
        "polymorph.training.runner.plan.prepared", lambda *_: signal.raise_signal(signal.SIGUSR1)
    )
    message = refused("fit", "--config", "tiny", "--data.root", pictures, status=138)
    assert "before training" in message and Path("requeued").read_text() == "requeue 7\n"


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, None), (False, "gloo")])
def test_processes_talk_through_gloo_where_there_is_no_nccl(monkeypatch, has_nccl, backend):
    launched = []
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr("lightning.Fabric.launch", lambda fabric: launched.append(fabric.strategy))
    Cluster({"accelerator": "cpu", "devices": 2})
    assert [strategy.process_group_backend for strategy in launched] == [backend]
