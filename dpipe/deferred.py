"""Fields of a dataclass that are worked out when they are first read."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

Value = TypeVar("Value")


class _Deferred:
    def __init__(self, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: object) -> None:
        instance.__dict__[self._name] = value

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        value = instance.__dict__[self._name]
        if callable(value):
            value = instance.__dict__[self._name] = value()
        return value


def deferring(*names: str) -> Callable[[type[Value]], type[Value]]:
    """These fields may be given by `later`. `asdict`, `==` and `repr` see only their values."""

    def decorate(kind: type[Value]) -> type[Value]:
        for name in names:
            setattr(kind, name, _Deferred(name))
        return kind

    return decorate


def later(compute: Callable[[], Value]) -> Value:
    return cast(Value, compute)
