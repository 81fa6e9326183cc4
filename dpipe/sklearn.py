"""scikit-learn estimators. They run the product's own stages in this process, on a temporary store."""

import io
import operator
import re
import tarfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from dpipe.cluster.connection import IN_PROCESS
from dpipe.errors import InputError
from dpipe.ingest.sources.gather import gather
from dpipe.progress import Progress
from dpipe.query.base import Base
from dpipe.query.served import deciding, open_version
from dpipe.query.tables.frames import encode_frame
from dpipe.settings import MAX_COMPONENTS, Columns, Settings
from dpipe.shared_folder import SharedFolder
from dpipe.signals import cleanup_on_signal
from dpipe.space.points import Floats
from dpipe.stages import pipeline
from dpipe.version.coordinates import spectrum_at
from dpipe.version.map_layout import MapLayout
from dpipe_storage.store import Store

__all__ = ["DiffusionMap", "ExperienceClassifier", "ExperienceRegressor"]

ACTION = "action"
SPARE_COMPONENTS = 4
# The label of a row whose action is unknown, as in `sklearn.semi_supervised`. Among words it becomes text.
UNLABELLED = ("-1", "-1.0")


class _TemporaryStore:
    """A store that lasts as long as this object does in any process, and travels inside its pickle.

    Pickles name this class, so it keeps its name and its module.
    """

    def __init__(self) -> None:
        self._shared = SharedFolder()
        self.folder = self._shared.path

    @cleanup_on_signal()
    def fit(
        self, frame: pd.DataFrame, kinds: Mapping[str, str], columns: Columns, settings: Settings
    ) -> Self:
        schema = Path(self.folder, "schema.toml")
        schema.write_text("\n".join(["[kinds]", *(f'{name} = "{kind}"' for name, kind in kinds.items())]))
        columns = replace(columns, schema_file=str(schema), no_group=True)
        pipeline.fit(
            str(Path(self.folder, "store")), gather(frame), columns, settings, IN_PROCESS, Progress()
        )
        self._open()
        return self

    def layout(self) -> MapLayout | None:
        return self.opened.layout(spectrum_at(self.opened.version.maps, None))

    def _open(self) -> None:
        location = Path(self.folder, "store")
        self.base = Base(location)
        self.opened = open_version(Store.open(location), None)

    def __getstate__(self) -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(Path(self.folder, "store"), "store")
        return packed.getvalue()

    def __setstate__(self, packed: bytes) -> None:
        _TemporaryStore.__init__(self)
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(self.folder, filter="data")
        self._open()


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Reads `X`, and fits a store to it. The store names the columns by position: x0, x1 and so on."""

    # Older pickles lack these two.
    text: Sequence[str] | None = None
    text_model: str | None = None

    def _frame(self, X: Any, *, reset: bool = False) -> pd.DataFrame:
        if not reset:
            check_is_fitted(self)
        X = X.to_pandas() if hasattr(X, "to_pandas") else X
        checks = {"ensure_min_samples": 2 if reset else 1, "ensure_all_finite": "allow-nan"}
        if not isinstance(X, pd.DataFrame) or all(map(is_numeric_dtype, X.dtypes)):
            points = validate_data(self, X, reset=reset, dtype=np.float64, **checks)
            return pd.DataFrame(points).add_prefix("x")
        validate_data(self, X, reset=reset, skip_check_array=True)
        frame = X.set_axis(range(X.shape[1]), axis=1).reset_index(drop=True).add_prefix("x")
        if numbers := [name for name in frame if is_numeric_dtype(frame[name])]:
            frame[numbers] = check_array(frame[numbers], dtype=np.float64, input_name="X", **checks)
        return frame

    def _names(self) -> list[object]:
        return list(getattr(self, "feature_names_in_", range(self.n_features_in_)))

    def _kinds(self, frame: pd.DataFrame) -> dict[str, str]:
        """Those that the caller has settled, so that no number is left out as a row counter."""
        kinds = {name: "number" for name in frame if is_numeric_dtype(frame[name])}
        kinds |= {name: "word" for name in frame.select_dtypes("category") if not frame[name].cat.ordered}
        for name in [self.text] if isinstance(self.text, str) else self.text or ():
            if name not in self._names():
                raise InputError(f"text names {name!r}, but X has no such column.")
            kinds[f"x{self._names().index(name)}"] = "text"
        return kinds

    def _fit_store(
        self, frame: pd.DataFrame, settings: Settings, actions: Any = None, *, is_amount: bool = False
    ) -> None:
        kinds = self._kinds(frame) | ({ACTION: "amount"} if is_amount else {})
        columns = Columns(action=() if actions is None else (ACTION,), text_model=self.text_model)
        if actions is not None:
            check_consistent_length(frame, actions)
            frame = frame.assign(**{ACTION: actions})
        with self._naming_columns():
            self._store = _TemporaryStore().fit(frame, kinds, columns, settings)

    def _warn_of_unused(self) -> None:
        for name, reason in self._store.opened.version.schema.ignored.items():
            if reason not in ("empty", "constant"):
                warnings.warn(
                    f"The column {self._names()[int(name[1:])]!r} is left out ({reason}). To use it, name it "
                    'in `text`, or give it the dtype "category".',
                    stacklevel=3,
                )

    @contextmanager
    def _naming_columns(self) -> Iterator[None]:
        """An error names a column as the caller does."""
        try:
            yield
        except InputError as error:
            names = {f"'x{place}'": repr(name) for place, name in enumerate(self._names())}
            raise InputError(
                re.sub(r"'x\d+'", lambda name: names.get(name[0], name[0]), str(error))
            ) from None

    def _settings(self, epsilons: Sequence[float] | None, levels: Sequence[int] | None) -> Settings:
        seed = self.random_state
        return Settings(
            epsilons=None if epsilons is None else tuple(map(float, epsilons)),
            levels=None if levels is None else tuple(map(operator.index, levels)),
            neighbors=int(self.n_neighbors),
            components=int(self.n_components),
            kernel=self.kernel,
            alpha=self.alpha,
            distance=self.distance,
            seed=seed if isinstance(seed, int) else int(check_random_state(seed).randint(1 << 30)),
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class DiffusionMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):  # type: ignore[misc]
    """A transformer that gives diffusion-map coordinates, and extends them to new rows by Nyström's method.

    Features are scaled to [0, 1]. Disconnected pieces of the graph are laid out side by side.

    Args:
        n_components: How many coordinates to give. There are fewer if the graph has fewer, or if this number
            would split a set of equal eigenvalues.
        epsilon: The kernel width. The default is the widest that `dpipe.fit` would choose.
        level: The number of diffusion steps.
        n_neighbors: How many neighbours each distinct row has in the graph.
        kernel: `"gaussian"`, `"local"` or `"laplacian"`.
        alpha: The density normalisation, from 0 to 1.
        distance: `"euclidean"` or `"cosine"`.
        random_state: The seed, or a generator to draw it from.
        text: The names of columns of free text. Those that hold sentences are found without this.
        text_model: The name or the folder of a sentence model. The default is the built-in encoder.

    Attributes:
        epsilon_: The kernel width that was used.
        eigenvalues_: The eigenvalue of each coordinate.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> from dpipe.sklearn import DiffusionMap
        >>> DiffusionMap(n_components=2).fit_transform(load_wine().data).shape
        (178, 2)
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        epsilon: float | None = None,
        level: int = 1,
        n_neighbors: int = Settings.neighbors,
        kernel: str = Settings.kernel,
        alpha: float = Settings.alpha,
        distance: str = Settings.distance,
        random_state: int | np.random.RandomState | None = 0,
        text: Sequence[str] | None = None,
        text_model: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.epsilon = epsilon
        self.level = level
        self.n_neighbors = n_neighbors
        self.kernel = kernel
        self.alpha = alpha
        self.distance = distance
        self.random_state = random_state
        self.text = text
        self.text_model = text_model

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the graph of the rows and find its eigenvectors.

        Args:
            X: A numeric array or a data frame, samples × features.
            y: Ignored.
        """
        frame = self._frame(X, reset=True)
        epsilons = None if self.epsilon is None else [self.epsilon]
        settings = replace(self._settings(epsilons, [self.level]), method="paper")
        self._fit_store(frame, settings)
        self._warn_of_unused()
        self.epsilon_ = self._store.base.epsilons[0]
        if (layout := self._store.layout()) is not None:
            # Each piece needs coordinates of its own, and outliers take some more.
            wanted = (settings.components + SPARE_COMPONENTS) * len(layout.centres) + Settings.components
            settings = replace(settings, epsilons=(self.epsilon_,), components=min(wanted, MAX_COMPONENTS))
            self._fit_store(frame, settings)
            layout = self._store.layout()
        values = self._store.base.eigenvalues(self.epsilon_) if layout is None else layout.eigenvalues
        self.eigenvalues_ = values[: self.n_components]
        self._n_features_out = len(self.eigenvalues_)
        return self

    def transform(self, X: Any) -> Floats:
        """Return the coordinates of each row.

        Args:
            X: A numeric array or a data frame, samples × features.
        """
        frame = self._frame(X)
        with self._naming_columns():
            return self._store.base.embed(frame, self.epsilon_, self.level)[:, : len(self.eigenvalues_)]


class _Predictor(_Estimator):
    """The options that the classifier and the regressor share."""

    def __init__(
        self,
        *,
        method: str = Settings.method,
        guide: bool = Settings.guide,
        partly_labelled: bool = False,
        epsilons: Sequence[float] | None = None,
        levels: Sequence[int] | None = None,
        n_components: int = Settings.components,
        n_neighbors: int = Settings.neighbors,
        kernel: str = Settings.kernel,
        alpha: float = Settings.alpha,
        distance: str = Settings.distance,
        random_state: int | np.random.RandomState | None = 0,
        text: Sequence[str] | None = None,
        text_model: str | None = None,
    ) -> None:
        self.method = method
        self.guide = guide
        self.partly_labelled = partly_labelled
        self.epsilons = epsilons
        self.levels = levels
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.kernel = kernel
        self.alpha = alpha
        self.distance = distance
        self.random_state = random_state
        self.text = text
        self.text_model = text_model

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
        for batch in served.new_query(encoded.points, encoded.unused).in_batches([round]):
            outcome = served.run(round, batch)
            rows = outcome.probabilities
            np.put_along_axis(rows, outcome.codes, rows.max(axis=1, keepdims=True) + 1e-9, axis=1)
            chances[batch.rows, np.array(served.values[ACTION], int)] = rows / rows.sum(axis=1, keepdims=True)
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
        self._fit_store(frame, self._full_settings(), amounts, is_amount=True)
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
