"""From a cell to the code of a feature's word, or of a part's value."""

from collections.abc import Iterable

from dpipe.space.features.feature import Feature
from dpipe.space.numbers import stands_in
from dpipe.space.points import UNSEEN
from dpipe.space.schema import Part
from dpipe.space.values import FLAG_PAIRS, FLAGS, as_word, fold, spell, word_key

EMPTY_WORD = -2
# The code of an action's part that is empty, and of a value that the schema has never seen.
UNKNOWN_ACTION = -1
UNSEEN_ACTION = -2


class WordCodes:
    def __init__(self, feature: Feature) -> None:
        words = feature.words + feature.later_words
        self._feature = feature
        self._exact = {word: code for code, word in enumerate(words) if word}
        self._alike = {self.key(word): code for word, code in reversed(self._exact.items())}
        self.empty = words.index("") if "" in words else EMPTY_WORD

    def find(self, value: object) -> int:
        """A code, UNSEEN or EMPTY_WORD."""
        word = as_word(value)
        feature = self._feature
        if word in self._exact:
            return self._exact[word]
        if not word or (feature.missing and stands_in(word, feature.missing)):
            return EMPTY_WORD
        key = self.key(word)
        return self._alike.get(key, UNSEEN if key else EMPTY_WORD)

    def key(self, word: str) -> str:
        """Words with the same key are one."""
        return word if self._feature.exact else word_key(word, digits=self._feature.digits)


class ActionCodes:
    """A value's exact spelling comes first. Failing that, 1.0 from one format finds 1 from another."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._is_flag = are_flags(part.values)
        self._exact = {value: code for code, value in enumerate(part.values)}
        self._alike = {self._key(value): code for value, code in reversed(self._exact.items())}

    def find(self, value: object) -> int:
        """A code, UNKNOWN_ACTION or UNSEEN_ACTION."""
        text = spell(value)
        missing = self._part.missing
        if text in self._exact:
            return self._exact[text]
        if not text or (missing and stands_in(text, missing)):
            return UNKNOWN_ACTION
        return self._alike.get(self._key(text), UNSEEN_ACTION)

    def _key(self, text: str) -> str:
        word = as_word(text)
        return word if self._part.exact else action_key(word, is_flag=self._is_flag)


def action_key(text: str, *, is_flag: bool) -> str:
    """What a part's value is compared by. A single letter's case may be all that tells two classes apart."""
    if is_flag and fold(text) in FLAGS:
        return ("no", "yes")[int(FLAGS[fold(text)])]
    return text if len(text) == 1 else fold(text)


def are_flags(words: Iterable[str]) -> bool:
    """Whether they all mean yes or no, and both are there."""
    spellings = {fold(as_word(word)) for word in words}
    if {FLAGS.get(spelling) for spelling in spellings} != {0.0, 1.0}:
        return False
    # Letters from different pairs, such as T, N and F, are more likely the initials of three categories.
    letters = {spelling for spelling in spellings if len(spelling) == 1 and spelling.isalpha()}
    return any(letters.issubset(pair) for pair in FLAG_PAIRS)
