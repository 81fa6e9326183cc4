import pandas as pd
import pytest

from dpipe.ingest.sources.gather import gather
from dpipe.living.ingest import ingest
from dpipe.progress import Progress
from dpipe.settings import Columns
from tests.living import stored


@pytest.fixture
def begin(tmp_path):
    def begin(source, **roles):
        """The first stage of a fit, which is all that an add needs."""
        ingest(str(tmp_path / "store"), gather(source), Columns(("action",), **roles), Progress())
        return tmp_path / "store"

    return begin


@pytest.fixture
def holds():
    def holds(store, *frames):
        """Whether the store's standing rows are these, as often as they come, in any order."""
        wanted = pd.concat(frames).astype(str)
        found = stored(store)[list(wanted)].astype(str)
        return sorted(map(tuple, found.to_numpy())) == sorted(map(tuple, wanted.to_numpy()))

    return holds
