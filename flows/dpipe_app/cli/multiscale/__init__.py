"""The commands that build on the served version."""

from dpipe_app.cli.multiscale.commands import app

__all__ = ["app"]
