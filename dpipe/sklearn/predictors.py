"""The classifier and the regressor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from dpipe.errors import InputError
from dpipe.query.serving.opening import deciding
from dpipe.query.tables.frames import encode_frame
from dpipe.settings import Settings
from dpipe.sklearn.estimator import ACTION, StoreEstimator
from dpipe.space.points import Floats
from dpipe.space.schema import AMOUNT

# The label of a row whose action is unknown, as in `sklearn.semi_supervised`. Among words it becomes text.
UNLABELLED = ("-1", "-1.0")


@dataclass(kw_only=True, eq=False, repr=False)
class _Predictor(StoreEstimator):
    """The options that the classifier and the regressor share."""

    method: str = Settings.method
    guide: bool = Settings.guide
    partly_labelled: bool = False
    epsilons: Sequence[float] | None = None
    levels: Sequence[int] | None = None
    n_components: int = Settings.components

    def _full_settings(self) -> Settings:
        return replace(self._settings(self.epsilons, self.levels), method=self.method, guide=self.guide)


class ExperienceClassifier(ClassifierMixin, _Predictor):  # type: ignore[misc]
    """A classifier that decides by precedent, as `dpipe.fit` does. It can also learn from unlabelled rows.

    Args:
        method: `"auto"` learns a distance and tries more ways to decide. `"paper"` uses only the published
            method.
        guide: Whether an ensemble of classifiers helps to find and weigh precedents.
        partly_labelled: Whether a label of −1 means that the row's class is unknown.
        epsilons: The kernel widths of the maps. By default six are chosen from the data.
        levels: The numbers of diffusion steps. By default they double from 1.
        n_components: How many coordinates each map has.
        n_neighbors: How many neighbours each distinct row has in the graph.
        kernel: `"gaussian"`, `"local"` or `"laplacian"`.
        alpha: The density normalisation, from 0 to 1.
        distance: `"euclidean"` or `"cosine"`.
        random_state: The seed, or a generator to draw it from.
        text: The names of columns of free text. Those that hold sentences are found without this.
        text_model: The name or the folder of a sentence model. The default is the built-in encoder.

    Attributes:
        classes_: The class labels, in the order of the columns of `predict_proba`.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> from dpipe.sklearn import ExperienceClassifier
        >>> X, y = load_wine(return_X_y=True)
        >>> ExperienceClassifier().fit(X[::2], y[::2]).predict(X[[1, 99, 177]]).tolist()
        [0, 1, 2]
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Store the rows, and choose how to decide by cross-validation.

        Args:
            X: A numeric array or a data frame, samples × features.
            y: The label of each row.
        """
        frame = self._frame(X, reset=True)
        labels = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        known = (
            ~np.isin(labels.astype(str), UNLABELLED) if self.partly_labelled else np.ones(len(labels), bool)
        )
        check_classification_targets(labels[known])
        self.classes_, codes = np.unique(labels[known], return_inverse=True)
        actions = np.full(len(labels), None)
        actions[known] = codes.astype(str)
        self._fit_store(frame, self._full_settings(), actions)
        self._warn_of_unused()
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class for each row.

        The decided class gets its calibrated confidence, raised if necessary so that it is the largest.

        Args:
            X: A numeric array or a data frame, samples × features.
        """
        frame = self._frame(X)
        served = deciding(self._store.opened)
        chances = np.empty((len(frame), len(self.classes_)))
        round = served.rounds[-1]
        with self._naming_columns():
            encoded = encode_frame(served, frame)
        for places, outcome in served.run_in_batches(round, served.new_query(encoded.points, encoded.unused)):
            rows = outcome.probabilities
            np.put_along_axis(rows, outcome.codes, rows.max(axis=1, keepdims=True) + 1e-9, axis=1)
            chances[places[:, None], np.array(served.values[ACTION], int)] = rows / rows.sum(
                axis=1, keepdims=True
            )
        return chances

    def predict(self, X: Any) -> Any:
        """Return the decided class of each row.

        Args:
            X: A numeric array or a data frame, samples × features.
        """
        decided = self.predict_proba(X).argmax(axis=1)
        return self.classes_[decided]


class ExperienceRegressor(RegressorMixin, _Predictor):  # type: ignore[misc]
    """A regressor that decides an amount by precedent, as `dpipe.fit` does, and gives a 90% range for it.

    It aims at the least absolute error, so it estimates a median. Its estimates have no more decimals than
    the amounts that it was fitted on.

    Args:
        method: `"auto"` learns a distance and tries more ways to decide. `"paper"` uses only the published
            method.
        guide: Whether an ensemble of regressors helps to find precedents and to estimate the amount.
        partly_labelled: Whether an amount may be NaN, which means that it is unknown.
        epsilons: The kernel widths of the maps. By default six are chosen from the data.
        levels: The numbers of diffusion steps. By default they double from 1.
        n_components: How many coordinates each map has.
        n_neighbors: How many neighbours each distinct row has in the graph.
        kernel: `"gaussian"`, `"local"` or `"laplacian"`.
        alpha: The density normalisation, from 0 to 1.
        distance: `"euclidean"` or `"cosine"`.
        random_state: The seed, or a generator to draw it from.
        text: The names of columns of free text. Those that hold sentences are found without this.
        text_model: The name or the folder of a sentence model. The default is the built-in encoder.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> from dpipe.sklearn import ExperienceRegressor
        >>> X, y = load_diabetes(return_X_y=True)
        >>> regressor = ExperienceRegressor(levels=[1]).fit(X[::2], y[::2])
        >>> regressor.predict(X[1:7:2]).shape, regressor.predict_range(X[1:7:2]).shape
        ((3,), (3, 2))
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Store the rows, choose how to decide by cross-validation, and calibrate the ranges.

        Args:
            X: A numeric array or a data frame, samples × features.
            y: The amount of each row.
        """
        frame = self._frame(X, reset=True)
        finite = "allow-nan" if self.partly_labelled else True
        amounts = check_array(
            column_or_1d(y, warn=True),
            ensure_2d=False,
            dtype=np.float64,
            ensure_all_finite=finite,
            input_name="y",
        )
        if np.isnan(amounts).all():
            raise InputError("Every amount in y is unknown. Fill some in, or use DiffusionMap.")
        self._fit_store(frame, self._full_settings(), amounts, kind=AMOUNT)
        self._warn_of_unused()
        return self

    def predict(self, X: Any) -> Floats:
        """Return the decided amount of each row.

        Args:
            X: A numeric array or a data frame, samples × features.
        """
        return self._decided(X, ACTION)

    def predict_range(self, X: Any) -> Floats:
        """Return the low and the high end of each row's range, which covers about 90% of the true amounts.

        Args:
            X: A numeric array or a data frame, samples × features.
        """
        return self._decided(X, [f"{ACTION}_low", f"{ACTION}_high"])

    def _decided(self, X: Any, columns: str | list[str]) -> Floats:
        frame = self._frame(X)
        with self._naming_columns():
            return np.array(self._store.base.decide_many(frame)[columns], np.float64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # The published method learns no weights, so features that are noise count as much as the others.
        tags.regressor_tags.poor_score = self.method == "paper"
        return tags
