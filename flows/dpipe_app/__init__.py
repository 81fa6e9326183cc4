"""The Prefect flows, the jobs that they wrap, and the commands."""

from dpipe_app import environment

environment.prepare()
