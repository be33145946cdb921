import csv
import json
from pathlib import Path

from helpers import cli, refused, tiny


def compared(*words):
    cli("compare", *words)
    return list(csv.reader(Path("comparison/table.csv").read_text().splitlines()))


def test_compare_groups_seeds_and_refuses_mixed_protocols(run, dataset):
    short = ("--parent", run, "--kimg", "0.008")
    for seed in (0, 1):
        cli(*tiny(dataset, f"ours-{seed}", *short, "--seed", seed))
    cli(*tiny(dataset, "=frozen", *short, "--config", "freezed.yaml"))
    rows = compared("ours-0", "ours-1", "=frozen")
    a, b = (
        json.loads(Path(f"ours-{s}/test.json").read_text())["domains"]["house"]["distance"]
        for s in (0, 1)
    )
    assert rows[0] == ["Criterion", "Method", "house", "bottle", "mushroom", "Mean"]
    assert rows[1][1:3] == ["ours (2 seeds)", f"{(a + b) / 2:.2f} ± {abs(a - b) / 2**0.5:.2f}"]
    assert rows[2][1] == "'=frozen"
    assert {path.name for path in Path("comparison").iterdir()} == {
        "table.csv",
        "table.md",
        "grid.png",
    }
    cli("test", "ours-1", "--samples", "32")
    assert "samples: 64 and 32" in refused("compare", "ours-0", "ours-1")
    cli("test", "ours-1", "--evaluation.judge_steps", "2")
    assert "judge_steps: 4 and 2" in refused("compare", "ours-0", "ours-1")


def test_baselines_from_scratch_are_compared_on_the_domains_they_share(dataset):
    short = ("--kimg", "0.008", "--parent-kimg", "0")
    two = ("--data.domains", "[house,bottle]")
    cli(*tiny(dataset, "a/run", *short, "--config", "conditional.yaml", *two))
    cli(*tiny(dataset, "b/run", *short, "--config", "single.yaml", "--data.domains", "bottle"))
    head, both, single, reals = compared(
        "a/run", "b/run", "--metrics", "distance,accuracy,outline_iou_unmoved"
    )
    assert head[2:] == ["house", "bottle", "Mean of bottle"]
    assert (both[1], single[1]) == ("a/run", "b/run")
    assert both[2] != both[3] == both[4]
    assert reals[0] == "Outline IoU, unmoved"  # And no accuracy, since their classifiers differ.


def test_only_runs_that_trained_equally_long_are_seeds_of_one_method(run, dataset):
    cli(*tiny(dataset, "own"))
    cli(*tiny(dataset, "given", "--parent", run / "parent.safetensors", "--seed", "1"))
    cli(*tiny(dataset, "cut", "--parent", run / "parent.safetensors", "--kimg", "0.008"))
    # As an interrupted run has it: the full length in its config, and less in its model.
    Path("cut/config.yaml").write_text(Path("given/config.yaml").read_text())
    rows = compared("own", "given", "cut", "--metrics", "distance")
    assert [row[1] for row in rows[1:]] == ["own (2 seeds)", "cut"]
