"""What the three estimators share."""

import operator
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, validate_data

from dpipe.errors import InputError
from dpipe.settings import Columns, Settings
from dpipe.sklearn.temporary_store import _TemporaryStore

ACTION = "action"


# scikit-learn reads the options from the constructor, and has its own `repr`.
@dataclass(kw_only=True, eq=False, repr=False)
class StoreEstimator(BaseEstimator):  # type: ignore[misc]
    """Reads `X`, and fits a store to it. The store names the columns by position: x0, x1 and so on."""

    n_neighbors: int = Settings.neighbors
    kernel: str = Settings.kernel
    alpha: float = Settings.alpha
    distance: str = Settings.distance
    random_state: int | np.random.RandomState | None = 0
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
        self, frame: pd.DataFrame, settings: Settings, actions: Any = None, *, kind: str | None = None
    ) -> None:
        """Without a `kind` for the actions, the fit finds it."""
        kinds = self._kinds(frame) | ({} if kind is None else {ACTION: kind})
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
