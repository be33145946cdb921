import pytest
import textbook
import torch
from helpers import shaken

from polymorph import losses
from polymorph.config.architecture import RESOLUTIONS, CoreSpec, level_widths
from polymorph.nets.discriminators.residual import (
    ResidualDiscriminator,
    ResidualSpec,
    deviation_group,
)
from polymorph.nets.stylegan2.core import Core
from polymorph.nets.stylegan2.mapping import Mapping
from polymorph.ops.convolution import gradient_penalty


def networks(channels=3, clamp=None, widths=(6, 5, 4, 3)):
    spec = CoreSpec(widths, channels, 7, 8, (9,), clamp)
    parts = (
        Mapping(spec),
        Core(spec),
        ResidualDiscriminator(ResidualSpec(widths, channels, 2, 1, clamp)),
    )
    return [shaken(part).double() for part in parts]


def assert_same_gradients(ours, theirs, network):
    torch.testing.assert_close(ours, theirs)
    weights = list(network.parameters())
    options = {"materialize_grads": True}
    gradients = (torch.autograd.grad(y.sin().sum(), weights, **options) for y in (ours, theirs))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("channels", "clamp"), [(3, None), (1, 1.5)])
def test_networks_match_the_textbook(channels, clamp):
    mapping, core, critic = networks(channels, clamp)
    z, ws = torch.randn(4, 7).double(), torch.randn(4, 8, 8).double()
    images = torch.randn(4, channels, 32, 32).double()
    assert_same_gradients(mapping(z), textbook.mapping(mapping, z), mapping)
    assert_same_gradients(core.draw(core(ws), ws), textbook.synthesis(core, ws), core)
    assert_same_gradients(critic(images), textbook.discriminator(critic, images), critic)
    with torch.no_grad():  # The in-place path.
        torch.testing.assert_close(core.draw(core(ws), ws), textbook.synthesis(core, ws))


@torch.no_grad()
def test_large_maps_are_drawn_in_pieces_to_the_same_result(monkeypatch):
    monkeypatch.setattr("polymorph.nets.stylegan2.layers.PIECE_BYTES", 2 * 4 * 16 * 16 * 8)
    core, ws = networks()[1], torch.randn(5, 8, 8).double()
    features = core(ws)
    assert all(u.is_contiguous(memory_format=torch.channels_last) for u in features)
    torch.testing.assert_close(core.draw(features, ws), textbook.synthesis(core, ws))


def test_the_quick_r1_matches_autograd_on_the_textbook():
    critic = networks()[2]
    images = torch.randn(4, 3, 32, 32).double().requires_grad_()
    with gradient_penalty():
        ours = losses.r1(critic(images), images)
    assert_same_gradients(ours, losses.r1(textbook.discriminator(critic, images), images), critic)


def test_the_quick_path_length_matches_autograd_on_the_textbook():
    core = networks()[1]
    ws, direction = torch.randn(2, 8, 8).double().requires_grad_(), torch.randn(2, 3, 32, 32)
    with gradient_penalty():
        ours = losses.path_lengths(core.draw(core(ws), ws), ws, direction)
    theirs = losses.path_lengths(textbook.synthesis(core, ws), ws, direction)
    assert_same_gradients(ours, theirs, core)


@pytest.mark.parametrize("size", RESOLUTIONS)
@pytest.mark.parametrize("channels", [1, 3])
@torch.no_grad()
def test_every_size_stays_channels_last(size, channels):
    _, core, critic = (n.float() for n in networks(channels, widths=level_widths(size, 2048, 4)))
    ws = torch.randn(2, len(core.convs) + 1, 8)
    features = core(ws)
    critic.blocks.register_forward_hook(
        lambda _, inputs, output: features.extend([*inputs, output])
    )
    images = core.draw(features, ws)
    assert images.shape == (2, channels, size, size)
    assert critic(images).shape == (2, 1)
    assert all(x.stride(1) == 1 for x in features)


def test_bf16_stays_close_to_fp32():
    _, core, critic = (n.float() for n in networks(widths=(32, 32, 16, 16)))
    ws = torch.randn(4, 8, 8)
    exact = core.draw(core(ws), ws)
    logits = critic(exact)
    core.activation_dtype = critic.activation_dtype = torch.bfloat16
    assert core(ws)[-1].dtype == torch.bfloat16
    assert (core.draw(core(ws), ws) - exact).abs().max() < 0.05 * exact.abs().max()
    torch.testing.assert_close(critic(exact), logits, atol=0.1, rtol=0.05)


def test_the_first_three_layers_freeze():
    _, core, critic = networks()
    core.freeze(3)
    critic.start_from(critic, frozen=3)

    def frozen(net, depth):
        names = (name for name, weight in net.named_parameters() if not weight.requires_grad)
        return {".".join(name.split(".")[:depth]) for name in names}

    assert frozen(core, 2) == {"constant", "convs.0", "convs.1", "convs.2"}
    assert frozen(critic, 3) == {
        "from_image.weight",
        "from_image.bias",
        "blocks.0.first",
        "blocks.0.second",
    }


def test_the_deviation_group_shrinks_to_divide_the_batch():
    assert [deviation_group(batch, 4) for batch in (1, 2, 5, 6, 8)] == [1, 2, 1, 3, 4]
