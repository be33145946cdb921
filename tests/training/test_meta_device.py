"""On the meta device a tensor left on the CPU, or a read that would block, is an error."""

from copy import deepcopy

import pytest
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import polymorph
from polymorph.nets.discriminators.patch import instance_norm
from polymorph.training.modules.base import MicroBatch
from polymorph.training.runner.stages import build_module


class Strict(TorchDispatchMode):
    """Meta kernels let some mixed devices pass, and all doubles."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        copying = function.overloadpacket in (torch.ops.aten.copy_, torch.ops.aten.index)
        assert copying or len({t.device for t in tensors if t.ndim}) < 2, function
        assert not any(t.is_meta and t.dtype == torch.double for t in tensors), function
        return function(*args, **(kwargs or {}))


class Rng(torch.Generator):
    device = torch.device("meta")


def backward_only(index, losses):
    for loss in losses:
        loss.backward()


@pytest.fixture(scope="module")
def landmarks(pictures, tmp_path_factory):
    out = tmp_path_factory.mktemp("landmarks")
    return polymorph.prepare(pictures, out, 32, conditioning=["landmarks"])


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("tiny", {"rival_share": 0.5, "outline_weight": 1}),
        ("tiny-sensorium", {}),
        pytest.param(
            "tiny-sensorium",
            {"discriminator": "pretrained", "crossed_share": 0.5, "crossed_kimg": 0},
            marks=pytest.mark.hub,
        ),
    ],
)
def test_a_step_and_a_drawing_stay_on_the_device(landmarks, config, options):
    options = {f"model.{name}": value for name, value in {"mirror": True, **options}.items()}
    dataset = landmarks.with_domains(["house", "bottle"])
    module = build_module(polymorph.read_settings([config], options), dataset).to("meta")
    module.rng, module.step_optimizer, module.all_reduce_mean = Rng(), backward_only, deepcopy
    pixels = {d: dataset.train(d).centred(range(4)).to("meta") for d in dataset.domains}
    with Strict():
        module.train_on([MicroBatch(pixels, 1)], 4)
        model, images = module.average, pixels["house"][:, :3].float()
        if config == "tiny":
            drawn = model.sample(range(4)).images["bottle"]
        else:
            drawn = model.translate(images, images, to="bottle", planes=pixels["house"][:, 3:])
    assert drawn.is_meta and drawn.shape == images.shape
    assert any(weight.grad is not None for weight in module.generator.parameters())


def test_a_gpus_instance_norm_equals_the_cpus(monkeypatch):
    x = torch.randn(2, 3, 4, 4)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    torch.testing.assert_close(instance_norm(x), F.instance_norm(x))
