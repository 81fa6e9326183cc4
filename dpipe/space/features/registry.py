"""Every kind of feature."""

from dpipe.space.features.date import DateKind
from dpipe.space.features.feature import Feature
from dpipe.space.features.kind import FeatureKind
from dpipe.space.features.number import FlagKind, NumberKind
from dpipe.space.features.text import TextKind
from dpipe.space.features.vector import VectorKind
from dpipe.space.features.words import CodeKind, OrderedKind, WordKind

FEATURE_KINDS: dict[str, FeatureKind] = {
    kind.name: kind
    for kind in (
        NumberKind(),
        FlagKind(),
        DateKind(),
        WordKind(),
        CodeKind(),
        OrderedKind(),
        TextKind(),
        VectorKind(),
    )
}


def kind_of(feature: Feature) -> FeatureKind:
    return FEATURE_KINDS[feature.kind]


def describe_feature(feature: Feature) -> str:
    return kind_of(feature).describe(feature)


def declarable_kinds() -> list[str]:
    return [name for name, kind in FEATURE_KINDS.items() if kind.can_be_declared]


def require_known(kind: str, aspect: str = "") -> None:
    """While a record is read, this error makes it one of a later release."""
    if kind not in FEATURE_KINDS or (aspect and aspect not in FEATURE_KINDS[kind].aspects):
        raise ValueError(f"{kind!r} {aspect}".strip() + " is no kind of feature")
