"""Entry points `flows.dpipe_multiscale_flows.NAME`, which deployments on users' Prefect servers hold."""

from dpipe_app.flows import groups, policy, split, wavelets

__all__ = ["groups", "policy", "split", "wavelets"]
