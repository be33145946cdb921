import json
from pathlib import Path

import pytest
import torch
import torch_fidelity
from helpers import cli, refused, write_noise
from torch_fidelity.feature_extractor_base import FeatureExtractorBase

from polymorph.images.sheets import from_bytes
from polymorph.nets.backbones.features import Pixels


class Ours(FeatureExtractorBase):
    def __init__(self, name, features_list, **options):
        super().__init__(name, features_list)

    def forward(self, images):
        return (Pixels(8)(from_bytes(images)),)

    get_provided_features_list = staticmethod(lambda: ("all",))
    get_default_feature_layer_for_metric = staticmethod(lambda metric: "all")
    get_default_name = staticmethod(lambda: "ours")
    can_be_compiled = staticmethod(lambda: False)
    get_dummy_input_for_compile = staticmethod(lambda: torch.zeros(1, 3, 32, 32).byte())


def measured(*words):
    cli("distance", *words, "--features", "pixels", "--json", "found.json")
    return json.loads(Path("found.json").read_text())


def test_it_agrees_with_torch_fidelity(pictures):
    reals, samples = pictures / "mushroom", write_noise("noise", 24)
    torch_fidelity.register_feature_extractor("ours", Ours)
    theirs = torch_fidelity.calculate_metrics(
        input1=str(samples),
        input2=str(reals),
        feature_extractor="ours",
        fid=True,
        kid=True,
        kid_subset_size=24,
        kid_subsets=2,
        cuda=False,
        cache=False,
        verbose=False,
        save_cpu_ram=True,
    )
    ours = measured(reals, samples)
    assert ours["distance"] == pytest.approx(theirs["frechet_inception_distance"], 1e-4)
    assert ours["kid"] == pytest.approx(theirs["kernel_inception_distance_mean"], 1e-4)
    assert (ours["recall"], ours["protocol"]["size"], ours["protocol"]["reals"]) == (0, 32, 24)


def test_a_dataset_is_near_its_own_pictures_at_any_size(pictures, dataset):
    own, other = (
        measured(dataset.folder, pictures / domain, "--domain", "house")
        for domain in ("house", "bottle")
    )
    assert own["distance"] < other["distance"] / 10
    assert (own["recall"], own["protocol"]["reals"]) == (1, dataset.counts["house"])
    wide = write_noise("wide", 3, size=(50, 20), mode="L")
    assert measured(dataset.folder, wide)["protocol"]["size"] == 20
    assert "at least two" in refused(
        "distance", wide, write_noise("one", 1), "--features", "pixels"
    )
