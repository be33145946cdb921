"""How many images fit in one pass."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy

import torch
from torch import Tensor

from polymorph.runtime import hardware
from polymorph.training.modules.base import AnyModule
from polymorph.training.runner.cluster import Cluster

CPU_BUDGET = 8e9  # Larger passes are no faster on a CPU.
RUNTIME = 1e9  # Python, PyTorch and its libraries, or a GPU's context and workspaces.
# The regularisers keep a second graph, and backward needs room to work in. Measured on CPU.
PEAK_OVER_FORWARD = 2.5
# The same over a GPU's own peak, which already holds the forward pass's temporaries.
CUDA_PEAK_OVER_FORWARD = 1.5


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def checkpoint_bytes(module: AnyModule) -> int:
    """The weights, and Adam's two moments."""
    learning = (weight for weight in module.parameters() if weight.requires_grad)
    return _bytes(module.state_dict().values()) + 2 * _bytes(learning)


@contextmanager
def _evaluating(module: AnyModule) -> Iterator[None]:
    """In train mode, spectral and batch norm would take a step."""
    modes = {net: net.training for net in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for net, training in modes.items():
            net.training = training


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

    with _evaluating(module):
        return max(1, kept(2) - kept(1))  # The difference leaves out the weights.


def cuda_forward_bytes(module: AnyModule, images: int) -> int:
    """How far a forward pass of so many images raises the GPU's own peak."""
    device, cudnn = module.device, torch.backends.cudnn
    # A search for the fastest kernels borrows whatever memory is free.
    searching, cudnn.benchmark = cudnn.benchmark, False
    try:
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        with _evaluating(module):
            module.probe(images)
        return torch.cuda.max_memory_allocated(device) - before
    finally:
        cudnn.benchmark = searching


def _fixed_bytes(module: AnyModule) -> float:
    gradients = _bytes(weight for weight in module.parameters() if weight.requires_grad)
    return RUNTIME + checkpoint_bytes(module) + gradients


def cuda_peak_bytes(module: AnyModule, images: int) -> float:
    """What a step on a GPU is expected to need, with so many images in a pass."""
    return _fixed_bytes(module) + CUDA_PEAK_OVER_FORWARD * cuda_forward_bytes(module, images)


def _largest_tried(module: AnyModule, wanted: int, budget: float) -> int:
    """Double the pass until it is expected to exceed the budget, or does run out of memory."""
    fitting = 1
    while fitting < wanted:
        images = min(2 * fitting, wanted)
        try:
            if cuda_peak_bytes(module, images) > budget:
                break
        except RuntimeError as error:
            if not hardware.is_out_of_memory(error):
                raise
            break
        fitting = images
    torch.cuda.empty_cache()
    return fitting


def images_that_fit(module: AnyModule, wanted: int, cluster: Cluster, sharing: int) -> int:
    """The largest pass, up to `wanted` and else a power of two, that stays within the memory.

    `sharing` processes use the same memory.
    """
    device = cluster.device
    budget = hardware.memory_bytes(device) / sharing
    if module.settings.memory_gb:
        budget = module.settings.memory_gb * 1e9
    elif device.type == "cpu":
        budget = min(budget, CPU_BUDGET)
    module.to(device)
    if device.type == "cuda":
        module.use_precision(cluster.options["precision"])
        return _largest_tried(module, wanted, budget)
    fitting = int((budget - _fixed_bytes(module)) / (PEAK_OVER_FORWARD * activation_bytes(module)))
    return wanted if fitting >= wanted else 1 << max(1, fitting).bit_length() - 1
