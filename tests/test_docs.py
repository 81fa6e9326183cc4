"""The manual's examples, run as they are written, and its links."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

from dpipe_app.cli.main import app
from tests.living import fit_here

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their tables and store come from the reader, and one page's examples need servers and clusters.
MAKE_THEIR_STORE, NOT_RUN = {"README.md", "schema.md"}, {"deployment.md"}
# CI itself runs make, and `serve` runs until it is stopped.
SKIPPED_LINES = re.compile(r"^(make |dpipe serve ).*$", re.MULTILINE)


def blocks(page):
    return re.findall(r"^```(sh|python|toml)\n(.*?)^```$", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def patrols(rows, seed):
    """A synthetic table with the columns that the examples name."""
    random = np.random.default_rng(seed)
    level, crowd, distance = random.integers(0, 4, rows), random.random(rows) < 0.5, random.random(rows) * 9
    return pd.DataFrame(
        {
            "Patrol": random.integers(0, 40, rows),
            "Level": np.take(["Low", "Medium", "High", "XHigh"], level),
            "Crowd": np.where(crowd, "yes", "no"),
            "DistanceKm": distance.round(2),
            "Ward": random.integers(1, 4, rows),
            **{name: random.choice(["seen", ""], rows) for name in ("Note1", "Note2")},
            "Dose": random.integers(0, 9, rows) * 10,
            "Approach": np.where(level + distance / 3 + random.random(rows) > 3, "RushTo", "MoveTo"),
            "Handling": np.where(crowd ^ (random.random(rows) < 0.1), "DisperseW", "Monitor"),
        }
    )


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk")
    patrols(300, 0).to_excel(folder / "past.xlsx", index=False)
    for seed, (name, rows) in enumerate({"past": 300, "recent": 60, "new": 10, "today": 20}.items()):
        patrols(rows, seed).to_csv(folder / f"{name}.csv", index=False)
    fit_here(folder / "store", folder / "past.csv", ("Approach", "Handling"))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page.name not in NOT_RUN], ids=lambda page: page.name
)
def test_the_examples_run(page, desk, tmp_path):
    left_out = shutil.ignore_patterns("store") if page.name in MAKE_THEIR_STORE else None
    shutil.copytree(desk, folder := tmp_path / "desk", ignore=left_out)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PREFECT_HOME": str(tmp_path / "prefect")}
    for language, text in blocks(page):
        name, command = {
            "sh": ("example.sh", "bash -euo pipefail example.sh"),
            "python": ("example.py", "python example.py"),
            "toml": ("example.toml", "dpipe schema past.csv --schema example.toml"),
        }[language]
        (folder / name).write_text(SKIPPED_LINES.sub("", text), "utf-8")
        done = subprocess.run(command.split(), cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{text}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_the_options_shown_and_links_lead_somewhere(page):
    commands = typer.main.get_command(app).commands
    for line in (line for language, text in blocks(page) if language == "sh" for line in text.splitlines()):
        if line.startswith("dpipe "):
            _, name, *words = shlex.split(line.rstrip("\\"), comments=True)
            known = {option for parameter in commands[name].params for option in parameter.opts}
            assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}
