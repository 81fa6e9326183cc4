"""Sets of options as the keywords of a public function."""

import difflib
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from dpipe.options import REQUIRED, OneOf, Option, Options

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
OptionSet = TypeVar("OptionSet", bound=Options)


def takes(
    *option_sets: type[Options], without: Collection[str] = ()
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Limit a function's `**options` to these, and list them in its signature and its docstring."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        signature = inspect.signature(function)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        left_out = {*without, *signature.parameters}
        options = [each for kind in option_sets for each in kind.options() if each.keyword not in left_out]
        signature = signature.replace(parameters=[*own, *map(_parameter, options)])

        @wraps(function)
        def checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
            for name in keywords:
                if name not in signature.parameters:
                    raise _unexpected(function.__name__, name, list(signature.parameters))
            signature.bind(*arguments, **keywords)
            return function(*arguments, **keywords)

        checked.__signature__ = signature  # type: ignore[attr-defined]
        checked.__doc__ = _documented(inspect.getdoc(function) or "", options)
        return checked

    return decorate


def given(kind: type[Options], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The values of those keywords that belong to a set of options, by the names of its fields."""
    return {each.attribute: keywords[each.keyword] for each in kind.options() if each.keyword in keywords}


def build(kind: type[OptionSet], keywords: Mapping[str, Any]) -> OptionSet:
    return kind(**given(kind, keywords))


def _parameter(option: Option) -> inspect.Parameter:
    default = inspect.Parameter.empty if option.default is REQUIRED else option.default
    return inspect.Parameter(option.keyword, inspect.Parameter.KEYWORD_ONLY, default=default)


def _unexpected(function: str, name: str, known: list[str]) -> TypeError:
    near = difflib.get_close_matches(name, known, n=1)
    advice = f"Did you mean {near[0]!r}?" if near else f"It takes {', '.join(known)}."
    return TypeError(f"dpipe.{function}() got an unexpected keyword argument {name!r}. {advice}")


def _documented(docstring: str, options: list[Option]) -> str:
    section = "\n".join(["Keyword Args:", *(f"    {each.keyword}: {_help(each)}" for each in options)])
    before, *after = re.split(r"^(?=Returns:|Examples:)", docstring, maxsplit=1, flags=re.MULTILINE)
    return "\n\n".join([before.rstrip(), section, *after])


def _help(option: Option) -> str:
    sentences = [option.help]
    if isinstance(option.values, OneOf):
        sentences.append(f"Give {option.values.expected()}.")
    if option.default not in (None, (), REQUIRED):
        sentences.append(f"The default is `{option.default!r}`.")
    return " ".join(sentences)
