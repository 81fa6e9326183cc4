"""The three toys of the contributors' page, applied to a copy of the source."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dpipe

ROOT = Path(__file__).resolve().parents[1]
CHANGE = re.compile(r"^```diff\n# (\S+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
CHANGES = CHANGE.findall((ROOT / "docs/explanation/extending.md").read_text("utf-8"))

DECIDE = """
import json, dpipe
base = dpipe.open("store")
one, turned = (base.decide({"heading": degrees}) for degrees in (2, 722))
many = base.decide_many("winds.csv")
kept = base._served.version.settings.choosing_rows
print(json.dumps([one.action, turned.action, many["sail"].tolist(), kept]))
"""


def side(change, left_out):
    return "".join(line[1:] for line in change.splitlines(keepends=True) if line[0] != left_out)


def apply_changes(root):
    for name, change in CHANGES:
        path, before, after = root / name, side(change, "+"), side(change, "-")
        if before:
            assert path.read_text("utf-8").count(before) == 1, name
            after = path.read_text("utf-8").replace(before, after)
        path.write_text(after, "utf-8")


@pytest.fixture
def extended(tmp_path):
    shutil.copytree(ROOT / "dpipe", tmp_path / "dpipe")
    apply_changes(tmp_path)
    return tmp_path


def test_the_changes_apply_to_the_source_as_it_is(extended):
    assert len({name for name, _ in CHANGES}) == 5
    assert "AngleKind()," in (extended / "dpipe/space/features/registry.py").read_text("utf-8")


@pytest.mark.slow
def test_a_fit_uses_the_angle_the_round_and_the_option(extended):
    def run(*arguments):
        paths = os.pathsep.join([str(extended), os.environ.get("PYTHONPATH", "")])
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=extended,
            env=os.environ | {"PYTHONPATH": paths},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    # No heading lies just above 0, so only an angle finds 2 next to 350.
    headings = np.random.default_rng(0).uniform(90, 360, 400).round(2)
    winds = pd.DataFrame({"heading": headings, "sail": np.where(headings > 270, "reef", "full")})
    winds.to_csv(extended / "winds.csv", index=False)
    (extended / "winds.toml").write_text('action = ["sail"]\n[kinds]\nheading = "angle"\n')

    command = "fit store winds.csv --schema winds.toml --choosing-rows 50 --workers 1 --no-prefect --json"
    fitted = run("-c", "from dpipe_app.cli.main import main; main()", *command.split())
    assert fitted["features"] == {"heading (cosine)": "angle", "heading (sine)": "angle"}
    assert fitted["selection"]["rows"] == 50
    assert fitted["selection"]["steps"]["shell"].startswith("shell k=")
    assert fitted["held_out"]["steps"]["shell"]["score"] > 0.9

    one, turned, many, kept = run("-c", DECIDE)
    assert one == turned == {"sail": "reef"}
    assert (winds["sail"] == many).mean() > 0.97
    assert kept == 50

    with pytest.raises(dpipe.StoreError, match="too new"):
        dpipe.open(extended / "store")
