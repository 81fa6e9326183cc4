"""A report for every kind of store, within its bytes."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import httpx
import numpy as np
import pytest

import dpipe
from dpipe.living import upkeep
from dpipe.living.verify import verify
from dpipe.query.info import describe
from dpipe.report import limits, wording
from dpipe.report.page import keep_report, render
from dpipe_app.cli.summary import summarise_version
from dpipe_storage.store import Store
from tests.living import copy_of, fit_here, numbered, refit_here
from tests.report.pages import contents_of, page_of, points_in, text_of
from tests.servers import LOOPBACK, free_port, program, running
from tests.tables import frame_of, mixed

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parents[1] / "storage" / "released"


def test_the_command_needs_no_cluster_and_prints_its_path(store, tmp_path):
    script = f"""
import atexit, sys
from dpipe_app.cli.main import main

atexit.register(lambda: print(sorted({{"dask", "prefect", "numba"}} & set(sys.modules))))
sys.argv = ["dpipe", "report", {str(store)!r}]
main()
"""
    path, heavy = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).splitlines()
    assert [Path(path)] == list(tmp_path.iterdir()) == [tmp_path / "store-report-v1.html"] and heavy == "[]"
    text, summary = text_of(Path(path).read_text()), summarise_version(describe(store))
    assert all(line in text and line in summary for line in wording.verdicts(describe(store)))
    assert f"dpipe report {store}" in summary


def test_a_mistake_leaves_no_file(store, tmp_path):
    with pytest.raises(dpipe.InputError, match=r"\.html"):
        dpipe.write_report(store, tmp_path / "past.csv")
    with pytest.raises(dpipe.InputError, match="no folder"):
        dpipe.write_report(store, tmp_path / "missing" / "report.html")
    with pytest.raises(dpipe.StoreError, match="no version 2"):
        dpipe.write_report(store, tmp_path / "report.html", version=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "archive",
    [RELEASED / f"format-1-{name}.tar.gz" for name in ("auto", "lived", "paper")],
    ids=lambda path: path.name,
)
def test_a_store_without_row_by_row_results_says_so(archive, tmp_path):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="data")
    page, info = page_of(tmp_path / "store"), describe(tmp_path / "store")
    assert "did not keep its results row by row" in text_of(page) and points_in(page)
    assert f"{info['score']:.1%}" in text_of(page) and "The highest point" not in text_of(page)


def test_a_living_store(tmp_path):
    store = fit_here(tmp_path / "store", numbered(300), id="key", method="auto", epsilons=(0.5, 0.3))
    first = contents_of(store)
    assert "dotted line" in text_of(render(first).decode())
    dpipe.add(store, numbered(20, seed=1))
    shown = {point["cells"][0] for point in points_in(page_of(store))}
    gone = min(shown)
    dpipe.withdraw(lesser := copy_of(store, tmp_path / "lesser"), [gone])
    page = page_of(lesser)
    assert {point["cells"][0] for point in points_in(page)} == shown - {gone}
    assert "20 rows have been added and 1 replaced or withdrawn" in text_of(page)

    assert not refit_here(store).full
    assert "Version 1 (kept)" in text_of(page_of(store, 1))
    upkeep.prune(str(store), keep=1, grace_minutes=0)
    second = contents_of(store)
    assert second.replication.figures == first.replication.figures
    assert second.review.rows == f"{second.info['held_out']['rows']} rows"
    page = render(second).decode()
    assert "when it last chose" in text_of(page) and "solved only" in text_of(page)
    assert any(point["cells"][0].startswith("1-") for point in points_in(page))


def test_a_kept_report_lives_as_long_as_its_version(store, tmp_path):
    store = copy_of(store, tmp_path)
    fit_here(store)
    first, second = (keep_report(str(store), number) for number in (1, 2))

    def kept():
        return {path.as_uri() for path in (store / "reports").iterdir()}

    for path in (store / "reports").iterdir():
        os.utime(path, (0, 0))  # older than any leftover that a prune spares
    upkeep.prune(str(store), keep=2, grace_minutes=0)
    assert kept() == {first, second}
    upkeep.prune(str(store), keep=1, grace_minutes=0)
    assert kept() == {second} and verify(str(store))["sound"]


@pytest.mark.parametrize(
    ("rows", "known", "says"),
    [
        (2, 1, "too few rows or groups to hold any out"),
        (5, 2, "too few rows"),
        (7, 7, "It takes 10 independent"),
    ],
)
def test_a_tiny_base(rows, known, says, tmp_path):
    table = frame_of(
        np.arange(rows) ** 1.5, action=[f"a{row % 2}" if row < known else None for row in range(rows)]
    )
    text = text_of(page_of(fit_here(tmp_path / "store", table, ("action",), epsilons=(1.0,))))
    assert says in text and text.count("cannot be told here") >= 8


def test_few_coordinates_and_time(tmp_path):
    table = mixed(200).drop(columns=["weather", "night"]).assign(day=np.arange(200))
    text = text_of(page_of(fit_here(tmp_path / "store", table, components=2, time="day", metric="balanced")))
    assert "eigenvectors 1, 2 of the map" in text and "stretches of time" in text


def test_the_page_stays_within_its_bytes_whatever_the_cells(tmp_path):
    """Each of these characters takes twelve bytes in the page, so the points alone would pass the limit."""
    random, rows = np.random.default_rng(0), 1200
    words = np.array([f"{index}" + "🙂" * 70 for index in range(3)])
    table = frame_of(random.random((rows, 2)), key=[f"{row}" + "🙂" * 500 for row in range(rows)])
    parts = [f"part {index}" for index in range(14)]
    table = table.assign(**{part: random.choice(words, rows) for part in parts})
    table["part 0"] = [f"value {row % 400}" for row in range(rows)]
    contents = contents_of(fit_here(tmp_path / "store", table, tuple(parts), id="key"))
    assert sum(map(len, contents.drawing.points)) > 10_000_000
    page = render(contents)
    assert limits.PAGE_BYTES - 20_000 < len(page) <= limits.PAGE_BYTES < 10_000_000
    assert 500 < len(points_in(page.decode())) < rows
    text = text_of(page.decode())
    assert "Of 14 parts, it shows the 12" in text and "more pairs" in text


def test_a_wide_table_shows_its_heaviest_features(tmp_path):
    table = frame_of(np.random.default_rng(0).random((150, 40)))
    table["action"] = np.where(table.x39 > 0.5, "go", "wait")
    contents = contents_of(fit_here(tmp_path / "store", table, ("action",), method="auto", guide=False))
    assert contents.drawing.description["columns"][0] == "x39"
    assert "heaviest 20 of 40" in text_of(render(contents).decode())


def test_a_store_in_a_bucket(store, tmp_path, monkeypatch):
    port = free_port()
    endpoint = f"http://{LOOPBACK}:{port}"
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "ENDPOINT_URL": endpoint,
        "REGION": "us-east-1",
        "ACCESS_KEY_ID": "a",
        "SECRET_ACCESS_KEY": "b",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("DPIPE_CACHE", str(tmp_path / "cache"))
    with running(program("moto_server"), "-H", LOOPBACK, "-p", port, port=port):
        httpx.put(f"{endpoint}/reports", trust_env=False).raise_for_status()
        files = Store.at(url := "s3://reports/store").files
        for path in (path for path in store.rglob("*") if path.is_file()):
            files.create(path.relative_to(store).as_posix(), path.read_bytes())
        key = keep_report(url, 1).removeprefix(f"{url}/")
        assert b"".join(files.pieces(key)).decode() == page_of(store)
