"""The columns of the two int32 tables that list, node by node, what was done there."""

from enum import IntEnum


class Member(IntEnum):
    """`members`: a row for each experience. The parts' values run from ACTION on; −1 is unknown."""

    EXPERIENCE = 0
    UNIT = 1  # a hash of what is held out together
    FOLD = 2
    ACTION = 3


class Tally(IntEnum):
    """`tallies`: a row for each distinct fold and action, in the order of their first experiences."""

    FIRST = 0  # the first of the experiences that it counts
    COUNT = 1
    FOLD = 2
    ACTION = 3
