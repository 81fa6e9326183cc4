"""Errors that a user can mend. Each message names the cause and the mend."""

from numbers import Integral
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dpipe.results import RefitResult


class InputError(ValueError):
    """A file, column, value or option is wrong. The message says how to correct it.

    Examples:
        >>> try:
        ...     dpipe.open("store").decide({"Level": "High"}, deadline=-1)
        ... except dpipe.InputError as error:
        ...     print(error)
        deadline is -1. Give seconds, 0 or more, or None for no limit.
    """


class FitError(RuntimeError):
    """A fit cannot finish with these settings. The served version is untouched.

    Examples:
        >>> try:
        ...     dpipe.fit("store", epsilons=[1e9], workers=1)
        ... except dpipe.FitError:
        ...     print("Still serving version", dpipe.open("store").version)
        Still serving version 1
    """


class RejectedError(FitError):
    """Ends a flow whose re-fit the gate has kept from being served."""

    def __init__(self, message: str, report: "RefitResult | None" = None) -> None:
        super().__init__(message)
        self.report = report


def require_count(count: object, most: int) -> None:
    if not (isinstance(count, Integral) and 1 <= int(count) <= most):
        raise InputError(f"The count is {count!r}. Give a whole number from 1 to {most:,}.")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
