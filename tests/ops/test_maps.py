import math

import pytest
import torch
from torch.nn import functional as F

from polymorph import losses, warp
from polymorph.metrics.alignment import folded, round_trip
from polymorph.ops import maps


def affine(matrix, size=16):
    """The map whose sources are `matrix` times each point, about the centre."""
    points = maps.centres(torch.zeros(1), size)
    return maps.as_map((points - 0.5) @ torch.tensor(matrix).T + 0.5, size)


def field(strength, count=4):
    return F.interpolate(strength * torch.randn(count, 2, 4, 4), 32, mode="bicubic")


def test_sources_are_where_warp_reads():
    morph, points = 0.05 * torch.randn(2, 2, 8, 8), maps.centres(torch.zeros(2), 32)
    coordinates = points.mT.unflatten(2, (32, 32))
    read = warp(coordinates, morph).flatten(2).mT
    torch.testing.assert_close(maps.sources(morph, points).clamp(1 / 64, 63 / 64), read)


def test_a_linear_fields_flow_is_its_exponential():
    rate = torch.tensor([[-0.3, 0.2], [-0.1, -0.2]])
    flow = maps.integrate(affine((torch.eye(2) + rate).tolist()), 8)
    torch.testing.assert_close(flow, affine(rate.matrix_exp().tolist()), atol=1e-3, rtol=0)


def test_a_flow_does_not_fold_where_its_field_would():
    velocity = field(0.2)
    assert folded(velocity).mean() > 0.01
    assert folded(maps.integrate(velocity)).mean() < folded(velocity).mean() / 10
    assert round_trip(velocity).mean() > 5 * round_trip(maps.integrate(velocity)).mean()


def test_destinations_undo_sources_beyond_the_edges_too():
    morph, points = maps.integrate(field(0.2)), 1.2 * torch.rand(4, 300, 2) - 0.1
    back = maps.destinations(morph, maps.sources(morph, points))
    torch.testing.assert_close(back, points, atol=1e-3, rtol=0)


def test_in_a_fold_a_destination_is_one_of_the_true_ones():
    morph, points = field(0.3), torch.rand(4, 300, 2)
    missed = (maps.sources(morph, maps.destinations(morph, points)) - points).norm(dim=2)
    assert missed.quantile(0.9) < 1e-3


@pytest.mark.parametrize(
    ("matrix", "determinant"), [([[2.0, 0], [0.3, 0.5]], 1), ([[-1.0, 0], [0, 0.5]], -0.5)]
)
def test_determinants(matrix, determinant):
    torch.testing.assert_close(
        maps.determinants(affine(matrix)), torch.full((1, 15, 15), 1.0) * determinant
    )
    assert losses.folding(affine(matrix)) == pytest.approx(max(0, 0.1 - determinant), abs=1e-5)


@pytest.mark.parametrize("size", [8, 32])
def test_twisting_is_the_squared_angle_and_ignores_stretch(size):
    cos, sin = math.cos(0.2), math.sin(0.2)
    assert losses.twisting(affine([[cos, -sin], [sin, cos]], size)) == pytest.approx(sin**2, 1e-3)
    assert losses.twisting(affine([[2, 0.3], [0.3, 0.5]], size)) == pytest.approx(0, abs=1e-9)
