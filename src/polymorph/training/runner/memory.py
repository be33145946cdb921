"""How many images fit in one pass."""

from collections.abc import Iterable
from copy import copy

import torch
from torch import Tensor

from polymorph.runtime import hardware
from polymorph.training.modules.base import AnyModule

CPU_BUDGET = 8e9  # Larger passes are no faster on a CPU.
RUNTIME = 1e9  # Python, PyTorch and its libraries, or a GPU's context and workspaces.
# The regularisers keep a second graph, and backward needs room to work in. Measured on CPU.
PEAK_OVER_FORWARD = 2.5


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def checkpoint_bytes(module: AnyModule) -> int:
    """The weights, and Adam's two moments."""
    learning = (weight for weight in module.parameters() if weight.requires_grad)
    return _bytes(module.state_dict().values()) + 2 * _bytes(learning)


def activation_bytes(module: AnyModule) -> int:
    """What a forward pass keeps for backward, for each image that it takes."""

    def kept(images: int) -> int:
        storages = {}

        def note(tensor: Tensor) -> Tensor:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, copy):
            module.probe(images)
        return sum(storage.nbytes() for storage in storages.values())

    modes = {net: net.training for net in module.modules()}
    module.eval()  # Spectral and batch norm would take a step.
    each = kept(2) - kept(1)  # The difference leaves out the weights.
    for net, training in modes.items():
        net.training = training
    return max(1, each)


def _fixed_bytes(module: AnyModule) -> float:
    gradients = _bytes(weight for weight in module.parameters() if weight.requires_grad)
    return RUNTIME + checkpoint_bytes(module) + gradients


def peak_bytes(module: AnyModule, images: int) -> float:
    """What a step is expected to need, with so many images in a pass."""
    return _fixed_bytes(module) + images * PEAK_OVER_FORWARD * activation_bytes(module)


def images_that_fit(module: AnyModule, wanted: int, device: torch.device, sharing: int) -> int:
    """The largest pass, up to `wanted` and else a power of two, that stays within the memory.

    `sharing` processes use the same memory.
    """
    budget = hardware.memory_bytes(device) / sharing
    if module.settings.memory_gb:
        budget = module.settings.memory_gb * 1e9
    elif device.type == "cpu":
        budget = min(budget, CPU_BUDGET)
    free = budget - _fixed_bytes(module)
    fitting = int(free / (PEAK_OVER_FORWARD * activation_bytes(module.to(device))))
    return wanted if fitting >= wanted else 1 << max(1, fitting).bit_length() - 1
