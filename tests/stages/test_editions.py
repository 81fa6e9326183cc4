"""What an add means when the store has seen some of its rows before."""

import numpy as np
import pandas as pd
import pytest

import dpipe
from dpipe.ingest.sources.gather import gather
from dpipe.living.ingest import ingest
from dpipe.progress import Progress
from dpipe.settings import Columns
from tests.living import fit_here, halves, numbered, stored
from tests.tables import mixed

COMMON = ["weather", "night", "action", "gear"]


@pytest.fixture
def saved(tmp_path):
    def save(frame, name):
        """A frame stays a frame if it is given no name."""
        if name is None:
            return frame
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        (frame.to_parquet if name.endswith(".parquet") else frame.to_csv)(path, index=False)
        return path

    return save


@pytest.fixture
def begin(tmp_path):
    def begin(source, **roles):
        """The first stage of a fit, which is all that an add needs."""
        ingest(str(tmp_path / "store"), gather(source), Columns(("action", "gear"), **roles), Progress())
        return tmp_path / "store"

    return begin


def joined(*tables):
    return pd.concat(tables, ignore_index=True)


def gears(store):
    return stored(store).set_index("key")["gear"].to_dict()


def counts(done):
    return done["added"], done["replaced"]


@pytest.mark.parametrize(
    "names",
    [("a.csv", "a.csv", "a.csv"), ("a.csv", "b.parquet", "c.csv"), (None, None, None), (None, "b.csv", None)],
)
def test_a_cumulative_export_undoes_no_withdrawal_and_no_correction(begin, saved, names):
    export = numbered(60)
    store = begin(saved(export, names[0]), id="key")
    dpipe.withdraw(store, "0-5")
    dpipe.add(store, export[9:10].assign(gear="skis"))
    for day, name in enumerate(names[1:], 1):
        export = joined(export, numbered(4, day)).sample(frac=1, random_state=day)
        assert counts(dpipe.add(store, saved(export, name))) == (4, 0)
    expected = export.set_index("key")["gear"].drop("0-5").to_dict() | {"0-9": "skis"}
    assert gears(store) == expected

    export.loc[export.key.isin(["0-5", "0-9"]), "gear"] = "sledge"
    assert counts(dpipe.add(store, saved(export, names[-1]))) == (0, 1)
    assert gears(store) == expected | {"0-9": "sledge"}
    assert counts(dpipe.add(store, export[export.key == "0-5"], restore=True)) == (1, 0)


@pytest.mark.parametrize(
    "export",
    [
        lambda old: joined(old[45:], numbered(50, 1)),
        lambda old: joined(old, numbered(50, 1)).assign(exported="today"),
    ],
    ids=["a window", "a further column"],
)
def test_a_correction_outlasts_an_export_of_another_shape(begin, export):
    store = begin(numbered(60), id="key")
    dpipe.add(store, numbered(60)[50:51].assign(gear="skis"))
    assert dpipe.add(store, export(numbered(60)))["added"] == 50
    assert gears(store)["0-50"] == "skis"


def test_a_correction_of_a_row_that_came_alone_outlasts_an_export(begin):
    store, row = begin(numbered(60), id="key"), numbered(1, 1)
    for table in (row, row.assign(gear="skis"), joined(numbered(60), row, numbered(3, 2))):
        dpipe.add(store, table)
    assert gears(store)["1-0"] == "skis"


@pytest.mark.parametrize("name", [None, "fix.csv"])
@pytest.mark.parametrize("rows", [slice(7, 8), slice(5, 10), slice(None)], ids=["alone", "some", "all"])
@pytest.mark.slow
def test_a_row_is_corrected_and_corrected_back(begin, saved, name, rows):
    table = numbered(40)
    store = begin(table, id="key")
    for gear in ["skis", table.gear[7]] * 2:
        changed = table.assign(gear=table.gear.mask(table.index == 7, gear))
        assert counts(dpipe.add(store, saved(changed[rows], name))) == (0, 1)
        assert gears(store)["0-7"] == gear


def test_a_few_rows_that_may_or_may_not_undo_a_correction_are_refused(begin):
    table = numbered(60)
    store = begin(table, id="key")
    dpipe.add(store, table[:1].assign(gear="skis"))
    with pytest.raises(dpipe.InputError, match=r"'0-0'.*--restore.*--repeats skip"):
        dpipe.add(store, table[:4])
    assert counts(dpipe.add(store, table[:4], repeats="skip")) == (0, 0)
    assert counts(dpipe.add(store, table[:4], restore=True)) == (0, 1)


def test_a_withdrawn_correction_gives_way_to_the_row_that_it_replaced(begin, saved):
    past = saved(numbered(40), "past.csv")
    store = begin(past, id="key")
    dpipe.add(store, saved(numbered(40)[:3].assign(gear="skis"), "fix.csv"))
    dpipe.withdraw(store, "0-2")
    dpipe.withdraw(store, tables="fix.csv")
    assert counts(dpipe.add(store, past)) == (2, 0)
    assert gears(store) == numbered(40).drop(2).set_index("key")["gear"].to_dict()


