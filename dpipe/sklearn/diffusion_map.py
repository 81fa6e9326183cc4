"""The transformer."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dpipe.settings import MAX_COMPONENTS, Settings
from dpipe.sklearn.estimator import StoreEstimator
from dpipe.space.points import Floats

SPARE_COMPONENTS = 4


@dataclass(eq=False, repr=False)
class DiffusionMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StoreEstimator):  # type: ignore[misc]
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

    n_components: int = 2
    _: KW_ONLY
    epsilon: float | None = None
    level: int = 1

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
