from pathlib import Path

import pytest
import torch
from helpers import cli, contents, random_gan, refused

import polymorph
from polymorph.apps import edits
from polymorph.apps.painted import read_by_domain
from polymorph.apps.project import Project

ACROSS = [(0, 0.5), (1, 0.5)]


def test_a_project_opens_as_it_was_left_and_as_masks_reads_it(gan):
    project = Project(gan, folder := Path("painted"))
    assert not folder.exists()
    project.name_part(2, "roof, <b>")
    project.stroke(("house", 12), 2, 0.1, ACROSS)
    project.stroke(("house", 12), None, 0.1, [(0.5, 0.5)])
    project.stroke(("bottle", 0), 0, 0.001, [(0.5, 0.5)])
    project.mark(("house", 3), "tip", (0.25, 1.0))
    assert project.on(("house", 12)).mask[16, [2, 16]].tolist() == [2, 255]
    assert 1 <= (project.on(("bottle", 0)).mask == 0).sum() <= 4

    again = Project(gan, folder)
    masks, classes = read_by_domain(folder, 32, gan.domains)
    assert again.parts == classes == ["background", "part 1", "roof, <b>"]
    assert again.marks == {3: {"tip": (0.25, 1.0)}} and again.source == "house"
    for found in (again.masks, masks):
        torch.testing.assert_close(found, project.masks)


def test_undo_takes_back_each_change_on_disk(gan):
    project, states = Project(gan, Path("painted")), []
    project.stroke(("house", 0), 0, 0.1, ACROSS)
    for change in (
        lambda: project.stroke(("house", 1), 1, 0.1, ACROSS),
        lambda: project.mark(("house", 0), "tip", (0.5, 0.5)),
        lambda: project.clear(("house", 0)),
    ):
        states.append(contents("painted"))
        change()
    for state in reversed(states):
        project.undo()
        assert contents("painted") == state


def test_background_alone_invents_no_part(gan, gan_file):
    Project(gan, Path("painted")).stroke(("house", 0), 0, 0.1, ACROSS)
    assert "two classes" in refused("masks", gan_file, "out", "--painted", "painted", "--seeds", 0)


def test_a_folder_of_another_model_or_program_is_left_alone(gan):
    Project(gan, Path("painted")).stroke(("house", 0), 0, 0.1, ACROSS)
    with pytest.raises(polymorph.PolymorphError, match="another model"):
        Project(random_gan(), Path("painted"))
    with pytest.raises(polymorph.PolymorphError, match="no project"):
        Project(gan, Path("painted/house"))


def test_the_studios_edits_are_found_renamed_and_deleted(gan, gan_file):
    change = torch.zeros(gan.num_ws, gan.w_dim)
    change[[1, 4]] = torch.randn(2, gan.w_dim)
    for name in ("a", "b"):
        edits.save_direction(gan, edits.USUAL_FILE, name, edits.direction_of(change))
    with pytest.raises(polymorph.PolymorphError, match="already has"):
        edits.rename_direction(gan, edits.USUAL_FILE, "a", "b")
    edits.rename_direction(gan, edits.USUAL_FILE, "a", "wide")
    edits.rename_direction(gan, edits.USUAL_FILE, "b", None)
    ((name, direction),) = edits.load_directions(gan, edits.USUAL_FILE).items()
    moved = direction.apply(gan, torch.zeros(1, gan.w_dim), edits.STRENGTH)
    torch.testing.assert_close(moved[0], change)
    assert "grid.png" in cli("edit", gan_file, "out", "--direction", name)
