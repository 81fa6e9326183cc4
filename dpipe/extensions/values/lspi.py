"""Least-squares policy iteration (Lagoudakis and Parr, 2003).

Q(s, a) = φ(s)·w_a. For a policy π, the weights solve (G − βC) w = b, where over the transitions (s, a, r, s′)

    G = Σ φ(s, a) φ(s, a)ᵀ,    C = Σ φ(s, a) φ(s′, π(s′))ᵀ,    b = Σ φ(s, a) r.

The next policy takes the action of highest Q. The sums of separate transitions add up.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import compress
from operator import add
from typing import Literal, Self

import numpy as np
from scipy.linalg import block_diag, hadamard

from dpipe.space.points import Floats, Ints

# The ridge is relative to each function's mean square. It alone sets the value of an untried action.
RIDGE = 1e-9
# Values that differ by less than this share of their size are the same.
TOLERANCE = 1e-6
FOLDS = 8

Outcome = Literal["converged", "cycled", "stopped", "diverged"]


@dataclass(frozen=True)
class Samples:
    here: Floats  # transition × function: φ(s)
    actions: Ints
    rewards: Floats
    there: Floats  # φ(s′), or 0 after an ending


@dataclass(frozen=True)
class TransitionSums:
    gram: Floats  # action × function × function: the blocks of G
    cross: Floats  # action × function × action × function
    rewards: Floats  # action × function
    totals: Floats  # of each function
    least_reward: float = 0  # or 0, if none is lower

    @classmethod
    def zero(cls, actions: int, size: int) -> Self:
        shape = actions, size
        return cls(np.zeros((*shape, size)), np.zeros(shape * 2), np.zeros(shape), np.zeros(size))

    def __add__(self, other: "TransitionSums") -> "TransitionSums":
        return TransitionSums(
            self.gram + other.gram,
            self.cross + other.cross,
            self.rewards + other.rewards,
            self.totals + other.totals,
            min(self.least_reward, other.least_reward),
        )

    def norm(self, weights: Floats) -> float:
        """Return the norm of the values that these weights give the sampled situations and actions."""
        return float(np.sqrt(np.abs((weights[:, None] @ self.gram @ weights[:, :, None]).sum())))


@dataclass(frozen=True)
class PolicySolution:
    weights: Floats  # action × function
    iterations: int
    outcome: Outcome


def sums_of(samples: Samples, actions: int, weights: Floats | None) -> TransitionSums:
    """Return G, C and b for the policy that is greedy in `weights`, or for the random one if that is None."""
    sums = replace(
        TransitionSums.zero(actions, samples.here.shape[1]),
        totals=samples.here.sum(axis=0),
        least_reward=samples.rewards.min(initial=0),
    )
    for action in np.unique(samples.actions):
        took = samples.actions == action
        here = samples.here[took]
        there = samples.there[took]
        sums.gram[action] = here.T @ here
        sums.rewards[action] = samples.rewards[took] @ here
        if weights is None:
            sums.cross[action] = (here.T @ there)[:, None] / actions
            continue
        chosen = (there @ weights.T).argmax(axis=1)
        for following in np.unique(chosen):
            sums.cross[action, :, following] = here[chosen == following].T @ there[chosen == following]
    return sums


def solve(sums: TransitionSums, discount: float) -> Floats:
    """Solve for the weights, with a ridge that pulls them towards the lowest possible value.

    A ridge towards 0 would make an untried action look better than any action that has a cost.
    """
    constant = np.linalg.lstsq(sums.gram.sum(axis=0), sums.totals)[0]
    lowest = np.tile(constant * sums.least_reward / (1 - discount), len(sums.gram))
    scales, gram, cross = _scaled(sums)
    weights: Floats = scales * np.linalg.solve(
        gram - discount * cross, scales * sums.rewards.ravel() + RIDGE * lowest / scales
    )
    return weights.reshape(sums.rewards.shape)


def diverges(sums: TransitionSums, discount: float) -> bool:
    """Tell whether βG⁻¹C enlarges some function, which a real discounted walk never does.

    The system then still has a solution, but that is not a sum of rewards: endless costs can come out as a
    gain.
    """
    _, gram, cross = _scaled(sums)
    return bool(discount * np.linalg.eigvals(np.linalg.solve(gram, cross)).real.max() >= 1)


def _scaled(sums: TransitionSums) -> tuple[Floats, Floats, Floats]:
    """Return the scales that give each function a mean square of 1, the scaled G plus ridge, and C."""
    squares = np.einsum("aii->i", sums.gram) / len(sums.gram)
    scales = np.tile(1 / np.sqrt(np.where(squares > 0, squares, 1)), len(sums.gram))
    both = np.outer(scales, scales)
    return (
        scales,
        both * block_diag(*sums.gram) + RIDGE * np.eye(len(both)),
        both * sums.cross.reshape(both.shape),
    )


def iterate(gather: Callable[[Floats | None], TransitionSums], discount: float, most: int) -> PolicySolution:
    """Improve the policy, starting from the random one. `gather` is `sums_of` over all the transitions.

    Q is approximate, so the policies may cycle for ever. The mean of the cycle's weights is then returned.
    """
    history: list[Floats] = []
    outcome: Outcome = "stopped"
    for _ in range(most):
        sums = gather(history[-1] if history else None)
        weights = solve(sums, discount)
        limit = TOLERANCE * sums.norm(weights)
        periods = [
            n for n, earlier in enumerate(reversed(history), 1) if sums.norm(weights - earlier) <= limit
        ]
        history.append(weights)
        if periods:
            weights = np.mean(history[-periods[0] :], axis=0)
            outcome = "converged" if periods[0] == 1 else "cycled"
            break
    return PolicySolution(weights, len(history), "diverged" if diverges(sums, discount) else outcome)


def solve_halves(folds: Sequence[TransitionSums], discount: float) -> Floats:
    """Solve on balanced halves of the folds, and return the weights as half × action × function.

    The halves' solutions differ from the full solution by about its sampling error.
    """
    signs = hadamard(len(folds))[1:]
    halves = (reduce(add, compress(folds, row > 0)) for row in np.vstack([signs, -signs]))
    return np.array([solve(half, discount) for half in halves])


def support(functions: Floats, halves: Floats) -> Floats:
    """Return the share of the halves in which each action is best, as situation × action. Ties are split."""
    wins = np.zeros((len(functions), halves.shape[1]))
    for weights in halves:
        values = functions @ weights.T
        slack = TOLERANCE * np.abs(values).max(axis=1, keepdims=True)
        best = values >= values.max(axis=1, keepdims=True) - slack
        wins += best / best.sum(axis=1, keepdims=True)
    return wins / len(halves)
