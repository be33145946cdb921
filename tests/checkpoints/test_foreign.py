import argparse
import os
import pickle
import random
import sys
import types
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import REFERENCE, cli, pixels, random_gan, refused, shaken, tiny, write_noise
from safetensors.torch import load_file
from torch import nn

import polymorph
from polymorph.checkpoints.foreign import import_stylegan2
from polymorph.checkpoints.unpickling import read_pickle
from polymorph.nets.discriminators.residual import ResidualDiscriminator, ResidualSpec

FILES = REFERENCE / "checkpoints"


@pytest.mark.reference
@pytest.mark.parametrize("name", ["nvidia-ada.pkl", "nvidia-stylegan3-repo.pkl", "rosinality.pt"])
def test_outputs_match_the_original_programs(name):
    cli("import", FILES / name, "parent.safetensors", "--domain", "human")
    gan, critic = (
        polymorph.load("parent.safetensors"),
        polymorph.load_discriminators("parent.safetensors"),
    )
    expected = load_file((FILES / name).with_suffix(".expected.safetensors"))
    ours = {
        "w": gan.map(expected["z"]),
        "image": gan.render(gan.map(expected["z"]), "human"),
        "image_psi_0.7": gan.render(gan.map(expected["z"], 0.7), "human"),
        "d_logit": critic["human"](expected["d_input"]),
    }
    for key in ours.keys() & expected.keys():
        assert (ours[key] - expected[key]).abs().max() < 1e-4 * (
            expected[key].max() - expected[key].min()
        )


@pytest.mark.reference
@pytest.mark.parametrize("kind", ["alias-free", "class-conditional"])
def test_other_published_architectures_are_refused_by_name(kind):
    assert kind in refused("import", FILES / f"refuse-{kind}.pkl", "out.safetensors")


def node(children=None, **values):
    module = nn.Module()
    for name, value in {**values, **(children or {})}.items():
        setattr(module, name, value)
    return module


def as_nvidia(gan, critic=None, labels=0):
    """Our networks under NVIDIA's names."""

    def layer(ours, **more):
        values = {"weight": ours.weight, "bias": ours.bias, "conv_clamp": None, **more}
        return node({"affine": layer(ours.style)} if hasattr(ours, "style") else {}, **values)

    def conv(ours):
        noise = {"noise_const": ours.stored_noise, "noise_strength": ours.noise_strength}
        return layer(ours, use_noise=True, **noise)

    core, blocks = gan.core, {}
    for i, to_image in enumerate(core.to_images):
        parts = {"conv1": conv(core.convs[2 * i]), "torgb": layer(to_image)}
        parts |= {"conv0": conv(core.convs[2 * i - 1])} if i else {"const": core.constant}
        blocks[f"b{4 << i}"] = node(parts, architecture="skip")
    dense = {f"fc{i}": layer(each, bias_gain=0.01) for i, each in enumerate(gan.mapping.layers)}
    parts = {
        "mapping": node(dense, num_layers=len(dense), w_avg=gan.mean_w),
        "synthesis": node(blocks),
    }
    content = {"G_ema": node(parts, c_dim=labels, img_resolution=gan.resolution), "D": None}
    if critic:
        last = {"conv": layer(critic.conv), "fc": layer(critic.dense), "out": layer(critic.logit)}
        blocks = {"b4": node(last, mbstd=node(group_size=critic.spec.group), architecture="resnet")}
        for i, b in enumerate(critic.blocks):
            parts = {"conv0": layer(b.first), "conv1": layer(b.second), "skip": layer(b.skip)}
            blocks[f"b{gan.resolution >> i}"] = node(parts, architecture="resnet")
        blocks[f"b{gan.resolution}"].fromrgb = layer(critic.from_image)
        content["D"] = node(blocks)
    return pickle.dumps(content)


def as_rosinality(gan):
    state = {"input.input": gan.core.constant[None]}

    def modulated(name, ours, weight):
        state[f"{name}.conv.weight"] = weight[None]
        state.update({f"{name}.conv.modulation.{k}": v for k, v in ours.style.state_dict().items()})

    for i, ours in enumerate(gan.mapping.layers, start=1):
        state |= {f"style.{i}.{k}": v for k, v in ours.state_dict().items()}
    for i, ours in enumerate(gan.core.convs):
        name = f"convs.{i - 1}" if i else "conv1"
        modulated(name, ours, ours.weight)
        state[f"{name}.activate.bias"], state[f"{name}.noise.weight"] = (
            ours.bias,
            ours.noise_strength[None],
        )
        state[f"noises.noise_{i}"] = ours.stored_noise[None, None]
    for i, ours in enumerate(gan.core.to_images):
        name = f"to_rgbs.{i - 1}" if i else "to_rgb1"
        modulated(name, ours, ours.weight[:, :, None, None])
        state[f"{name}.bias"] = ours.bias.view(1, -1, 1, 1)
    return {"g_ema": {k: v.detach() for k, v in state.items()}, "args": argparse.Namespace(size=0)}


