import pytest
import torch
from torch.nn import functional as F

from polymorph import PolymorphError, warp, warp_labels


def by_grid_sample(x, morph):
    offsets = F.interpolate(morph, x.shape[2:], mode="bilinear", align_corners=False)
    identity = torch.eye(2, 3, dtype=x.dtype).expand(len(x), -1, -1)
    grid = F.affine_grid(identity, x.shape, align_corners=False) + offsets.permute(0, 2, 3, 1)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


@pytest.mark.parametrize("size", [(4, 4), (8, 8), (24, 40)])
def test_values_and_gradients_match_grid_sample(size):
    x = torch.randn(2, 3, *size, dtype=torch.float64, requires_grad=True)
    morph = (0.4 * torch.randn(2, 2, 8, 8, dtype=torch.float64)).requires_grad_()
    ours, theirs = warp(x, morph), by_grid_sample(x, morph)
    torch.testing.assert_close(ours, theirs)
    gradients = (torch.autograd.grad(y.sin().sum(), (x, morph)) for y in (ours, theirs))
    torch.testing.assert_close(*gradients)


def test_has_a_second_derivative():
    x = torch.randn(1, 2, 4, 4, dtype=torch.float64, requires_grad=True)
    morph = (0.2 * torch.randn(1, 2, 2, 2, dtype=torch.float64)).requires_grad_()
    assert torch.autograd.gradgradcheck(warp, (x, morph))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_zero_map_is_the_identity_in_every_precision(dtype):
    x = torch.randn(1, 2, 256, 256).to(dtype)
    assert torch.equal(warp(x, torch.zeros(1, 2, 64, 64, dtype=dtype)), x)


def test_the_map_points_to_the_source_with_x_first():
    x = torch.randn(1, 1, 8, 8)
    morph = torch.tensor([2 / 8, 0]).view(1, 2, 1, 1)
    torch.testing.assert_close(warp(x, morph)[..., :-1], x[..., 1:])


def test_class_ids_are_never_blended():
    labels = torch.randint(2, (2, 16, 16)) * 9
    morph = 0.2 * torch.randn(2, 2, 4, 4)
    assert warp_labels(labels, morph).unique().tolist() == [0, 9]
    with pytest.raises(PolymorphError, match="warp_labels"):
        warp(labels[:, None], morph)


def test_a_diverged_map_gives_nan_and_no_crash():
    assert warp(torch.ones(1, 1, 4, 4), torch.full((1, 2, 4, 4), torch.nan)).isnan().all()
