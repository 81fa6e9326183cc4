"""The HTTP service. `create_app` makes it, and `dpipe api` runs it."""

from dpipe.service.app import create_app

__all__ = ["create_app"]
