"""Deciding into a folder, and for a Dask DataFrame, against `decide_many` on the whole table."""

import dask.dataframe
import pandas as pd
import pytest

import dpipe
from dpipe import jobs
from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.blocks import MOST_PIECE_ROWS
from dpipe.ingest.sources.gather import gather
from dpipe.ingest.tasks import in_turn
from dpipe.progress import Progress
from dpipe.query.serving.question import DecideOptions
from dpipe.stages.deciding import into_folder, slices
from tests.living import copy_of, fit_here, numbered

ASKED = numbered(250, seed=1).drop(columns=["action", "gear"]).assign(ticket=range(250))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    past = numbered(100).assign(gear=lambda table: (table.x1 > 0.5) * 1)
    return fit_here(tmp_path_factory.mktemp("deciding") / "store", past, id="key")


@pytest.fixture
def lake(tmp_path, monkeypatch):
    """With slices of 40 rows, which straddle the row groups."""
    monkeypatch.setattr(slices, "SLICE_ROWS", 40)
    (folder := tmp_path / "in").mkdir()
    ASKED[:100].to_parquet(folder / "a.parquet", index=False, row_group_size=30)
    ASKED[100:220].to_csv(folder / "b.csv", index=False)
    ASKED[220:].to_csv(folder / "c.csv", index=False)
    return folder


def decide(store, tables, output, workers=IN_PROCESS, **asked):
    options = DecideOptions(asked.pop("min_confidence", 0.0))
    return jobs.decide(
        jobs.Host(workers, Progress()), str(store), str(tables), f"{output}/", options, **asked
    )


def assert_whole(output, store, at=None):
    written = pd.read_parquet(output)
    expected = dpipe.open(store, at=at).decide_many(ASKED)
    pd.testing.assert_frame_equal(written[expected.columns], expected, check_dtype=False)
    assert list(written.row) == list(range(1, 251)) and list(written.key) == list(ASKED.key)
    assert (output / "_SUCCESS").exists()


def test_a_rerun_writes_only_the_missing_files_from_the_first_state(store, lake, tmp_path, monkeypatch):
    store = copy_of(store, tmp_path)
    output = tmp_path / "out"
    began = dpipe.open(store).state
    whole = into_folder._decide

    def killed(*arguments):
        if arguments[-1].number == 4:
            (output / ".part-000004.parquet.0badf00d").write_bytes(b"PAR")
            raise KeyboardInterrupt
        return whole(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(into_folder, "_decide", killed)
        decide(store, lake, output)
    assert not (output / "_SUCCESS").exists()
    kept = {path: path.stat().st_ino for path in output.glob("part-*")}
    assert len(kept) == 4
    dpipe.withdraw(store, [f"0-{row}" for row in range(30)])
    with pytest.raises(dpipe.InputError, match="other tables or options"):
        decide(store, lake, output, min_confidence=0.5)
    assert decide(store, lake, output) == {"rows": 250}
    assert_whole(output, store, at=began)
    assert {path: path.stat().st_ino for path in kept} == kept and not list(output.glob(".*"))
    with pytest.raises(dpipe.InputError, match="was finished from the state"):
        decide(store, lake, output)


def test_a_bad_cell_is_named_and_leaves_no_file(store, lake, tmp_path):
    wrong = ASKED[100:220].astype({"x0": object})
    wrong.loc[190, "x0"] = "oops"
    wrong.to_csv(lake / "b.csv", index=False)
    with pytest.raises(dpipe.InputError, match=r"b\.csv, row 91"):
        decide(store, lake, tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_a_kept_column_keeps_its_type_if_the_tables_agree(store, tmp_path):
    for name, rows in (("a", ASKED[:5]), ("b", ASKED[5:9])):
        rows.to_parquet(tmp_path / f"{name}.parquet", index=False)
    decide(store, tmp_path / "*.parquet", tmp_path / "out", keep=["ticket"])
    assert pd.read_parquet(tmp_path / "out").ticket.tolist() == list(range(9))


def test_a_table_of_numbers_that_does_not_state_its_length_is_counted_to_its_end():
    rows = 3 * MOST_PIECE_ROWS + 1
    (table,) = slices.survey(gather(pd.DataFrame({"x0": range(rows), "x1": 0.5})), in_turn)
    assert table.rows == rows and not table.has_row_groups


@pytest.mark.slow
def test_workers_write_the_same_folder(store, lake, tmp_path, client):
    decide(store, lake, tmp_path / "out", client)
    assert_whole(tmp_path / "out", store)


def test_a_dask_frame_stays_lazy_and_has_one_type_for_each_column(store):
    base = dpipe.open(store)
    computed = []
    frame = dask.dataframe.from_pandas(ASKED.set_index("ticket"), npartitions=5)
    watched = frame.map_partitions(lambda part: computed.append(1) or part, meta=frame._meta)
    decided = base.decide_many(watched, min_confidence=0.9)
    assert not computed and decided.divisions == frame.divisions
    whole = decided.compute(scheduler="sync")
    expected = base.decide_many(ASKED.set_index("ticket"), min_confidence=0.9)
    assert expected.gear.isna().any() and whole.gear.dtype == "Int64"
    pd.testing.assert_frame_equal(whole, expected.astype(decided.dtypes))
    with pytest.raises(dpipe.InputError, match="lacks 'x0'"):
        base.decide_many(frame.drop(columns="x0"))
