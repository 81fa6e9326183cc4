"""Finding the code that builds a field, which may be an extension's."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Protocol, cast

from dpipe.cluster.run import Run
from dpipe.rounds.kinds import FieldKind
from dpipe.rounds.new_edges import NewEdges
from dpipe.rounds.round import Round
from dpipe.space.points import Floats
from dpipe.version.record import Fit


class FieldBuilder(Protocol):
    def read_fields(
        self, run: Run, fit: Fit, rounds: Sequence[Round], edge_batches: Mapping[int, NewEdges]
    ) -> dict[Round, dict[int, Floats]]:
        """Each round's field at each fold's questions, with that fold's actions hidden."""

    def write_field(self, run: Run, fit: Fit, round: Round, folder: str) -> tuple[str, ...]:
        """Store the field with every action visible, and give the keys of its arrays."""


def builder_of(round: Round) -> FieldBuilder:
    assert isinstance(round.definition, FieldKind)
    return cast(FieldBuilder, importlib.import_module(round.definition.builder))
