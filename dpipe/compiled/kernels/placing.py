"""One point's way into a distance: `Encoder.scale`, `Distance`, the `Guide` and `with_chances`."""

import math

import numpy as np

from dpipe.compiled.kernels.jit import inlined, kernel, record_at
from dpipe.compiled.records import DistanceRecord, GuideRecord, ScaleRecord
from dpipe.space.guide import DECIMALS, TIE_BREAK
from dpipe.space.points import Floats, Ints

# About so many paths descend the trees at a time.
PATHS = 1024
HALF = np.uint64(32)
UPPER_HALF = np.uint64(0xFFFFFFFF_00000000)


@kernel
def scale(address: int, raw: Floats, scaled: Floats) -> bool:
    """Whether every number could be used."""
    scaling = record_at(ScaleRecord, address)
    raw = raw.copy()
    for column in range(len(raw)):
        raw[column] = (raw[column] - scaling.low[column]) / scaling.span[column]
    for tail in scaling.tails:
        column = int(tail[0])
        edge = tail[1]
        direction = tail[2]
        length = tail[3]
        excess = direction * (raw[column] - edge)
        if excess > 0:
            within = min(excess, length)
            beyond = (excess - within) / length
            raw[column] = edge + direction * (math.log1p(within) / math.log1p(length) + beyond)
    for column in range(len(raw)):
        scaled[column] = np.float32(raw[column]) + np.float32(0)
        if not abs(scaled[column]) < scaling.reach:
            return False
    return True


@inlined
def count_up_to(ascending: Floats | Ints, start: int, stop: int, value: float) -> int:
    """The place after the last element, from `start` up to `stop`, that is at most the value."""
    length = stop - start
    while length > 0:
        half = length >> 1
        is_below = ascending[start + half] <= value
        start += (length - half) * is_below
        length = half
    return start


@inlined
def interpolate(x: float, xs: Floats, ys: Floats, start: int, stop: int) -> float:
    """As `numpy.interp`, on a stretch of a curve."""
    after = count_up_to(xs, start, stop, x)
    if after == start:
        return float(ys[start])
    if after == stop or xs[after - 1] == x:
        return float(ys[after - 1])
    slope = (ys[after] - ys[after - 1]) / (xs[after] - xs[after - 1])
    return float(slope * (x - xs[after - 1]) + ys[after - 1])


@kernel
def weigh(address: int, numbers: Floats, weighted: Floats) -> None:
    distance = record_at(DistanceRecord, address)
    starts = distance.knot_starts
    for column in range(len(numbers)):
        number = float(numbers[column])
        if column < len(starts) - 1:
            inside = min(max(numbers[column], np.float32(0)), np.float32(1))
            shifted = inside + 2.0 * column
            number = interpolate(shifted, distance.knots, distance.ranks, starts[column], starts[column + 1])
            number += numbers[column] - inside
        weighted[column] = np.float32(np.float64(number) * distance.weights[column]) + np.float32(0)


@kernel
def guide_chances(address: int, numbers: Floats, codes: Ints, chances: Floats) -> None:
    """For a few points, a row each. Together they read each tree from memory only once."""
    guide = record_at(GuideRecord, address)
    inputs = np.empty((len(chances), len(guide.linear) - 1), np.float32)
    sums = np.empty((len(chances), len(guide.says)))
    for row in range(len(chances)):
        _find_inputs(address, numbers[row], codes[row], inputs[row])
        own = sums[row]
        for slot in range(len(own)):
            own[slot] = guide.linear[-1, slot]
        for index in guide.linear_inputs:
            given = inputs[row, index]
            if given != 0:
                weights = guide.linear[index]
                for slot in range(len(own)):
                    own[slot] += given * weights[slot]
    _add_leaves(address, inputs, sums)
    for row in range(len(chances)):
        own = sums[row]
        for model in range(len(guide.model_starts) - 1):
            if guide.logits[guide.model_starts[model]]:
                _softmax(own[guide.model_starts[model] : guide.model_starts[model + 1]])
        mixed = np.zeros(chances.shape[1])
        for slot in range(len(own)):
            if guide.columns[slot] >= 0:
                mixed[guide.columns[slot]] += own[slot] * guide.says[slot]
        for column in range(len(mixed)):
            chances[row, column] = rounded(mixed[column] + TIE_BREAK, DECIMALS)


