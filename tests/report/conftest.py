import string

import numpy as np
import pytest

from dpipe.synthetic import write_demo_tables
from tests.living import fit_here
from tests.multiscale.running import groups_here
from tests.report.browser import chromium
from tests.tables import frame_of, mixed
from tests.test_amounts import loans


@pytest.fixture(scope="session")
def table():
    table = mixed(300).drop(columns="night")
    table.loc[::4, "gear"] = None
    table.loc[::7, "action"] = None
    return table


@pytest.fixture(scope="session")
def store(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "store"
    return fit_here(folder, table, epsilons=(0.5, 0.3), levels=(1, 8, 64), shard_rows=80)


@pytest.fixture(scope="session")
def grouped(tmp_path_factory):
    """A small copy of the demo, whose action has eight parts, with its groups."""
    folder = tmp_path_factory.mktemp("grouped")
    tables = write_demo_tables(folder, rows=(600, 1))
    store = fit_here(folder / "store", str(tables.base), tables.action, epsilons=(2.0,), levels=(1, 8))
    groups_here(store, depth=2)
    return store


@pytest.fixture(scope="session")
def lettered(tmp_path_factory):
    """An action of 36 values, each of which overlaps the next. Half lie in another component."""
    random = np.random.default_rng(0)
    codes = np.arange(36).repeat(30)
    places = codes + 0.4 * random.normal(size=len(codes))
    values = np.array([*string.ascii_uppercase, *(f"rare {digit}" for digit in range(10))])
    table = frame_of(places, side=np.where(codes < 18, "left", "right"), action=values[codes])
    store = tmp_path_factory.mktemp("lettered") / "store"
    return fit_here(store, table, ("action",), neighbors=40)


@pytest.fixture(scope="session")
def graded(tmp_path_factory):
    """A category and an amount, with groups."""
    store = fit_here(tmp_path_factory.mktemp("graded") / "store", loans(400), ("grade", "rate"))
    groups_here(store, depth=2)
    return store


@pytest.fixture(scope="session")
def unlabelled(tmp_path_factory):
    """Synthetic messages and vectors with no action, and with groups."""
    random = np.random.default_rng(0)
    topics = random.choice(["card", "refund", "login"], 150)
    sentence = "I am writing to you once more about my {}, since nobody has answered me for {} days now"
    table = frame_of(
        random.random(150),
        message=[sentence.format(topic, days) for days, topic in enumerate(topics)],
        picture=list(random.normal(size=(150, 24))),
        topic=topics,
    )
    store = fit_here(tmp_path_factory.mktemp("unlabelled") / "store", table, ())
    groups_here(store, depth=2)
    return store


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser
