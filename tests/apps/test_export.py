import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, cli, pixels, random_gan, refused

import polymorph
from polymorph.checkpoints.model_file import ModelFile
from polymorph.images.sheets import to_picture


def ran(model, *options):
    cli("export", model, "graph.onnx", *options)
    assert str(ROOT).encode() not in Path("graph.onnx").read_bytes()
    session = onnxruntime.InferenceSession("graph.onnx")
    domains = json.loads(session.get_modelmeta().custom_metadata_map["domains"])
    assert tuple(domains) == polymorph.load(model).domains

    def check(expected, **inputs):
        outputs = session.run(None, {name: each.numpy() for name, each in inputs.items()})
        torch.testing.assert_close([*map(torch.from_numpy, outputs)], expected, atol=1e-3, rtol=0)

    return check


def outputs(samples):
    return [*samples.images.values(), *samples.morphs.values()]


def test_onnx_matches_pytorch_at_any_batch_size(gan, gan_file):
    check = ran(gan_file)
    for batch in (1, 5):
        check(outputs(gan.sample(range(batch))), z=gan.latents(range(batch)))
    assert b"GridSample" in Path("graph.onnx").read_bytes()


def test_onnx_takes_w_and_a_truncation():
    ModelFile(gan := random_gan(("a",))).save("gan.safetensors")
    check = ran("gan.safetensors", "--input", "w", "--truncation")
    check(outputs(gan.sample([0, 1], 0.4)), w=gan.sample([0, 1]).w, truncation=torch.tensor(0.4))


@torch.no_grad()
def test_encoders_as_onnx():
    gan, images = polymorph.load("footwear"), torch.rand(2, 1, 32, 32)
    ran("footwear", "--input", "image")([gan.encode(images, d) for d in gan.domains], image=images)


@torch.no_grad()
def test_sensorium_as_onnx():
    model = polymorph.load("footwear-sensorium")
    images = polymorph.load("footwear").sample([0, 1]).images["boot"]
    expected = [model.translate(images, images.flip(0), to=domain) for domain in model.domains]
    ran("footwear-sensorium")(expected, planes=model.condition(images), reference=images.flip(0))


@torch.no_grad()
def test_torch_export_takes_a_loaded_model(gan_file):
    gan = polymorph.load(gan_file)
    w = gan.sample([0, 1]).w
    torch.testing.assert_close(outputs(torch.export.export(gan, (w,)).module()(w)), outputs(gan(w)))


def test_one_domain_alone():
    ModelFile(gan := random_gan(kind="separate")).save("gan.safetensors")
    cli("export", "gan.safetensors", "one.safetensors", "--domain", "bottle")
    found = polymorph.load("one.safetensors").sample().images
    torch.testing.assert_close(found, {"bottle": gan.sample().images["bottle"]})


def test_what_no_other_program_can_draw_is_refused():
    ModelFile(random_gan(layout=True)).save("layout.safetensors")
    assert "layout core" in refused("export", "layout.safetensors", "out.pt")
    assert "no plain StyleGAN2" in refused("export", "footwear-sensorium", "out.pt")
    assert "is for .pt" in refused("export", "footwear", "out.onnx", "--names", "nvidia")


@pytest.mark.parametrize("per_layer", [False, True])
def test_numpy_latents_and_directions(gan, gan_file, per_layer):
    rng = np.random.default_rng(0)
    w = rng.normal(size=(1, gan.num_ws, gan.w_dim))
    direction = rng.normal(size=(gan.num_ws if per_layer else 1, gan.w_dim)).astype(np.float16)
    np.savez("projected.npz", w=w, other=np.zeros(3)), np.save("smile.npy", direction)
    saved = ["--latents", "projected.npz", "--strength", "0.5"]
    cli("edit", gan_file, "out", *saved, "--direction", "smile.npy", "--name", "smile")
    cli("edit", gan_file, "out", *saved, "--direction", "smile")
    expected = to_picture(gan.render(w + 0.5 * direction, "bottle")[0])
    assert abs(pixels("out/bottle/projected.png") - expected).max() <= 1


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((1, 18, 512)), "has the shape (1, 18, 512)"),
        (np.zeros((0, 16)), "has the shape"),
        (np.full(16, np.nan), "finite"),
        (np.array([{}], object), "no plain array"),
    ],
)
def test_bad_arrays_are_named(gan_file, array, message):
    np.save("bad.npy", array), np.savez("bad.npz", array)
    assert message in refused("edit", gan_file, "out", "--direction", "bad.npy")
    assert message in refused("interpolate", gan_file, "out.gif", "--latents", "bad.npz")
