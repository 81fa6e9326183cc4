"""The rounds that `auto` tries, in families. The first of each is its default."""

from collections.abc import Mapping
from dataclasses import replace

from dpipe.rounds.kinds import ROUND_KINDS, VOTE_SIZES, Circumstances, FieldKind, RoundKind, Space
from dpipe.rounds.round import Round
from dpipe.selection.choose import Family

# A field has a column for each value, and each sixteen of them cost a walk over the whole graph.
MOST_FIELD_VALUES = 256
NYSTROM_SIZES = (5, 20)
NYSTROM_BINDERS = 4


def uniform_votes(space: Space) -> list[Round]:
    return [Round(kind=space, k=k) for k in VOTE_SIZES]


def direct_families(base: Circumstances) -> dict[str, Family]:
    """Those that need no diffusion, simplest first."""
    families = {name: _family(kind, base) for name, kind in ROUND_KINDS.items() if not kind.diffuses}
    return {name: family for name, family in families.items() if family.rounds}


def field_families(base: Circumstances) -> list[Family]:
    # A field keeps no voters, and an amount is estimated from them.
    if base.has_amounts or sum(base.values) > MOST_FIELD_VALUES:
        return []
    kinds = [kind for kind in ROUND_KINDS.values() if isinstance(kind, FieldKind)]
    kinds.sort(key=lambda kind: not kind.is_default(base))
    return [family for kind in kinds if (family := _family(kind, base)).rounds]


def map_family(peak: Round, tried: int, trust: float) -> Family:
    """The best map, reached through binders or by Nyström's extension."""
    embedded = [replace(peak, kind="nystrom", k=k, binders=NYSTROM_BINDERS) for k in NYSTROM_SIZES]
    return trusting(Family([peak, *embedded], tried), dict.fromkeys([peak, *embedded], trust))


def trusting(family: Family, trusts: Mapping[Round, float]) -> Family:
    """Each round with the guide's say, if it has one, and then without."""
    rounds = (
        replace(round, trust=trust) for round in family.rounds for trust in (trusts.get(round, 0.0), 0.0)
    )
    return Family(list(dict.fromkeys(rounds)), family.tried)


def _family(kind: RoundKind, base: Circumstances) -> Family:
    return Family([replace(Round(kind=kind.name), **settings) for settings in kind.candidates(base)])
