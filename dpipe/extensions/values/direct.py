"""Direct policy evaluation: (I − βT)⁻¹ = Π_j (I + (βT)^(2^j)), with each power taken from a wavelet tree."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dpipe.errors import FitError
from dpipe.extensions.wavelets.options import FINEST_PRECISION
from dpipe.extensions.wavelets.tree import Tree, build_tree
from dpipe.space.points import Floats

MOST_SQUARINGS = 40
# The largest Bellman residual that is accepted, as a share of the largest reward.
TOLERANCE = 1e-6
MOST_PASSES = 4


@dataclass(frozen=True)
class Evaluated:
    values: Floats
    levels: int
    residual: float  # the largest |R + βPV − V|


def sum_powers(tree: Tree, signal: Floats, discount: float = 1.0) -> Floats:
    """Return Σ_t (βT)^t f for the tree's T. Either β or all of T's eigenvalues must be below 1."""
    total = np.array(signal, np.float64)
    last = len(tree.levels) - 1
    power = tree.levels[0].power
    for level in range(MOST_SQUARINGS):
        if (weight := discount ** (2**level)) < tree.precision:
            break
        power = tree.levels[level].power if level <= last else power @ power
        total += weight * tree.extend(min(level, last), power @ tree.restrict(min(level, last), total))
    return total


def evaluate_chain(chain: sparse.csr_array, rewards: Floats, discount: float) -> Evaluated:
    """Solve V = R + βPV, where each row of P sums to 1 minus the chance that the episode ends there.

    A tree needs a symmetric operator, and a policy's chain is hardly ever reversible. So with A = I − βP and
    c ≥ ‖A‖², the tree is that of T = I − AᵀA / c, and V = (I − T)⁻¹ AᵀR / c.
    """
    identity = sparse.eye_array(len(rewards), format="csr")
    bellman = identity - discount * chain
    bound = abs(bellman).sum(axis=0).max() * abs(bellman).sum(axis=1).max()
    # ‖A⁻¹‖² ≤ n / (1 − β)², so T's powers have died out by this level.
    depth = math.ceil(math.log2(-math.log(FINEST_PRECISION) * bound * len(rewards) / (1 - discount) ** 2))
    tree = build_tree(identity - bellman.T @ bellman / bound, FINEST_PRECISION, depth=depth)
    values = np.zeros(len(rewards))
    residuals = rewards
    # Squaring A squares the tree's error too, which a further pass over the residual takes out.
    for _ in range(MOST_PASSES):
        values += sum_powers(tree, bellman.T @ residuals / bound)
        residuals = rewards - bellman @ values
        if (residual := float(np.abs(residuals).max())) <= TOLERANCE * np.abs(rewards).max():
            return Evaluated(values, len(tree.levels) - 1, residual)
    raise FitError(
        f"Direct evaluation did not converge: its Bellman residual is {residual:.1e}. Give a smaller "
        "--discount."
    )
