"""Smoothing functions on the nodes by steps of the whole graph's random walk P = D⁻¹W."""

import numpy as np
from scipy import sparse

from dpipe.space.points import Floats
from dpipe.spectral.share import Share


def smooth(share: Share, weights: sparse.csr_array, functions: Floats, steps: int) -> Floats:
    """Return the worker's rows of Pˢ f. `functions` holds f on its rows and halo, and is overwritten."""
    degrees = weights @ np.ones((share.extent, 1), np.float32)
    for _ in range(steps):
        functions[: share.rows] = weights @ functions / degrees
        share.fill_halo(functions)
    return functions[: share.rows]
