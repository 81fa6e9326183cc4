"""Deciding which agents hold each experience, and copying their rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpipe.cluster.plan import Shape
from dpipe.cluster.run import Run
from dpipe.errors import InputError
from dpipe.extensions.agents.partition import balanced_centres, find_reaches, holders
from dpipe.extensions.agents.regions import Regions
from dpipe.ingest.blocks import read_standing
from dpipe.ingest.encode import encode_labels, encode_stored
from dpipe.ingest.rewrite import copy_tables
from dpipe.query.roster import Origin, agent_store
from dpipe.selection.split import assign_folds
from dpipe.space.cells import sketch
from dpipe.space.encoder import Encoder
from dpipe.space.hashing import uniform
from dpipe.space.order import as_cells, sortable
from dpipe.space.points import Floats, Ints
from dpipe.space.schema import Schema
from dpipe.stages.cells.blocks import held_out_keys
from dpipe.stages.cells.stage import MOST_SAMPLE_ROWS, SAMPLE_BYTES
from dpipe.version.record import Version
from dpipe.version.situations import Situations
from dpipe_storage.arrays import create_array, write_array, write_chunk
from dpipe_storage.experiences.contents import Batch
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.mapped import Rows
from dpipe_storage.state import State
from dpipe_storage.store import Store, fresh_name

SCRATCH = "scratch"
SPLITTING_SALT = 7
# The fold of an experience that was added after the fit, which no guide has seen.
LATE = -1


@dataclass(frozen=True)
class Parent:
    """The served version of the store that is being split."""

    store: Store
    state: State
    number: int
    version: Version
    schema: Schema  # with the words and actions that were added after the fit


@dataclass(frozen=True)
class AgentShare:
    """One agent's batches, in its own store."""

    batches: tuple[Batch, ...]
    folds: str  # a scratch array in the team's folder: each row's fold in the parent, or LATE
    numbers: str  # another: each row's number in the parent


def find_regions(run: Run, parent: Parent, origin: Origin) -> tuple[Regions, Floats]:
    """Return the agents' regions, and how far beyond its region each agent reaches."""
    count = parent.state.contents.count
    rows = min(MOST_SAMPLE_ROWS, SAMPLE_BYTES / (4 * Shape.of(parent.schema, count).sketch))
    sample = np.concatenate(
        run.each(
            "sampling",
            partial(_sample, parent, rows / count),
            run.plan.blocks(0, parent.state.contents.numbered),
        )
    )
    sample = sample[sortable(as_cells([sample])).argsort()]
    if (distinct := len(np.unique(sample, axis=0))) < 2 * origin.agents:
        raise InputError(
            f"{distinct:,} distinct situations are too few for {origin.agents} agents. Lower --agents."
        )
    regions = Regions(*balanced_centres(sample, origin.agents, run.seed))
    return regions, find_reaches(regions.bids(sample), origin.overlap)


def distribute_rows(
    run: Run, parent: Parent, regions: Regions, reaches: Floats, team: Store
) -> list[AgentShare]:
    """Copy each experience to the store of every agent that holds it."""
    total = parent.state.contents.numbered
    step = run.plan.block_rows
    # The name is new, because S3's arrays are cached by name and an earlier split may have used this one.
    folder = fresh_name(f"{SCRATCH}/dealt")
    for name, dtype in (("holders", np.uint64), ("folds", np.int8)):
        create_array(team, f"{folder}/{name}", [total], dtype, ["experience"], chunk_rows=step)
    task = partial(_assign, parent, regions, reaches, team, folder)
    known = np.sum(run.each("assigning rows", task, enumerate(run.plan.blocks(0, total))), axis=0)
    for agent, part in np.argwhere(known == 0).tolist():
        raise InputError(
            f"Agent {agent + 1} would hold no experience in which {parent.schema.parts[part].name!r} is "
            "known. Lower --agents, or raise --overlap."
        )
    return run.each("copying rows", partial(_copy, parent, team, folder), range(1, len(reaches) + 1))


