"""The pair: LightGBM for the answer, and a faiss HNSW index for its precedents."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import faiss
import lightgbm
import numpy as np
import pandas as pd

ROUNDS = 100
PRECEDENTS = 10
# faiss's own default.
LINKS = 32
# Only a column's commonest words get a coordinate in the index.
INDEXED_WORDS = 32
EF_SEARCHES = (10, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512)
RECALL_ROWS = 500


class Pair:
    """Every column that is neither a part nor ignored is a feature: a number if it parses, or else a word."""

    def __init__(
        self, frame: pd.DataFrame, parts: Sequence[str], ignored: Sequence[str] = (), threads: int = 2
    ) -> None:
        self.threads = threads
        features = frame.drop(columns=[*parts, *ignored])
        self.numbers = [name for name, column in features.items() if _is_numeric(column)]
        self.words = {
            name: {word: code for code, word in enumerate(column.value_counts().index)}
            for name, column in features.drop(columns=self.numbers).items()
        }
        inputs = self.encode(frame)
        self.values = {}
        self.boosters = {}
        for part in parts:
            codes, values = pd.factorize(frame[part])
            self.values[part] = np.asarray(values)
            self.boosters[part] = self._train(inputs, codes, len(values))

        numbers = inputs[:, : len(self.numbers)]
        self._low = np.nanmin(numbers, axis=0)
        self._span = np.nanmax(numbers, axis=0) - self._low
        self._span[self._span == 0] = 1
        self._filler = (np.nanmean(numbers, axis=0) - self._low) / self._span
        widths = [min(len(codes), INDEXED_WORDS) for codes in self.words.values()]
        self._word_columns = len(self.numbers) + np.repeat(np.arange(len(widths)), widths).astype(int)
        self._word_codes = np.array([code for width in widths for code in range(width)], np.float32)
        vectors = self.vectors(inputs)
        faiss.omp_set_num_threads(threads)
        self.index = faiss.IndexHNSWFlat(vectors.shape[1], LINKS)
        self.index.add(vectors)

    @property
    def ef_search(self) -> int:
        return self.index.hnsw.efSearch

    @ef_search.setter
    def ef_search(self, value: int) -> None:
        self.index.hnsw.efSearch = value

    def decide(self, situation: Mapping[str, Any], count: int = PRECEDENTS) -> tuple[dict, np.ndarray]:
        """The action, and the rows of its precedents."""
        row = [_number(situation[name]) for name in self.numbers]
        row += [codes.get(situation[name], math.nan) for name, codes in self.words.items()]
        inputs = np.array([row], np.float32)
        action = {part: self._predict(part, inputs, 1)[0] for part in self.boosters}
        return action, self.index.search(self.vectors(inputs), count)[1][0]

    def decide_many(self, frame: pd.DataFrame, count: int = PRECEDENTS) -> tuple[pd.DataFrame, np.ndarray]:
        inputs = self.encode(frame)
        actions = pd.DataFrame({part: self._predict(part, inputs, self.threads) for part in self.boosters})
        return actions, self.index.search(self.vectors(inputs), count)[1]

    def match_recall(self, frame: pd.DataFrame, wanted: float, count: int = PRECEDENTS) -> float:
        """Set the lowest `ef_search` that finds this share of the true precedents, and return its share."""
        queries = self.vectors(self.encode(frame[:RECALL_ROWS]))
        true, _ = self.index.storage.search(queries, count)
        for ef_search in EF_SEARCHES:
            self.ef_search = ef_search
            found, _ = self.index.search(queries, count)
            # By distance, so that any tied row is right.
            recall = float((found <= true[:, -1:] * (1 + 1e-4) + 1e-5).mean())
            if recall >= wanted:
                break
        return recall

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """LightGBM's input: the numbers, and then the words' codes."""
        columns = [pd.to_numeric(frame[name], errors="coerce") for name in self.numbers]
        columns += [frame[name].map(codes) for name, codes in self.words.items()]
        return np.column_stack([column.to_numpy(np.float32, na_value=np.nan) for column in columns])

    def vectors(self, inputs: np.ndarray) -> np.ndarray:
        """The index's input: numbers scaled to their range, and one-hot words."""
        scaled = (inputs[:, : len(self.numbers)] - self._low) / self._span
        np.copyto(scaled, self._filler, where=np.isnan(scaled))
        if not self.words:
            return scaled
        matches = inputs[:, self._word_columns] == self._word_codes
        return np.hstack([scaled, matches * np.float32(math.sqrt(0.5))])

    def _train(self, inputs: np.ndarray, codes: np.ndarray, values: int) -> lightgbm.Booster:
        objective = (
            {"objective": "multiclass", "num_class": values} if values > 2 else {"objective": "binary"}
        )
        words = list(range(len(self.numbers), inputs.shape[1]))
        data = lightgbm.Dataset(inputs, codes, categorical_feature=words)
        return lightgbm.train({**objective, "num_threads": self.threads, "verbose": -1}, data, ROUNDS)

    def _predict(self, part: str, inputs: np.ndarray, threads: int) -> np.ndarray:
        chances = self.boosters[part].predict(inputs, num_threads=threads)
        return self.values[part][chances.argmax(axis=1) if chances.ndim > 1 else (chances > 0.5).astype(int)]


def _is_numeric(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column):
        return True
    filled = column[column.notna() & (column != "")]
    return len(filled) > 0 and bool(pd.to_numeric(filled.drop_duplicates(), errors="coerce").notna().all())


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
