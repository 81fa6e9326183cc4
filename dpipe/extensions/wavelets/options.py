"""The options of `dpipe wavelets`."""

from dataclasses import dataclass

from dpipe.extensions.options import epsilon_option
from dpipe.options import Number, Options, Whole, option

FINEST_PRECISION = 1e-9
COARSEST_PRECISION = 0.1
MOST_CELLS = 4096


@dataclass(frozen=True, kw_only=True)
class WaveletOptions(Options):
    precision: float = option(
        1e-5,
        Number(FINEST_PRECISION, COARSEST_PRECISION),
        "The largest error of a compressed power of the diffusion operator, in the spectral norm. It can be "
        f"from {FINEST_PRECISION:g} to {COARSEST_PRECISION:g}.",
    )
    epsilon: float | None = epsilon_option()
    cells: int | None = option(
        None,
        Whole(2, MOST_CELLS),
        f"Coarsen the graph to this many cells, from 2 to {MOST_CELLS:,}. By default, only a graph that is "
        "too large is coarsened, to 2,048.",
    )