def same_pictures(ours, gan):
    z = gan.latents(range(4))
    found, expected = (each.render(each.map(z, 0.5), each.domains[0]) for each in (ours, gan))
    torch.testing.assert_close(found, expected)
    return expected


@pytest.fixture
def files(tmp_path):
    gan = random_gan(("a",), size=64, channels=1, z_dim=5, mapping_layers=3)
    critic = shaken(ResidualDiscriminator(ResidualSpec((6, 5, 4, 4, 3), 1, group=2)))
    (tmp_path / "nvidia").write_bytes(as_nvidia(gan, critic))
    torch.save(as_rosinality(gan), tmp_path / "zip")
    torch.save(as_rosinality(gan), tmp_path / "legacy", _use_new_zipfile_serialization=False)
    return gan, critic


@pytest.mark.parametrize("name", ["nvidia", "zip", "legacy"])
def test_the_architecture_comes_from_the_file(files, name):
    gan, critic = files
    file = import_stylegan2(name, "a")
    seeds = "nvidia" if name == "nvidia" else "polymorph"
    assert file.model.spec == replace(gan.spec, core=replace(gan.spec.core, seeds=seeds))
    expected = same_pictures(file.model, gan)
    if name == "nvidia":
        torch.testing.assert_close(file.discriminators(expected, "a"), critic(expected))


def test_fit_reads_a_foreign_file_and_says_that_discriminators_start_fresh(dataset):
    torch.save(as_rosinality(random_gan(("a",), channel_max=12)), "parent.pt")
    words = tiny(dataset, "run", "--parent", "parent.pt", "--kimg", "0.004")
    assert "--data.domains" in refused(*words)
    assert "fresh" in cli(*words, "--data.domains", "[bottle,house]")
    gan = polymorph.load("run")
    assert (gan.domains, gan.spec.core.widths[0]) == (("bottle", "house"), 12)


def test_a_parent_that_does_not_fit_the_data_is_refused(files, dataset):
    assert "--size 64 --channels 1" in refused(*tiny(dataset, "run", "--parent", "nvidia"))


INPUTS = REFERENCE / "inputs" / "weights"


@pytest.mark.reference
def test_nvidias_seed_gives_nvidias_picture():
    cli("import", INPUTS / "net.pkl", "net.safetensors")
    cli("sample", "net.safetensors", "out", "--seeds", "85")
    assert abs(pixels("out/parent/85.png") - pixels(INPUTS / "nvidia_seed0085.png")).max() <= 1


@pytest.mark.reference
@pytest.mark.parametrize(
    "name", ["e4e.pt", "latent-avg-per-layer.pt", "nvidia-state-dict.pt", "other-discriminator.pkl"]
)
def test_other_programs_files_give_their_generator(name):
    assert ("left out" in cli("import", INPUTS / name, "net.safetensors")) == ("other" in name)
    assert polymorph.load("net.safetensors").sample().images["parent"].std(dim=0).min() > 0


def test_a_run_keeps_the_seeds_of_its_parent_and_one_folder_needs_no_domains():
    Path("net.pkl").write_bytes(as_nvidia(random_gan(("a",))))
    words = ["--data.root", write_noise("mine", 8), "--parent", "net.pkl", "--out", "run"]
    cli("fit", "--config", "tiny", *words, "--evaluation.every_kimg", "0", "--kimg", "0.004")
    gan = polymorph.load("run")
    assert gan.domains == ("mine",)
    np.testing.assert_allclose(gan.latents([85])[0], np.random.RandomState(85).randn(16), 1e-6)
    assert "4294967295" in refused("sample", "run", "out", "--seeds", 2**32)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: {"state_dict": {f"decoder.{k}": v for k, v in state.items()}},
        lambda state: {f"module._orig_mod.{k}": v for k, v in state.items()},
        lambda state: {"generator": {k: 0 * v for k, v in state.items()}, "gen_ema": state},
        lambda state: {"g_ema": state, "d": {"heads.0.weight": torch.ones(3)}},
    ],
)
def test_a_generator_is_found_inside_a_wrapper(files, wrap):
    torch.save(wrap(as_rosinality(files[0])["g_ema"]), "file")
    same_pictures(import_stylegan2("file").model, files[0])


def test_a_pickle_of_the_generator_alone(files):
    Path("file").write_bytes(pickle.dumps(pickle.loads(as_nvidia(files[0]))["G_ema"]))
    same_pictures(import_stylegan2("file").model, files[0])


