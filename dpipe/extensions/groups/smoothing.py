"""Functions on the nodes, after some steps of the whole graph's random walk P = D⁻¹W."""

import numpy as np
from scipy import sparse

from dpipe.space.points import Floats
from dpipe.spectral.share import Share


def smooth(share: Share, weights: sparse.csr_array, functions: Floats, steps: int) -> Floats:
    """Pˢ times `functions`, which cover the member's rows and halo and are overwritten. Gives its rows."""
    degrees = weights @ np.ones((share.extent, 1), np.float32)
    for _ in range(steps):
        functions[: share.rows] = weights @ functions / degrees
        share.fill_halo(functions)
    return functions[: share.rows]
