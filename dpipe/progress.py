"""Who hears how a run is going."""

import logging

from dpipe.space.schema import Schema

logger = logging.getLogger("dpipe")


class Progress:
    """Hears how a run is going. This one stays silent."""

    def advance(self, step: str, done: int, total: int | None) -> None:
        """`done` of a step's `total` units are finished."""

    def note(self, message: str) -> None:
        """Something that the user should read."""

    def found(self, schema: Schema) -> None:
        """The schema is known."""

    def finished(self, stage: str, seconds: float) -> None:
        """A stage is over."""


class Logged(Progress):
    """For calls from Python."""

    def note(self, message: str) -> None:
        logger.warning(message)

    def finished(self, stage: str, seconds: float) -> None:
        logger.info("%s took %.1f s", stage, seconds)
