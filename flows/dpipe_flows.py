"""Entry points `flows.dpipe_flows.NAME`, which deployments on users' Prefect servers hold."""

from dpipe_app.flows import add, decide, evaluate, fit, ingest, refit

__all__ = ["add", "decide", "evaluate", "fit", "ingest", "refit"]
