from contextlib import nullcontext

import pytest
import torch
from torch.nn import functional as F

from polymorph.nets.stylegan2.layers import ModulatedConv
from polymorph.ops import convolution, winograd
from polymorph.ops.convolution import convolve, gradient_penalty

GEOMETRIES = {
    "winograd": ((2, 16, 32), {"padding": 1}),
    "odd sides": ((3, 9, 14), {"padding": 1}),
    "down": ((3, 17, 18), {"stride": 2}),
    "up": ((20, 8, 8), {"stride": 2, "transposed": True}),
}


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(convolution, "AVX2_ONLY", True)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


def operands(shape, inputs=48, outputs=52, transposed=False):
    weight = torch.randn(outputs, inputs, 3, 3) / (9 * inputs) ** 0.5
    x = torch.randn(shape[0], inputs, *shape[1:])
    return x, weight.transpose(0, 1) if transposed else weight, torch.randn(outputs)


def assert_to_rounding(found, exact):
    for a, b in zip(found, exact, strict=True):
        assert (a - b).abs().max() < 2e-5 * b.abs().max()


@pytest.mark.parametrize("shape", [(1, 4, 4), (120, 16, 20), (3, 36, 512), (1, 8, 5000)])
def test_winograds_is_a_convolution_however_the_images_are_cut_up(shape):
    x, weight, _ = operands(shape, 15, 17)
    exact = [each.double().requires_grad_() for each in (x, weight)]
    y = F.conv2d(*exact, padding=1)
    grad = torch.randn(y.shape)
    found = winograd.convolve(x, weight), *winograd.gradients(grad, x, weight, (True, True))
    torch.testing.assert_close(found[0], y.float(), atol=2e-5, rtol=0)
    assert_to_rounding(found, (y, *torch.autograd.grad(y, exact, grad.double())))


@pytest.mark.parametrize("name", GEOMETRIES)
@pytest.mark.parametrize("wanted", [(0,), (1,), (0, 1, 2)])
def test_gradients_are_those_of_double_precision(name, wanted):
    shape, options = GEOMETRIES[name]
    given = operands(shape, transposed=name == "up")

    def results(dtype):
        tensors = [t.to(dtype).requires_grad_(i in wanted) for i, t in enumerate(given)]
        y = convolve(*tensors, **options)
        return y, *torch.autograd.grad(y.sin().sum(), [tensors[i] for i in wanted])

    exact = results(torch.double)
    assert_to_rounding(results(torch.float), exact)


@pytest.mark.parametrize("name", GEOMETRIES)
@pytest.mark.parametrize("ours", [True, False])
def test_second_derivatives_too_in_our_penalties_and_in_a_users_own(name, ours):
    shape, options = GEOMETRIES[name]
    given = operands(shape, transposed=name == "up")[:2]

    def results(dtype, context):
        tensors = [each.detach().to(dtype).requires_grad_() for each in given]
        with context():
            y = convolve(*tensors, **options)
        first = torch.autograd.grad(y.sin().sum(), tensors[: 2 - ours], create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), tensors)

    found = results(torch.float, gradient_penalty if ours else nullcontext)
    assert_to_rounding(found, results(torch.double, nullcontext))


@pytest.mark.filterwarnings("ignore:.*jit")
def test_it_gives_way_to_whatever_records_or_changes_the_operators():
    x, weight, _ = operands((2, 32, 32))

    def layer(x):
        return convolve(x, weight, padding=1)

    plain = F.conv2d(x, weight, padding=1)
    assert not torch.equal(layer(x), plain)
    assert torch.equal(torch.func.jvp(layer, (x,), (x,))[1], plain)
    assert torch.equal(torch.jit.trace(layer, x, check_trace=False)(x), plain)
    with torch.autocast("cpu"):
        assert torch.equal(layer(x), plain)


def test_a_wide_layer_takes_winograds_only_in_full_precision(monkeypatch):
    layer, x, w = ModulatedConv(128, 128, 8), torch.randn(1, 128, 32, 32), torch.randn(1, 8)
    quick, in_bf16 = layer(x, w), layer(x.bfloat16(), w)
    monkeypatch.setattr(convolution, "AVX2_ONLY", False)
    assert not torch.equal(quick, layer(x, w))
    torch.testing.assert_close(quick, layer(x, w), atol=5e-5, rtol=0)
    assert torch.equal(in_bf16, layer(x.bfloat16(), w))
