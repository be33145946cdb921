import pytest
import torch
from helpers import random_gan

from polymorph.config.architecture import CoreSpec, LayoutSpec
from polymorph.nets.layout.encoder import LayoutEncoder
from polymorph.nets.layout.prior import MixturePrior

LAYOUT = LayoutSpec(planes=4, grid=4, ranks=(2, 1, 1), components=4)


def prior_of(codes):
    prior = MixturePrior(CoreSpec((8, 8, 8, 8), 3, 5, 4, (), layout=LAYOUT))
    prior.fit(codes)
    return prior


def test_the_prior_draws_each_viewpoint_as_often_as_the_data_and_nothing_between():
    codes = torch.randn(2000, 4) * torch.tensor([0.3, 1, 2, 0.5])
    codes[:, 0] += torch.where(torch.rand(2000) < 0.25, -3, 3)
    prior = prior_of(codes)
    w = prior(torch.randn(20_000, 5))
    assert ((w[:, 0] < 0).float().mean() - (codes[:, 0] < 0).float().mean()).abs() < 0.02
    assert (w[:, 0].abs() < 1.5).float().mean() < 0.002
    torch.testing.assert_close(prior.covariance(), codes.T.cov(), rtol=0.06, atol=0.02)
    torch.testing.assert_close(prior.mean_w, codes.mean(dim=0))


def test_a_prior_of_a_few_codes_does_not_repeat_them():
    codes = torch.randn(6, 4)
    assert torch.cdist(prior_of(codes)(torch.randn(200, 5)), codes).amin(dim=1).median() > 0.5


def test_a_domains_encoder_gives_the_parents_code_for_the_same_pose():
    """Two factors move both domains' patches alike, though by other amounts and from elsewhere."""
    cells = torch.tensor([[1.0, 1, -1, -1], [1, -1, 1, -1]]).repeat(1, 4)
    patterns = cells[:, :, None] * torch.randn(384)

    def domain(poses, amounts, rest):
        patches = rest[None] + torch.einsum("bf,fnc->bnc", poses * torch.tensor(amounts), patterns)
        return torch.zeros(len(poses), 3, 4, 4), patches

    cat, dog = ([3.0, 1.0], torch.randn(16, 384)), ([1.0, 4.0], torch.randn(16, 384))
    parent, child = LayoutEncoder(LAYOUT), LayoutEncoder(LAYOUT)
    parent.fit(*(cats := domain(torch.randn(500, 2), *cat)))
    child.fit_to(parent, prior_of(parent(*cats)).covariance(), *domain(torch.randn(500, 2), *dog))

    poses = torch.randn(100, 2)
    cats, dogs = domain(poses, *cat), domain(poses, *dog)
    ours, theirs = child(*dogs)[:, :2], parent(*cats)[:, :2]
    assert ((ours - theirs).square().mean(dim=0) < 0.1 * theirs.var(dim=0)).all()
    assert (child.strangeness(dogs[1]) < parent.strangeness(dogs[1])).all()

    mean, basis = child.layout_basis()
    layouts = (dogs[1] - dogs[1].mean(dim=1, keepdim=True)) @ child.directions
    torch.testing.assert_close(mean + child(*dogs) @ basis, layouts.flatten(1), atol=1e-3, rtol=0)


def test_the_parts_of_a_domains_code_vary_together_as_the_parents_do():
    shapes, identity = torch.randn(2, 16, 384), torch.randn(384)

    def domain(tied):
        pose, breed, coat = torch.randn(3, 1000, 2)
        pose[:, 0] = tied * breed[:, 0] + 0.4 * pose[:, 0]
        patches = torch.einsum("bf,fnc->bnc", pose, shapes) + breed[:, :1, None] * identity
        return coat[:, :1, None, None].expand(-1, 3, 4, 4), patches

    parent, child, cats, dogs = LayoutEncoder(LAYOUT), LayoutEncoder(LAYOUT), domain(0), domain(1)
    parent.fit(*cats)
    child.fit_to(parent, wanted := parent(*cats).T.cov(), *dogs)
    torch.testing.assert_close(child(*dogs).T.cov(), wanted, atol=0.05, rtol=0)


@pytest.mark.parametrize("count", [1, 3])
def test_equal_grey_pictures_give_finite_codes(count):
    seen = torch.zeros(count, 1, 4, 4), torch.randn(16, 384).expand(count, -1, -1)
    parent, child = LayoutEncoder(LAYOUT), LayoutEncoder(LAYOUT)
    parent.fit(*seen)
    prior = prior_of(parent(*seen))
    child.fit_to(parent, prior.covariance(), *seen)
    assert child(torch.randn(2, 1, 4, 4), torch.randn(2, 16, 384)).isfinite().all()
    assert prior(torch.randn(8, 5)).isfinite().all()


def test_mixing_takes_the_shape_from_the_coarse_styles_and_the_colours_from_the_fine():
    gan = random_gan(layout=True, layout_rank=4, style_rank=2)
    gan.core.layout_basis.normal_()
    ws = gan.styles(torch.randn(2, 8))

    def changes(layers, numbers):
        other = ws.clone()
        other[:, layers, numbers] += 1
        return not torch.equal(gan.render(other, "bottle"), gan.render(ws, "bottle"))

    coarse, fine, layout, colours = slice(4), slice(4, 8), slice(4), slice(6, 8)
    assert changes(coarse, layout) and changes(fine, colours)
    assert not changes(coarse, colours) and not changes(fine, layout)
