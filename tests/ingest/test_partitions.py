"""The columns and the names that tables get from the folders of a lake."""

import pandas as pd
import pytest

from dpipe.ingest.sources.gather import gather
from dpipe.ingest.sources.source import lined_up
from dpipe.ingest.write import write_batch
from dpipe.location import Location
from dpipe_storage.store import Store


def write(path, **more):
    frame = pd.DataFrame({"size": [1, 2], "action": ["a", "b"], **more})
    Location.at(path).write_bytes(frame.to_csv(index=False).encode())
    return path


def stored(tmp_path, given):
    store = Store.create(tmp_path / "store")
    return [write_batch(store, source) for source in gather(given)]


@pytest.mark.parametrize("own", [{}, {"day": 20}], ids=["in the path", "in the file too"])
@pytest.mark.parametrize("inner", ["", "/deep"])
def test_a_table_is_the_same_by_the_root_the_partition_the_file_or_a_pattern(tmp_path, own, inner):
    lake = tmp_path / "run=7" / "lake"
    write(lake / f"year=2013/day=19{inner}/part.csv", **own)
    batches = stored(tmp_path, lake)
    file = write(lake / f"year=2013/day=20{inner}/part.csv", **own)
    by_root = gather(lake)[1]
    for given in (lake, lake / "year=2013", lake / "year=2013/day=20", file, f"{lake}/*/day=2?"):
        source = lined_up(gather(given), batches, {})[-1]
        assert (source.name, source.partition) == (f"year=2013/day=20{inner}/part.csv", "year=2013/day=20")
        assert (source.columns, source.digest()) == (by_root.columns, by_root.digest())


def test_a_column_that_a_table_lacks_comes_from_its_partition(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "run=7/day=2013-01-20/part.csv").parent)
    source = gather("part.csv")[0].expecting(["size", "action", "day"], {})
    assert next(source.pieces()).to_pylist()[0] == {"size": "1", "action": "a", "day": "2013-01-20"}


def test_an_unrelated_folder_is_no_column_and_no_part_of_the_name(tmp_path):
    file = write(tmp_path / "size=large" / "run=7" / "past.csv")
    batches = stored(tmp_path, file)
    for given in (file, file.parent, f"{file.parent}/*.csv"):
        source = lined_up(gather(given), batches, {})[0]
        assert (source.name, source.partition, source.columns) == ("past.csv", "", ["size", "action"])
        assert source.digest() == batches[0].digest


def test_partitions_that_a_shell_names_one_by_one_give_their_column(tmp_path):
    folders = [write(tmp_path / f"run=7/day={day}/part.csv").parent for day in (1, 2)]
    assert [(each.name, each.constants) for each in gather(folders)] == [
        ("day=1/part.csv", {"day": "1"}),
        ("day=2/part.csv", {"day": "2"}),
    ]
