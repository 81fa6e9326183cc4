"""Refusing a keyword that a public function's `**options` would swallow."""

import difflib
import inspect
from collections.abc import Callable, Iterable
from typing import Any


def check_keywords(function: Callable[..., Any], given: Iterable[str], options: type) -> None:
    """`options` is the TypedDict of the function's further keywords. The error is Python's own kind."""
    for name in given:
        if name not in options.__annotations__:
            named = inspect.signature(function).parameters.values()
            known = [
                *(each.name for each in named if each.kind != each.VAR_KEYWORD),
                *options.__annotations__,
            ]
            near = difflib.get_close_matches(name, known, n=1)
            mend = f"Did you mean {near[0]!r}?" if near else f"It takes {', '.join(known)}."
            raise TypeError(
                f"dpipe.{function.__name__}() got an unexpected keyword argument {name!r}. {mend}"
            )
