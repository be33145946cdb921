import pytest
import torch
from torch.nn import functional as F

from polymorph.nets.stylegan2.layers import ModulatedConv
from polymorph.ops import winograd


@pytest.mark.parametrize("shape", [(1, 4, 4), (5, 16, 20), (2, 36, 64), (1, 8, 300)])
def test_it_is_a_convolution_however_the_images_are_cut_up(shape):
    x, weight = torch.randn(shape[0], 5, *shape[1:]), torch.randn(7, 5, 3, 3) / 45**0.5
    exact = F.conv2d(x.double(), weight.double(), padding=1).float()
    torch.testing.assert_close(winograd.convolve(x, weight), exact, atol=2e-5, rtol=0)


def test_a_wide_layer_takes_it_only_to_draw_in_full_precision(monkeypatch):
    monkeypatch.setattr(winograd, "AVX2_ONLY", True)
    layer, x, w = ModulatedConv(128, 128, 8), torch.randn(1, 128, 32, 32), torch.randn(1, 8)
    plain = layer(x, w).detach()
    assert not winograd.suits(x, layer.weight)
    with torch.no_grad():
        assert not torch.equal(layer(x, w), plain)
        torch.testing.assert_close(layer(x, w), plain, atol=5e-5, rtol=0)
        assert not winograd.suits(x.bfloat16(), layer.weight)
        with torch.autocast("cpu"):
            assert not winograd.suits(x, layer.weight)
