"""The held-out score of every map and vote that a fit compared, as a table."""

import os
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from dpipe.errors import InputError
from dpipe.rounds.kinds import VOTE_SIZES
from dpipe.rounds.round import BINDER_COUNTS
from dpipe.selection.evidence import GridScores
from dpipe.version.record import read_version
from dpipe_storage.log import read_state
from dpipe_storage.store import Store

if TYPE_CHECKING:
    import pandas as pd


def map_scores(store: str | os.PathLike[str], version: int | None = None) -> "pd.DataFrame":
    """Return the held-out score of every ε, level, k and λ that the last full fit compared.

    All scores are on the same rows, of which there are up to 500. The column `method` is `euclidean` for a
    plain vote of the k nearest rows, `stored` for a vote around the row's own place in a map, and `binders`
    for a vote around its λ nearest rows, which is how a new situation is decided. The other columns are
    `epsilon`, `level`, `k`, `binders` (λ), `score` and `rows`. A setting that a method lacks is empty.

    Args:
        store: The store's folder or URL.
        version: A version's number. The default is the served version.

    Examples:
        >>> scores = dpipe.map_scores("store")
        >>> scores.query("method == 'euclidean'")["k"].tolist()
        [3, 5, 10, 20, 30, 40]
    """
    import pandas as pd

    opened = Store.open(store)
    number, fitted = read_version(opened, read_state(opened), version)
    if not fitted.evaluated.has_heat:
        raise InputError(
            f"Version {number} has no scores of its maps, since it had too few labelled rows or groups to "
            "hold any out. Add some, and run `dpipe refit --full`."
        )
    grid = GridScores.read(opened, fitted.evaluated.folder)
    maps = (grid.epsilons.tolist(), grid.levels.tolist())
    methods = {
        "euclidean": (grid.euclidean, product([None], [None], VOTE_SIZES, [None])),
        "stored": (grid.stored, product(*maps, VOTE_SIZES, [None])),
        "binders": (grid.new, product(*maps, VOTE_SIZES, BINDER_COUNTS)),
    }
    total_weight = grid.row_weights.sum(dtype=np.float64)
    records = [
        (method, *setting, total / total_weight, len(grid.units))
        for method, (by_row, settings) in methods.items()
        for setting, total in zip(settings, by_row.sum(axis=0, dtype=np.float64).ravel(), strict=True)
    ]
    table = pd.DataFrame(records, columns=["method", "epsilon", "level", "k", "binders", "score", "rows"])
    return table.astype({"level": "Int64", "binders": "Int64"})
