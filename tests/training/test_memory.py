"""How a GPU's pass is chosen, on a stand-in for the device. tests/gpu has the real one."""

import pytest
import torch

from polymorph.training.runner import memory


def largest(monkeypatch, wanted, budget, fails_from=float("inf"), error=torch.OutOfMemoryError):
    def peak(module, images):
        if images >= fails_from:
            raise error("The device failed.")
        return images

    monkeypatch.setattr(memory, "cuda_peak_bytes", peak)
    return memory._largest_tried(None, wanted, budget)


@pytest.mark.parametrize(
    ("wanted", "budget", "chosen"), [(48, 48, 48), (48, 47, 32), (64, 20, 16), (8, 0, 1), (1, 9, 1)]
)
def test_a_pass_is_the_batch_or_the_largest_power_of_two(monkeypatch, wanted, budget, chosen):
    assert largest(monkeypatch, wanted, budget) == chosen


def test_only_running_out_of_memory_backs_off(monkeypatch):
    assert largest(monkeypatch, 64, 100, fails_from=10) == 8
    with pytest.raises(RuntimeError, match="device failed"):
        largest(monkeypatch, 64, 100, fails_from=10, error=RuntimeError)