@pytest.mark.parametrize("told_by", ["args", "latent_avg", "option"])
def test_another_mapping_rate_is_not_missed(files, told_by):
    gan, content = files[0], as_rosinality(files[0])
    state = content["g_ema"]
    state |= {name: each / 10 for name, each in state.items() if name.startswith("style.")}
    told = {"args": argparse.Namespace(lr_mlp=0.1), "latent_avg": gan.mean_w, "option": None}
    torch.save(content | {told_by: told[told_by]}, "file")
    if told_by == "option":
        assert "--lr-mlp" in refused("import", "file", "out.safetensors")
    cli("import", "file", "out.safetensors", *["--lr-mlp", "0.1"] * (told_by == "option"))
    same_pictures(polymorph.load("out.safetensors"), gan)


@pytest.mark.parametrize("names", ["rosinality", "nvidia"])
def test_an_exported_parent_comes_back(gan, gan_file, names):
    cli("export", gan_file, "out.pt", "--names", names)
    same_pictures(import_stylegan2("out.pt").model, gan)
    if names == "rosinality":
        state, expected = torch.load("out.pt")["g_ema"], as_rosinality(gan)["g_ema"]
        torch.testing.assert_close({k: v for k, v in state.items() if "kernel" not in k}, expected)
    assert "morphed child" in refused("export", gan_file, "child.pt", "--domain", "bottle")


@pytest.mark.reference
@pytest.mark.parametrize(
    ("path", "names", "key"),
    [
        (FILES / "rosinality.pt", "rosinality", "g_ema"),
        (INPUTS / "nvidia-state-dict.pt", "nvidia", "G_ema"),
    ],
)
def test_an_export_has_exactly_the_original_programs_tensors(path, names, key):
    cli("import", path, "net.safetensors")
    cli("export", "net.safetensors", "out.pt", "--names", names)
    original = read_pickle(path)
    torch.testing.assert_close(torch.load("out.pt")[key], dict(original.get(key, original)))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


class InnerTrap:
    def __reduce__(self):
        return torch.storage._load_from_bytes, (pickle.dumps(Trap()),)


def test_no_code_in_a_file_runs(gan, tmp_path):
    torch.save(as_rosinality(gan) | {"a": Trap(), "b": InnerTrap()}, "trap.pt")
    (tmp_path / "trap.pkl").write_bytes(pickle.dumps({"G_ema": Trap(), "D": InnerTrap()}))
    cli("import", "trap.pt", "out.safetensors")
    refused("import", "trap.pkl", "other.safetensors")
    assert not (tmp_path / "ran").exists()


def test_other_files_are_refused_by_name(files, tmp_path, monkeypatch):
    network = type("Network", (), {"__module__": "dnnlib.tflib.network"})
    for name in ("dnnlib", "dnnlib.tflib", network.__module__):
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(Network=network))
    doubling = ()
    for _ in range(60):
        doubling = (doubling, doubling)
    cases = [
        ("TensorFlow", pickle.dumps((network(), network(), network()))),
        ("class-conditional", as_nvidia(files[0], labels=10)),
        ("truncated", (tmp_path / "nvidia").read_bytes()[:9000]),
        ("truncated", (tmp_path / "zip").read_bytes()[:-900]),
        ("truncated", b"\x80\x04\x8e" + (2**40).to_bytes(8, "little")),
        ("not a StyleGAN2", pickle.dumps({"weights": [1, 2]})),
        ("not a StyleGAN2", (write_noise("png", 1) / "0.png").read_bytes()),
        ("not a StyleGAN2", b""),
        ("nest too deeply", pickle.dumps(doubling)),
    ]
    for reason, content in cases:
        (tmp_path / "file").write_bytes(content)
        assert reason in refused("import", "file", "out.safetensors")
    assert not (tmp_path / "out.safetensors").exists()


@pytest.mark.parametrize("name", ["nvidia", "zip", "legacy"])
def test_mutated_files_import_or_get_a_clear_error(files, name, tmp_path):
    original, rng, errors = (tmp_path / name).read_bytes(), random.Random(0), 0
    for _ in range(80):
        content = bytearray(original)
        for _ in range(rng.choice([1, 3, 20])):
            at = rng.randrange(rng.choice([200, 4000, len(content)]))
            content[at : at + rng.choice([1, 1, 4])] = rng.choice(
                [rng.randbytes(1), b"\xff\xff\xff\x7f", b""]
            )
        (tmp_path / "mutant").write_bytes(content)
        try:
            assert import_stylegan2("mutant").model.sample([0]).images["parent"].ndim == 4
        except polymorph.PolymorphError as error:
            errors += 1
            assert str(error).startswith("mutant cannot be imported")
            assert len(str(error)) < 400
    assert errors > 30
