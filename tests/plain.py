"""The method, read slowly and plainly: dense matrices and loops, sharing no code with the product."""

from collections import Counter

import numpy as np
import pandas as pd


def distances(base, asked, features):
    squared = np.zeros((len(asked), len(base)))
    for name in features:
        stored, new = base[name].to_numpy(), asked[name].to_numpy()
        if pd.api.types.is_numeric_dtype(base[name]):
            squared += ((new[:, None] - stored) / (stored.max() - stored.min())) ** 2
        else:
            squared += new[:, None] != stored
    return np.sqrt(squared)


def affinities(distance, epsilon, neighbors=None):
    weights = np.exp(-((distance / epsilon) ** 2))
    if neighbors is None:
        return weights
    chosen = distance.argsort(axis=1, kind="stable").argsort(axis=1) <= neighbors
    return weights * (chosen | chosen.T)


def eigenvalues(weights):
    root = np.sqrt(weights.sum(axis=1))
    return np.linalg.eigvalsh(weights / root / root[:, None])[::-1]


def diffusion_distances(weights, level):
    degrees = weights.sum(axis=1)
    return pairwise(np.linalg.matrix_power(weights / degrees[:, None], level) / np.sqrt(degrees))


def pairwise(rows):
    return np.array([np.linalg.norm(rows - row, axis=1) for row in rows])


def nearest(distance, voters, count):
    return sorted(voters, key=lambda voter: distance[voter])[:count]


def winner(actions):
    """The most common; of equals, the one that is met first."""
    return Counter(actions).most_common(1)[0][0]


def voters_through_binders(distance, coordinates, voters, k, binders, component=None):
    chosen = []
    for binder in nearest(distance, voters, binders):
        apart = np.linalg.norm(coordinates - coordinates[binder], axis=1)
        apart[binder] = -1
        within = [v for v in voters if component is None or component[v] == component[binder]]
        chosen += nearest(apart, within, k)
    return chosen
