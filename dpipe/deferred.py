"""Fields of a dataclass that are worked out when they are first read."""

from collections.abc import Callable
from typing import Any, TypeVar

from dpipe.forks import delays_fork

Value = TypeVar("Value")


class _Deferred:
    """It has no `__set__`, so a value in the instance's own dictionary hides it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else _load(instance, self._name)


@delays_fork
def _load(instance: object, name: str) -> object:
    value = vars(instance)[name] = getattr(loader_of(instance), name)(instance)
    return value


def deferring(*names: str) -> Callable[[type[Value]], type[Value]]:
    """`deferred` may leave these fields out. `asdict`, `==` and `repr` see only their values."""

    def decorate(kind: type[Value]) -> type[Value]:
        for name in names:
            setattr(kind, name, _Deferred(name))
        return kind

    return decorate


def deferred(kind: type[Value], **known: object) -> Value:
    """`_loader` is an object with a method for each field that is left out, which takes the instance."""
    instance = object.__new__(kind)
    # A frozen dataclass's own constructor takes five times as long.
    object.__setattr__(instance, "__dict__", known)
    return instance


def loader_of(instance: object) -> Any:
    return vars(instance).get("_loader")