def test_an_id_that_has_lost_its_zeros_is_refused(begin, saved):
    table = mixed(30).assign(key=[f"{row:04}" for row in range(30)])
    store = begin(saved(table, "a.csv"), id="key")
    with pytest.raises(dpipe.InputError, match=r"row 1, with the id 21.*'0021'"):
        dpipe.add(store, table[21:22].assign(key=21))
    assert dpipe.add(store, table[21:22].assign(key=21), repeats="keep")["added"] == 1


@pytest.mark.parametrize("kind", ["numbers", "common rows", "ids"])
def test_the_year_to_date_adds_only_its_new_rows(begin, saved, kind):
    columns = {"numbers": mixed(1).columns, "common rows": COMMON, "ids": numbered(1).columns}[kind]
    months = [numbered(rows, seed)[columns] for seed, rows in enumerate([100, 100, 100, 30, 5])]
    store = begin(saved(months[0], "months/1.csv"), id="key" if kind == "ids" else None)
    for month in (1, 2):
        folder = saved(months[month], f"months/{month + 1}.csv").parent
        assert dpipe.add(store, folder)["added"] == 100
    dpipe.withdraw(store, tables="2.csv")
    assert dpipe.add(store, folder)["added"] == 0
    assert dpipe.add(store, saved(joined(*months[:4]), "april.csv"))["added"] == 30
    assert dpipe.add(store, saved(joined(*months), "may.parquet"))["added"] == 5
    assert stored(store)["gear"].tolist() == joined(months[0], *months[2:])["gear"].tolist()


@pytest.mark.parametrize("columns", [list(mixed(1)), COMMON], ids=["numbers", "common rows"])
@pytest.mark.parametrize("rows", [4, 120])
def test_sorted_and_compacted_copies_count_once_in_a_fit(begin, saved, columns, rows):
    table = mixed(240)[columns]
    for start in range(0, 240 if rows > 4 else 48, rows):
        folder = saved(table[start : start + rows], f"parts/{start:03}.csv").parent
    table = table[: start + rows]
    saved(table, "parts/compacted.parquet")
    saved(table.sort_values(columns)[columns[::-1]], "parts/sorted.csv")
    assert len(stored(begin(folder))) == len(table)


def test_the_parts_of_a_compacted_table_add_nothing(begin, saved):
    store = begin(saved(mixed(200), "all.parquet"))
    parts = [saved(mixed(200)[start:stop], f"{start}.csv") for start, stop in [(0, 1), (1, 90), (90, 200)]]
    assert dpipe.add(store, parts)["added"] == 0


@pytest.mark.parametrize("order", [None, COMMON], ids=["as they came", "sorted"])
def test_experiences_that_truly_repeat_all_count(begin, saved, order):
    sizes = [200, 200, 1, 1, 1, 30, 30, 400]
    days = [mixed(rows, seed)[COMMON] for seed, rows in enumerate(sizes)]
    days = [day.sort_values(order) if order else day for day in [*days, days[2]]]
    store = begin([saved(day, f"{number}.csv") for number, day in enumerate(days)])
    assert len(stored(store)) == sum(sizes) + 1


def test_an_unclear_overlap_is_refused_until_it_is_settled(begin, saved):
    table = mixed(300)[COMMON]
    store = begin(saved(table[:200], "a.csv"))
    shuffled = saved(table[:240].sample(frac=1, random_state=0), "c.csv")
    with pytest.raises(dpipe.InputError, match=r"c\.csv.*a\.csv.*--repeats skip.*--repeats keep"):
        dpipe.add(store, shuffled)
    assert dpipe.add(store, shuffled, repeats="skip")["added"] == 40
    assert dpipe.add(store, table[:240], repeats="keep")["added"] == 240


@pytest.mark.parametrize("columns", [list(mixed(1)), COMMON], ids=["numbers", "common rows"])
def test_an_edited_row_without_an_id_replaces_its_old_form(begin, columns):
    table = mixed(80)[columns]
    store = begin(table)
    for gear in ["skis", "sledge", table.gear[30]]:
        table.loc[30, "gear"] = gear
        table = joined(table, mixed(3, len(table))[columns])
        assert counts(dpipe.add(store, table)) == (3, 1)
    assert stored(store).value_counts().sort_index().equals(table.value_counts().sort_index())


def test_late_actions_at_the_end_of_a_growing_table_fill_in_their_rows(begin):
    table = mixed(60)
    store = begin(table[:50].assign(action=table.action.where(table.index < 45)))
    assert counts(dpipe.add(store, table)) == (10, 5)


def test_a_copy_with_most_of_a_column_changed_replaces_those_rows(begin):
    table = mixed(60)
    store, changed = begin(table), table.assign(gear=np.roll(table.gear, 1))
    assert counts(dpipe.add(store, changed)) == (0, (changed.gear != table.gear).sum())


