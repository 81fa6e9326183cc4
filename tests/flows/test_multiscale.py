"""`wavelets`, `groups`, `split` and `policy`, as commands."""

import json

import pytest

import dpipe
from tests.living import copy_of, fit_here
from tests.multiscale.rooms import fit_rooms, walks
from tests.tables import mixed


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    fit_here(store := tmp_path_factory.mktemp("mixed") / "store", mixed(200))
    return store


@pytest.fixture
def store(fitted, tmp_path):
    return copy_of(fitted, tmp_path)


@pytest.fixture
def rooms(tmp_path):
    (tmp_path / "rooms").mkdir()
    return fit_rooms(tmp_path / "rooms", walks())


@pytest.fixture
def printed(dpipe_command, scheduler):
    def run(*arguments):
        status, out, error = dpipe_command(*arguments, "--scheduler", scheduler, "--no-prefect")
        assert not status, error
        return out

    return run


def test_wavelets_says_which_graph_it_took(printed, store):
    assert "the graph itself, of 200 nodes" in printed("wavelets", store)
    assert "a coarsened graph, 40 cells for 200 nodes" in printed("wavelets", store, "--cells", 40)
    built = json.loads(printed("wavelets", store, "--cells", 40, "--json"))
    assert built.pop("timings").keys() == {"wavelets"}
    assert built == dpipe.open_wavelets(store).info


def test_groups_prints_the_tree_that_is_stored(printed, store):
    lines = [line for line in printed("groups", store, "--depth", 2).splitlines() if "Group " in line]
    tree = dpipe.open_groups(store).tree
    branches = {1: "", 2: "├─ ", 4: "│  ├─ ", 5: "│  └─ ", 3: "└─ ", 6: "   ├─ ", 7: "   └─ "}
    for line, (number, branch) in zip(lines, branches.items(), strict=True):
        assert line.startswith(f"{branch}Group {number}: {tree[number].size} experiences")


def test_split_prints_each_agents_share_and_keeps_an_existing_team(printed, dpipe_command, store, tmp_path):
    out = printed("split", store, "--agents", 2, "--overlap", 0.2, "--output", tmp_path / "team")
    status, _, error = dpipe_command("split", store, "--agents", 3, "--output", tmp_path / "team")
    assert status == 2 and "is not empty" in error
    for number, own in dpipe.open_team(tmp_path / "team").agents.items():
        held = json.loads(dpipe_command("info", own, "--json")[1])["experiences"]
        assert f"Agent {number}: {held} experiences" in out


def test_policy_prints_how_it_ended(printed, rooms):
    out = printed("policy", rooms, "--discount", 0.9, "--size", 51, "--direct")
    assert "among 4 actions, on 51 eigenvectors at discount 0.9" in out
    assert "The policy converged" in out and "Evaluated directly" in out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["wavelets", "--precision", 0], "--precision is 0.0"),
        (["groups", "--epsilon", 123], "123"),
        (["split", "--agents", 11, "--output", "team"], "each agent needs 20"),
        (["policy"], "holds no transitions"),
    ],
)
def test_mistakes_are_found_before_anything_starts(dpipe_command, fitted, arguments, words):
    status, out, error = dpipe_command(arguments[0], fitted, *arguments[1:])
    assert (status, out) == (2, "") and words in error and "Starting" not in error
