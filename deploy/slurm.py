"""Run a dpipe command on Slurm: python deploy/slurm.py --jobs 4 --interface ib0 fit STORE FILE --action COL.

The driver and the Dask scheduler run here. The workers are Slurm jobs, which end with the command. Further
settings, such as an account, come from Dask's `jobqueue.slurm` configuration.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security

LOOPBACK = "127.0.0.1"
# Dask's default makes every NumPy temporary fault its pages in afresh.
PROLOGUE = ["export MALLOC_TRIM_THRESHOLD_=67108864 MALLOC_MMAP_THRESHOLD_=33554432"]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--cores", type=int, default=1, help="of each job, with a worker on each")
    parser.add_argument("--memory", default="4GB", help="of each job")
    parser.add_argument("--walltime", default="02:00:00")
    parser.add_argument("--queue", help="the partition")
    parser.add_argument(
        "--interface", help="the cluster's private network; default: Dask's setting, or else loopback"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="fit, refit, evaluate or decide, and so on")
    arguments, security = parser.parse_args(), Security()
    # dask-jobqueue would apply this setting anyway, and a worker refuses it beside --host.
    interface = arguments.interface or dask.config.get("jobqueue.slurm.interface", None)
    quiet = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    with SLURMCluster(
        cores=arguments.cores,
        processes=arguments.cores,
        memory=arguments.memory,
        walltime=arguments.walltime,
        queue=arguments.queue,
        interface=interface,
        security=security if security.require_encryption else None,
        scheduler_options=quiet if interface else quiet | {"host": LOOPBACK},
        worker_extra_args=["--dashboard-address", f"{LOOPBACK}:0"] + ["--host", LOOPBACK] * (not interface),
        job_script_prologue=PROLOGUE,
    ) as cluster:
        # Unlike scale(), this replaces a job that has reached its walltime.
        cluster.adapt(minimum_jobs=arguments.jobs, maximum_jobs=arguments.jobs)
        joined = [
            "--scheduler",
            cluster.scheduler_address,
            "--workers",
            str(arguments.jobs * arguments.cores),
        ]
        return subprocess.call([Path(sys.executable).with_name("dpipe"), *arguments.command, *joined])


if __name__ == "__main__":
    sys.exit(main())
