"""The built-in encoder: the sum of a stored row for each character or word n-gram that a text has.

The rows hold the n-grams' inverse document frequencies and their truncated SVD, so the sum is latent semantic
analysis. Their last columns are a count sketch of what the SVD loses, and an unknown n-gram adds to those
alone. So what is new in a text sets it apart, and does not vanish. The rows are whole numbers, which add up
exactly, so a text has the same bits on every machine.
"""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from dpipe.space.hashing import Hashes, mix
from dpipe.space.points import Floats, Ints, Mask

SVD_DIMENSIONS = 512
SKETCH_DIMENSIONS = 128
DIMENSIONS = SVD_DIMENSIONS + SKETCH_DIMENSIONS
MOST_CHARACTERS = 10_000
LONGEST_NGRAM = 5
# From here on are Chinese, Japanese, Korean and emoji, in which one character says as much as a word.
FIRST_SYMBOL = 0x2600

_words = re.compile(r"\w+").finditer


def hash_ngrams(text: str) -> Hashes:
    """Of its distinct runs of 2 to 5 characters, words, and pairs of words, in ascending order."""
    text = " ".join(["", *unicodedata.normalize("NFKC", text[:MOST_CHARACTERS]).casefold().split(), ""])
    characters = np.frombuffer(text.encode("utf-32-le", "replace"), "<u4")
    singles = runs = mix(characters)
    found = [singles[characters >= FIRST_SYMBOL]]
    for length in range(2, LONGEST_NGRAM + 1):
        runs = mix(runs[:-1]) ^ singles[length - 1 :]
        found.append(runs)
    # A word is the sum of the pairs of characters in it, and of its first.
    sums = mix(found[1]).cumsum()
    starts, stops = np.array([word.span() for word in _words(text)], np.intp).reshape(-1, 2).T
    words = mix(sums[stops - 2] - sums[starts - 1] + singles[starts], 1)
    return np.unique(np.concatenate([*found, words, mix(words[:-1]) ^ words[1:]]))


def find_ngrams(ngrams: Hashes, hashes: Hashes) -> tuple[Ints, Mask]:
    """The places of the hashes that are among the n-grams, and which those are."""
    places = ngrams.searchsorted(hashes)
    is_known = ngrams.take(places, mode="clip") == hashes
    return places[is_known], is_known


def sketch_entries(hashes: Hashes) -> tuple[Ints, Ints]:
    """Each n-gram's column in the sketch, and its sign there."""
    signs, columns = np.divmod(mix(hashes).astype(np.uint32) % (2 * SKETCH_DIMENSIONS), SKETCH_DIMENSIONS)
    return columns.astype(np.intp), 2 * signs.astype(np.int32) - 1


@dataclass(frozen=True)
class NgramEncoder:
    ngrams: Hashes  # ascending
    directions: Ints  # n-gram × dimension, int16
    # One number: what an unknown n-gram adds to the sketch. An encoder of an earlier release has no sketch.
    unknown: Ints | None = None

    def __call__(self, text: str) -> Floats:
        """It is zero for a text that has none of the n-grams."""
        hashes = hash_ngrams(text)
        places, is_known = find_ngrams(self.ngrams, hashes)
        sums = self.directions[places].sum(axis=0, dtype=np.int32).astype(np.float64)
        if self.unknown is not None and len(places):
            columns, signs = sketch_entries(hashes[~is_known])
            sums[-SKETCH_DIMENSIONS:] += self.unknown * np.bincount(columns, signs, SKETCH_DIMENSIONS)
        return np.asarray(sums)