def _read(parent: Parent, rows: range) -> Iterator[tuple[Ints, Floats, Ints, Ints]]:
    """Yield the current experiences in pieces: their numbers, vectors, folds and actions."""
    version = parent.version
    contents = parent.state.contents
    encoder = Encoder(parent.schema, parent.store)
    edges = Situations(parent.store, parent.schema, version.nodes).index("fold_edges")
    retired = read_retired(parent.store, contents.retirements)
    fitted = parent.state.fitted(parent.number)
    for numbers, table in read_standing(parent.store, contents.batches, rows.start, rows.stop, retired):
        points = version.geometry.learned.distance(
            encode_stored(encoder, contents.batches, numbers, table).points
        )
        labels = encode_labels(encoder, table)
        _, keys = held_out_keys(
            parent.store, version.schema, version.settings.seed, labels, numbers, _keys(parent, numbers)
        )
        folds = np.where(numbers < fitted.numbered, assign_folds(keys, edges), LATE)
        yield numbers, sketch(points, encoder.word_counts), folds, labels.actions


def _keys(parent: Parent, numbers: Ints) -> Ints:
    """Return these ascending experiences' order keys. One added after the fit uses its number instead."""
    keys = numbers.copy()
    fitted = numbers[numbers < parent.state.fitted(parent.number).numbered]
    if len(fitted):
        stored = parent.version.nodes.order.between(parent.store, int(fitted[0]), int(fitted[-1]) + 1)
        keys[: len(fitted)] = stored[fitted - fitted[0]]
    return keys


def _sample(parent: Parent, share: float, rows: range) -> Floats:
    salt = parent.version.settings.seed + SPLITTING_SALT
    drawn = [
        vectors[uniform(_keys(parent, numbers), salt) < share]
        for numbers, vectors, _, _ in _read(parent, rows)
    ]
    return np.concatenate([np.empty((0, Shape.of(parent.schema, 0).sketch), np.float32), *drawn])


def _assign(
    parent: Parent, regions: Regions, reaches: Floats, team: Store, folder: str, job: tuple[int, range]
) -> Ints:
    """Write a bit for each agent that holds a row. Return the counts of known actions, as agent × part."""
    index, rows = job
    bits = np.zeros(len(rows), np.uint64)
    all_folds = np.zeros(len(rows), np.int8)
    known = np.zeros((len(reaches), len(parent.schema.parts)), np.int64)
    for numbers, vectors, folds, actions in _read(parent, rows):
        held = holders(regions.bids(vectors), reaches)
        bits[numbers - rows.start] = held @ (np.uint64(1) << np.arange(len(reaches), dtype=np.uint64))
        all_folds[numbers - rows.start] = folds
        known += held.T.astype(np.int64) @ (actions >= 0)
    write_chunk(team, f"{folder}/holders", index, bits)
    write_chunk(team, f"{folder}/folds", index, all_folds)
    return known


def _copy(parent: Parent, team: Store, folder: str, agent: int) -> AgentShare:
    bits, all_folds = (Rows.of_array(team, f"{folder}/{name}") for name in ("holders", "folds"))
    bit = np.uint64(1 << agent - 1)
    starts = enumerate(bits.offsets[:-1])
    numbers = np.concatenate([start + np.flatnonzero(bits.chunk(index) & bit) for index, start in starts])
    copies = list[Batch]()
    # For each table, the first of its editions that this agent has rows of.
    firsts: dict[str, str] = {}
    for table, copy in copy_tables(
        parent.store, parent.state.contents.batches, numbers, agent_store(team, agent)
    ):
        first = table.edition_of or table.folder
        copies.append(replace(copy, edition_of=firsts.get(first)))
        firsts.setdefault(first, copy.folder)
    key = fresh_name(f"{SCRATCH}/share")
    write_array(team, f"{key}/folds", all_folds.take(numbers), ["experience"])
    write_array(team, f"{key}/numbers", numbers, ["experience"])
    return AgentShare(tuple(copies), f"{key}/folds", f"{key}/numbers")
