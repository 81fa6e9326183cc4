"""The option that the extensions share."""

from typing import Any

from dpipe.options import Positive, option


def epsilon_option() -> Any:
    return option(
        None, Positive(), "The kernel width of the map whose graph is used. The default is the widest."
    )
