"""scikit-learn estimators. They run the product's own stages in this process, on a temporary store."""

import io
import operator
import tarfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.sources.gather import gather
from dpipe.progress import Progress
from dpipe.query.base import Base
from dpipe.query.served import open_served
from dpipe.query.tables.frames import encode_frame
from dpipe.settings import MAX_COMPONENTS, Columns, Settings
from dpipe.shared_folder import SharedFolder
from dpipe.signals import cleanup_on_signal
from dpipe.space.points import Floats
from dpipe.stages import pipeline
from dpipe.version.coordinates import spectrum_at
from dpipe.version.map_layout import MapLayout
from dpipe_storage.store import Store

__all__ = ["DiffusionMap", "ExperienceClassifier"]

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
    def fit(self, points: Floats, actions: object, settings: Settings) -> Self:
        frame = _frame(points)
        location = str(Path(self.folder, "store"))
        # The caller has chosen these columns, so none may be left out as a row counter.
        kinds = Path(self.folder, "schema.toml")
        kinds.write_text("\n".join(["[kinds]", *(f'{name} = "number"' for name in frame)]))
        columns = Columns(action=(ACTION,), schema_file=str(kinds), no_group=True)
        pipeline.fit(
            location, gather(frame.assign(**{ACTION: actions})), columns, settings, IN_PROCESS, Progress()
        )
        self._open()
        return self

    def layout(self) -> MapLayout | None:
        return self.served.layout(spectrum_at(self.served.version.maps, None))

    def _open(self) -> None:
        location = Path(self.folder, "store")
        self.base = Base(location)
        self.served = open_served(Store.open(location), None)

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


class DiffusionMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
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
    ) -> None:
        self.n_components = n_components
        self.epsilon = epsilon
        self.level = level
        self.n_neighbors = n_neighbors
        self.kernel = kernel
        self.alpha = alpha
        self.distance = distance
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the graph of the rows and find its eigenvectors.

        Args:
            X: A numeric array, samples × features, in which NaN means missing.
            y: Ignored.
        """
        points = validate_data(self, X, ensure_min_samples=2, ensure_all_finite="allow-nan")
        settings = replace(
            _settings(self, None if self.epsilon is None else [self.epsilon], [self.level]), method="paper"
        )
        # A store needs an action. With a single one, nothing is held out and nothing chosen.
        actions = ["none"] + [None] * (len(points) - 1)
        self._store = _TemporaryStore().fit(points, actions, settings)
        self.epsilon_ = self._store.base.epsilons[0]
        if (layout := self._store.layout()) is not None:
            # Each piece needs coordinates of its own, and outliers take some more.
            wanted = (settings.components + SPARE_COMPONENTS) * len(layout.centres) + Settings.components
            settings = replace(settings, epsilons=(self.epsilon_,), components=min(wanted, MAX_COMPONENTS))
            self._store = _TemporaryStore().fit(points, actions, settings)
            layout = self._store.layout()
        values = self._store.base.eigenvalues(self.epsilon_) if layout is None else layout.eigenvalues
        self.eigenvalues_ = values[: self.n_components]
        self._n_features_out = len(self.eigenvalues_)
        return self

    def transform(self, X: Any) -> Floats:
        """Return the coordinates of each row.

        Args:
            X: A numeric array, samples × features, in which NaN means missing.
        """
        check_is_fitted(self)
        frame = _frame(validate_data(self, X, reset=False, ensure_all_finite="allow-nan"))
        return self._store.base.embed(frame, self.epsilon_, self.level)[:, : len(self.eigenvalues_)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class ExperienceClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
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

    Attributes:
        classes_: The class labels, in the order of the columns of `predict_proba`.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> from dpipe.sklearn import ExperienceClassifier
        >>> X, y = load_wine(return_X_y=True)
        >>> ExperienceClassifier().fit(X[::2], y[::2]).predict(X[[1, 99, 177]]).tolist()
        [0, 1, 2]
    """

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

    def fit(self, X: Any, y: Any) -> Self:
        """Store the rows, and choose how to decide by cross-validation.

        Args:
            X: A numeric array, samples × features, in which NaN means missing.
            y: The label of each row.
        """
        points, labels = validate_data(self, X, y, ensure_min_samples=2, ensure_all_finite="allow-nan")
        known = (
            ~np.isin(labels.astype(str), UNLABELLED) if self.partly_labelled else np.ones(len(labels), bool)
        )
        check_classification_targets(labels[known])
        self.classes_, codes = np.unique(labels[known], return_inverse=True)
        actions = np.full(len(labels), None)
        actions[known] = codes.astype(str)
        settings = replace(_settings(self, self.epsilons, self.levels), method=self.method, guide=self.guide)
        self._store = _TemporaryStore().fit(points, actions, settings)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class for each row.

        The decided class gets its calibrated confidence, raised if necessary so that it is the largest.

        Args:
            X: A numeric array, samples × features, in which NaN means missing.
        """
        check_is_fitted(self)
        frame = _frame(validate_data(self, X, reset=False, ensure_all_finite="allow-nan"))
        served = self._store.served
        chances = np.empty((len(frame), len(self.classes_)))
        round = served.rounds[-1]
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
            X: A numeric array, samples × features, in which NaN means missing.
        """
        decided = self.predict_proba(X).argmax(axis=1)
        return self.classes_[decided]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _frame(points: Floats) -> pd.DataFrame:
    return pd.DataFrame(np.asarray(points, np.float64)).add_prefix("x")


def _settings(
    estimator: DiffusionMap | ExperienceClassifier,
    epsilons: Sequence[float] | None,
    levels: Sequence[int] | None,
) -> Settings:
    seed = estimator.random_state
    return Settings(
        epsilons=None if epsilons is None else tuple(map(float, epsilons)),
        levels=None if levels is None else tuple(map(operator.index, levels)),
        neighbors=int(estimator.n_neighbors),
        components=int(estimator.n_components),
        kernel=estimator.kernel,
        alpha=estimator.alpha,
        distance=estimator.distance,
        seed=seed if isinstance(seed, int) else int(check_random_state(seed).randint(1 << 30)),
    )
