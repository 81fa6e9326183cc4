"""Errors that a user can mend. Each message names the cause and the mend."""

from typing import Any


class InputError(ValueError):
    """A file, column, value or option is wrong."""


class FitError(RuntimeError):
    """A fit cannot finish with these settings. The served version is untouched."""


class RejectedError(FitError):
    """Ends a flow whose re-fit the gate has kept from being served."""

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report or {}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
