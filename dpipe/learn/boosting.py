"""Boosted trees, trained by LightGBM. Only workers import it, and a decision needs only the trees' arrays."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dpipe.errors import InputError
from dpipe.learn import export
from dpipe.learn.task import PartTask, Truth
from dpipe.space.guide import Guide
from dpipe.space.points import Floats

# Codes run from the commonest word, and every subset has a column for each. Rarer words count as unseen.
MOST_CODES = 1024
# These bound the time and memory of wide tables: the bins of all the inputs, and the cells that place them.
ALL_BINS = 16_384
BINNED_CELLS = 4_000_000
HISTOGRAM_MEGABYTES = 64
PATIENCE = 15

# For boosting on all the rows. A decision takes a dozen steps in each tree, and the parts share the trees.
MOST_TREES = 1500
LEAST_TREES = 150
MOST_LEAVES = 255
# From an action with little noise to one with much: the rows for each leaf, the fewest in one, the penalty,
# and the share of the rows that a word needs to be split off.
TREE_SIZES = ((200, 10, 1.0, 0.0), (400, 20, 20.0, 0.001), (2500, 30, 10.0, 0.0005))
LEAST_WORD_ROWS = 10
SLOWEST_RATE = 0.04


@dataclass(frozen=True)
class Boosting:
    rounds: int
    rate: float
    leaves: int
    least_leaf_rows: int
    penalty: float = 1.0
    # The share of the inputs that each tree sees, and the share of those that each split chooses among.
    tree_share: float = 1.0
    split_share: float = 1.0
    most_bins: int = 255
    least_word_rows: int = LEAST_WORD_ROWS
    splits_words: bool = True  # into any two sets, or else only into the commoner and the rarer

    @classmethod
    def on_all_rows(cls, size: int, rows: int, width: int, trees_a_round: int, parts: int) -> Self:
        """With one of the `TREE_SIZES`, as many rounds as a decision can afford, and a quick rate."""
        rows_a_leaf, least_leaf_rows, penalty, word_share = TREE_SIZES[size]
        rounds = max(PATIENCE, max(LEAST_TREES, MOST_TREES // parts) // trees_a_round)
        return cls(
            rounds,
            rate=float(np.clip(60 / rounds, 0.12, 0.3)),
            leaves=int(np.clip(rows // rows_a_leaf, 8, MOST_LEAVES)),
            least_leaf_rows=least_leaf_rows,
            penalty=penalty,
            tree_share=1.0 if width <= 4 else float(np.clip(64 / width, 0.15, 0.6)),
            most_bins=int(np.clip(ALL_BINS // width, 63, 511)),
            least_word_rows=max(LEAST_WORD_ROWS, int(word_share * rows)),
        )

    def stopped(self, rounds: float, *, slowed: bool) -> Self:
        """With so many rounds or, `slowed`, going as far in the smaller steps that generalise better."""
        steps = min(self.rounds, math.ceil(rounds * (self.rate / SLOWEST_RATE if slowed else 1)))
        return replace(self, rounds=steps, rate=self.rate * min(1, rounds / steps))


@dataclass(frozen=True)
class Boosted:
    dump: str  # LightGBM's text of the model
    rounds: int
    error: float  # the mean squared error on the checked rows, if there were any
    truth: Truth
    width: int

    def guide(self, rounds: int | None = None) -> Guide:
        """Of all the rounds, or of the first so many."""
        return export.of_boosting(
            self.dump, self.truth.values, self.width, rounds or self.rounds, logits=not self.truth.is_amount
        )


def boost(
    part_task: PartTask,
    boosting: Boosting,
    inputs: Floats,
    truth: Truth,
    weights: Floats | None,
    checked: int = 0,
) -> Boosted:
    """The last `checked` rows are not learned from: the rounds stop when they gain no more.

    The words' codes are the last of the `inputs`, and rare ones are overwritten.
    """
    lightgbm = _import_lightgbm()
    width = inputs.shape[1]
    first_code = width - len(part_task.inputs.coded) * boosting.splits_words
    codes = inputs[:, first_code:]
    codes[(codes < 0) | (codes >= MOST_CODES)] = -1
    known = len(inputs) - checked
    settings = _settings(boosting, truth, known, width) | {"seed": part_task.seed % (1 << 31)}

    def dataset(rows: slice, reference: Any = None) -> Any:
        return lightgbm.Dataset(
            inputs[rows],
            truth.labels[rows],
            reference,
            None if weights is None else weights[rows],
            categorical_feature=list(range(first_code, width)),
            params=settings,
        )

    booster = lightgbm.Booster(settings, dataset(slice(known)))
    if checked:
        booster.add_valid(dataset(slice(known, None), booster.train_set), "checked")
    rounds = 0
    least = math.inf
    for done in range(1, boosting.rounds + 1):
        booster.update()
        error = booster.eval_valid(_squared_error)[0][2] if checked else math.nan
        if not error >= least:
            rounds = done
            least = error
        elif done >= rounds + PATIENCE:
            break
    return Boosted(booster.model_to_string(rounds), rounds, least, truth[:0], width)


def _settings(boosting: Boosting, truth: Truth, rows: int, width: int) -> dict[str, Any]:
    classes = len(truth.values)
    return {
        "objective": "l2" if truth.is_amount else "binary" if classes == 2 else "multiclass",
        "num_class": classes if classes > 2 else 1,
        "learning_rate": boosting.rate,
        "num_leaves": boosting.leaves,
        "min_data_in_leaf": boosting.least_leaf_rows,
        "lambda_l2": boosting.penalty,
        "feature_fraction": boosting.tree_share,
        "feature_fraction_bynode": boosting.split_share,
        # A free choice among the subsets of many words fits noise, unless it is held back hard.
        "min_data_per_group": int(np.clip(rows // 200, 20, 1000)),
        "cat_smooth": boosting.least_word_rows,
        "cat_l2": 100.0,
        "max_bin": boosting.most_bins,
        "min_data_in_bin": 1,
        "bin_construct_sample_cnt": min(200_000, BINNED_CELLS // width),
        "histogram_pool_size": HISTOGRAM_MEGABYTES,
        "use_missing": False,
        "metric": "none",
        "num_threads": 1,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }


def _squared_error(predicted: Floats, rows: Any) -> tuple[str, float, bool]:
    """For classes, the logarithmic loss would stop the rounds while they still gain accuracy."""
    labels = rows.get_label()
    if predicted.ndim == 1:
        errors = np.square(predicted - labels)
    else:
        errors = np.square(predicted - (labels[:, None] == np.arange(predicted.shape[1]))).sum(axis=1)
    return "squared error", float(np.average(errors, weights=rows.get_weight())), False


def _import_lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM, which trains the guide, cannot be loaded: {error}. It needs OpenMP: install libgomp1 "
            "on Debian or Ubuntu, or libomp with Homebrew. Or fit with --no-guide."
        ) from error
    return lightgbm