@kernel
def project(chances: Floats, projection: Floats, further: Floats) -> None:
    sums = np.zeros(len(further))
    for value in range(len(chances)):
        for column in range(len(further)):
            sums[column] += chances[value] * projection[value, column]
    for column in range(len(further)):
        further[column] = rounded(sums[column], DECIMALS - 1) + 0.0


@inlined
def rounded(number: float, decimals: int) -> float:
    """As `numpy.round`."""
    return float(np.rint(number * 10.0**decimals) / 10.0**decimals)


@kernel
def _find_inputs(address: int, numbers: Floats, codes: Ints, inputs: Floats) -> None:
    guide = record_at(GuideRecord, address)
    weigh(guide.scaling, numbers, inputs)
    for column in range(len(numbers)):
        inputs[column] = min(max(inputs[column], -1), 2)
    for index in range(len(guide.words)):
        inputs[len(numbers) + index] = codes[guide.words[index, 0]] == guide.words[index, 1]
    for index in range(len(guide.coded)):
        inputs[len(numbers) + len(guide.words) + index] = codes[guide.coded[index]]


@kernel
def _add_leaves(address: int, inputs: Floats, sums: Floats) -> None:
    """Many paths descend together, without a jump, so that none waits for another's read from memory.

    A path is a point's row in its upper half, and its branch in the lower.
    """
    guide = record_at(GuideRecord, address)
    branches = guide.branches
    width = np.uint64(inputs.shape[1])
    flat = inputs.reshape(inputs.size)
    # Where each input falls in a subset. One that is no code falls on the 0 at its end.
    in_subset = np.empty(len(flat), np.uint32)
    for index in range(len(flat)):
        is_code = 0 <= flat[index] < guide.subset_width
        in_subset[index] = np.uint32(flat[index]) if is_code else np.uint32(guide.subset_width)
    step = max(1, PATHS // len(inputs))
    descending = np.empty(step * len(inputs), np.uint64)
    leaves = np.empty(len(descending) + 1, np.uint64)
    for first in range(0, len(guide.roots), step):
        count = 0
        for root in guide.roots[first : first + step]:
            for row in range(len(inputs)):
                descending[count] = np.uint64(row) << HALF | np.uint64(root)
                count += 1
        reached = np.uint64(0)
        while count:
            going = np.uint64(0)
            for place in range(count):
                path = descending[place]
                here = np.uint32(path)
                seen = (path >> HALF) * width + np.uint64(np.uint32(branches[here, 0]))
                side = np.uint32(flat[seen] > np.int32(branches[here, 1]).view(np.float32))
                if guide.subset_width:
                    side |= guide.in_subset[np.uint32(branches[here, 2]) + in_subset[seen]]
                moved = path & UPPER_HALF | np.uint64(np.uint32(branches[here, np.uint32(3) + side]))
                descending[going] = moved
                leaves[reached] = moved
                going += np.uint64(moved != path)
                reached += np.uint64(moved == path)
            count = int(going)
        for path in leaves[: np.int64(reached)]:
            leaf = np.uint64(np.uint32(path))
            for entry in range(guide.entry_starts[leaf], guide.entry_starts[leaf + np.uint64(1)]):
                sums[path >> HALF, np.uint32(guide.slots[np.uint32(entry)])] += guide.amounts[
                    np.uint32(entry)
                ]


@inlined
def _softmax(logits: Floats) -> None:
    largest = -math.inf
    for logit in logits:
        largest = max(largest, logit)
    total = 0.0
    for slot in range(len(logits)):
        logits[slot] = math.exp(logits[slot] - largest)
        total += logits[slot]
    for slot in range(len(logits)):
        logits[slot] /= total
