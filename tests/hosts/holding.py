"""Loaded into a worker: holds a team of N in the middle of its solve, while the worker has /tmp/hold-N."""

import time
from pathlib import Path


def dask_setup(worker):
    # Not at the top, because the worker's supervisor imports this module too.
    from dpipe.spectral.operator import Operator

    multiply = Operator.multiply

    def held(operator, *arguments, **keywords):
        while operator.products == 20 and Path(f"/tmp/hold-{operator.team.size}").exists():
            Path("/tmp/held").touch()
            time.sleep(0.1)
        return multiply(operator, *arguments, **keywords)

    Operator.multiply = held