def test_a_copy_with_one_column_changed_throughout_is_refused(begin):
    table = mixed(60).assign(exported="Monday")
    store = begin(table, ignore=("exported",))
    with pytest.raises(dpipe.InputError, match="other values in 'gear'"):
        dpipe.add(store, table.assign(gear=table.gear + "s"))
    again = joined(table, mixed(5, 1)).sort_values("x1").assign(exported="Tuesday")
    with pytest.raises(dpipe.InputError, match="only in 'exported'"):
        dpipe.add(store, again)
    assert dpipe.add(store, again, repeats="skip")["added"] == 5


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_any_mix_of_exports_corrections_and_withdrawals_leaves_what_a_dictionary_holds(begin, saved, seed):
    random = np.random.default_rng(seed)
    upstream = numbered(40).set_index("key", drop=False)
    store = begin(saved(upstream, "export.csv"), id="key")
    exported = upstream["gear"].to_dict()
    model, withdrawn = dict(exported), set()

    def export(step):
        nonlocal upstream, exported
        upstream.loc[random.choice(upstream.index, 2), "gear"] = f"upstream {step}"
        upstream = pd.concat([upstream, numbered(3, step).set_index("key", drop=False)])
        name = random.choice(["export.csv", f"{step}.parquet", None])
        dpipe.add(store, saved(upstream.sample(frac=1, random_state=step), name))
        earlier, exported = exported, upstream["gear"].to_dict()
        model.update(
            {key: exported[key] for key, _ in exported.items() - earlier.items() if key not in withdrawn}
        )

    def correct(step):
        key = random.choice(list(model)[:4])
        model[key] = random.choice(["skis", "sledge", exported[key]])
        dpipe.add(store, upstream.loc[[key]].assign(gear=model[key]))

    def withdraw(step):
        withdrawn.add(key := random.choice(list(model)[:8]))
        del model[key]
        dpipe.withdraw(store, key)

    for step in range(1, 16):
        random.choice([export, correct, withdraw], p=[0.35, 0.5, 0.15])(step)
        assert gears(store) == model, step


def test_edits_are_found_in_a_sorted_export(begin, saved):
    table = mixed(500)
    store = begin(saved(table, "a.csv"))
    table.loc[[10, 50, 90], "gear"] = "skis"
    assert counts(dpipe.add(store, saved(joined(table, mixed(20, 1)).sort_values("x1"), "b.csv"))) == (20, 3)


def test_an_old_export_without_ids_undoes_no_correction_unasked(begin, saved):
    table = mixed(80)
    store = begin(saved(table, "export.csv"))
    dpipe.add(store, saved(table.assign(gear=table.gear.mask(table.index == 30, "skis")), "mended.csv"))
    grown = saved(joined(table, mixed(5, 1)), "export.csv")
    with pytest.raises(dpipe.InputError, match=r"before a correction, such as row 31.*--restore"):
        dpipe.add(store, grown)
    assert counts(dpipe.add(store, grown, repeats="skip")) == (5, 0)
    assert counts(dpipe.add(store, saved(joined(table, mixed(5, 1), mixed(4, 2)), "export.csv"))) == (4, 0)
    assert (stored(store)["gear"] == "skis").sum() == 1


def test_the_rows_that_a_withdrawn_edit_replaced_can_be_restored(begin, saved, caplog):
    table = mixed(80)
    store = begin(saved(table, "a.csv"))
    dpipe.add(store, saved(table.assign(gear=table.gear.mask(table.index == 30, "skis")), "b.csv"))
    assert dpipe.withdraw(store, tables="b.csv")["experiences"] == 79 and "--restore" in caplog.text
    assert counts(dpipe.add(store, saved(table, "a.csv"), restore=True)) == (1, 0)
    assert sorted(stored(store)["gear"]) == sorted(table["gear"])


@pytest.mark.parametrize("ids", [True, False])
def test_a_month_is_withdrawn_without_what_the_year_to_date_added(begin, saved, ids):
    make = numbered if ids else mixed
    store = begin(make(100), id="key" if ids else None)
    dpipe.add(store, saved(make(50, 1), "january.csv"))
    dpipe.add(store, saved(joined(make(50, 1), make(70, 2)), "year.csv"))
    assert dpipe.withdraw(store, tables="january.csv")["withdrawn"] == 50


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda table: table.round({"x0": 2}),
        lambda table: table.round(2),
        lambda table: table.assign(x0=table["x0"] * 1.8 + 32, x1=table["x1"] * 1000),
    ],
    ids=["one column rounded", "all rounded", "other units"],
)
def test_an_export_with_rewritten_numbers_is_refused(tmp_path, rewrite):
    table = halves(430).drop(columns="key").round(3)
    store = fit_here(tmp_path / "store", table[:200], ("action",))
    dpipe.add(store, table[200:400])
    with pytest.raises(dpipe.InputError, match="with other values in 'x0'"):
        dpipe.add(store, rewrite(table))
    assert dpipe.add(store, table)["added"] == 30
