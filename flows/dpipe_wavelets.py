"""The flow that attaches diffusion wavelets to the served version."""

from typing import Any

# Before Prefect, whose reports to its maker this switches off.
from flows.dpipe_flows import hosted

# isort: split
from prefect import flow

from dpipe.settings import ClusterOptions
from dpipe.stages.multiscale.wavelets import PRECISION, request_of
from flows.dpipe_wavelets_job import build


@flow(name="dpipe-wavelets")
def wavelets(
    store: str,
    precision: float = PRECISION,
    epsilon: float | None = None,
    cells: int | None = None,
    cluster: ClusterOptions | None = None,
) -> dict[str, Any]:
    """Build the served version's tree of diffusion wavelets, and attach it."""
    with hosted(1) as host:
        return build(request_of(store, precision, epsilon, cells), cluster or ClusterOptions(), host)
