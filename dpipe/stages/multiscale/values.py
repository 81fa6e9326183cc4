"""The policy's stages: link the transitions, iterate on the shards' sums, and write the values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from itertools import pairwise
from typing import Any

import numpy as np

from dpipe.errors import InputError
from dpipe.multiscale.values.lspi import FOLDS, Samples, Sums, iterate, solve_halves, sums_of, support
from dpipe.multiscale.values.options import PolicyOptions
from dpipe.query.coordinates import spectrum_at
from dpipe.query.info import as_json
from dpipe.query.policy import POLICY, Summary, ValueFunction
from dpipe.query.situations import Situations
from dpipe.query.version import Version, read_version
from dpipe.space.hashing import mix
from dpipe.space.points import NO_NODE, Floats
from dpipe.stages.cluster import Cluster
from dpipe.stages.multiscale.values_bases import Basis, count_eigenvectors, eigenvectors
from dpipe.stages.multiscale.values_direct import check_direct, evaluate_directly
from dpipe.stages.multiscale.values_transitions import Transitions, link_transitions, read_moves
from dpipe.stages.multiscale.values_wavelets import Wavelets, cells_for, coarsest_functions
from dpipe.stages.multiscale.wavelets import PRECISION, grow_tree
from dpipe.stages.multiscale.wavelets_stored import KIND as WAVELETS
from dpipe.stages.multiscale.wavelets_stored import StoredTree
from dpipe.stages.pipeline import Stages
from dpipe.stages.plan import LARGEST_SHARD
from dpipe.stages.run import Plan, Run, require_shared, stream
from storage.arrays import write_array
from storage.attachments import attach, attached
from storage.layout import Eigenpairs, Shards
from storage.log import State, read_state
from storage.store import Store, fresh_name

# Actions times functions. The driver holds a square of this side for each fold.
MOST_UNKNOWNS = 2048
TILE_ELEMENTS = 1 << 21
FOLD_SALT = 11


@dataclass(frozen=True)
class Subject:
    """The served version, and the map whose walk takes values to new situations."""

    store: Store
    state: State
    number: int
    version: Version
    spectrum: Eigenpairs
    size: int  # of the basis


def check_policy(location: str, options: PolicyOptions) -> Subject:
    """Find what mistakes the version's record shows, before anything is started."""
    store = Store.open(location)
    state = read_state(store)
    number, version = read_version(store, state)
    if version.schema.episodes is None:
        raise InputError(
            f"Version {number} of {store.root} holds no transitions. Name the columns episode, step, reward "
            "and ending in a schema file, and run `dpipe fit` with --schema."
        )
    maps = version.maps
    spectrum = maps.spectra[0] if options.epsilon is None else spectrum_at(maps, options.epsilon)
    most = count_eigenvectors(spectrum)
    if (size := options.size or most) > most and options.basis == "eigenvectors":
        raise InputError(
            f"--size is {size}, and this version has {most} eigenvectors, the constant among them. "
            "Give fewer, or fit with more --components."
        )
    if options.direct:
        check_direct(version.nodes)
    return Subject(store, state, number, version, spectrum, size)


def find_policy(stages: Stages, options: PolicyOptions, cluster: Cluster) -> dict[str, Any]:
    """Attach a policy to the served version. The result is what `dpipe policy --json` prints."""
    subject = check_policy(stages.location, options)
    run, transitions = linked(stages, subject, cluster)
    if len(transitions.actions) < 2:
        raise InputError("Every transition takes the same action. A policy needs samples of two or more.")
    if (actions := len(transitions.actions)) * subject.size > MOST_UNKNOWNS:
        raise InputError(
            f"{actions} actions with {subject.size} functions each make over {MOST_UNKNOWNS:,} unknowns. "
            f"Give --size {MOST_UNKNOWNS // actions} or less."
        )
    basis: Basis = (
        _wavelets(stages, run, subject)
        if options.basis == "wavelets"
        else eigenvectors(run, subject.version.nodes, subject.spectrum, subject.size)
    )
    inputs = (metadata.version("dpipe"), transitions, basis, options)
    build = partial(_solve, run, subject, transitions, basis, options)
    found = stages.run(
        POLICY, lambda: attach(run.store, subject.number, POLICY, inputs, ValueFunction, build)
    )
    if found.summary.outcome == "stopped":
        run.progress.note(
            f"The policy was still changing after {options.iterations} iterations. Try it before you trust "
            "it, or give more --iterations, more transitions or another --size."
        )
    return {"version": subject.number, **as_json(found.summary)}


def linked(stages: Stages, subject: Subject, cluster: Cluster) -> tuple[Run, Transitions]:
    store, version, contents = subject.store, subject.version, subject.state.fitted(subject.number)
    plan = Plan(*cluster.size, LARGEST_SHARD)
    run = Run(cluster.client(), store, version.settings, plan, stages.progress)
    require_shared(run.client, store)
    if contents != subject.state.contents:
        run.progress.note(
            f"Experiences have come or gone since version {subject.number} was fitted, and the values are of "
            "those that it was fitted on. Run `dpipe refit` first to take the changes in."
        )
    situations, inputs = Situations(store, version.schema, version.nodes), (version.schema, version.nodes)
    transitions = stages.keyed(
        "transitions", inputs, Transitions, link_transitions, run, situations, contents
    )
    if transitions.count == transitions.endings and (transitions.cut_short or not transitions.count):
        raise InputError(
            "No row with an action and a reward is followed by the next step of its episode. "
            "Check the schema's episode and step: steps count up by 1."
        )
    return run, transitions


def _wavelets(stages: Stages, run: Run, subject: Subject) -> Wavelets:
    version, epsilon = subject.version, subject.spectrum.epsilon
    tree = attached(run.store, subject.state, subject.number, WAVELETS, StoredTree)
    if tree is None or tree.epsilon != epsilon:
        recipe = epsilon, PRECISION, cells_for(run, subject.size)
        tree = stages.keyed("tree", (version.maps, recipe), StoredTree, grow_tree, run, version, *recipe)
    return stages.keyed(
        "functions", (tree, subject.size), Wavelets, coarsest_functions, run, tree, subject.size
    )


def _solve(
    run: Run, subject: Subject, transitions: Transitions, basis: Basis, options: PolicyOptions, folder: str
) -> ValueFunction:
    passes = 0

    def gather(weights: Floats | None, fold: int | None = None) -> Sums:
        nonlocal passes
        run.progress.advance("gathering sums", passes := passes + 1, None)
        task = partial(_shard_sums, run.store, actions, basis, weights, fold)
        return sum(stream(run.client, task, transitions.shards), Sums.zero(actions, basis.size))

    actions, offsets = len(transitions.actions), subject.version.nodes.shards.offsets
    solution = iterate(gather, options.discount, options.iterations)
    halves = solve_halves([gather(solution.weights, fold) for fold in range(FOLDS)], options.discount)
    run.progress.advance("gathering sums", passes, passes)
    write_array(run.store, f"{folder}/weights", solution.weights, ["action", "function"])
    write = partial(_write_values, run.store, basis, solution.weights, halves, folder)
    shards = Shards(tuple(run.each("writing values", write, pairwise(offsets))), offsets)
    summary = Summary(
        basis=options.basis,
        size=basis.size,
        epsilon=subject.spectrum.epsilon,
        discount=options.discount,
        actions=actions,
        transitions=transitions.count,
        endings=transitions.endings,
        cut_short=transitions.cut_short,
        incomplete=transitions.incomplete,
        iterations=solution.iterations,
        outcome=solution.outcome,
        direct=evaluate_directly(run, transitions, shards, options.discount, folder)
        if options.direct
        else None,
    )
    return ValueFunction(shards, transitions.actions, summary)


def _tiles(count: int, basis: Basis) -> Iterator[slice]:
    rows = TILE_ELEMENTS // basis.size
    return (slice(start, start + rows) for start in range(0, count, rows))


def _shard_sums(
    store: Store, actions: int, basis: Basis, weights: Floats | None, fold: int | None, shard: str
) -> Sums:
    moves = read_moves(store, shard)
    folds, sums = mix(moves.experiences, FOLD_SALT) % FOLDS, Sums.zero(actions, basis.size)
    wanted = np.arange(len(folds)) if fold is None else np.flatnonzero(folds == fold)
    for tile in _tiles(len(wanted), basis):
        rows = wanted[tile]
        nodes, successors = moves.nodes[rows], moves.successors[rows]
        here, there = np.split(
            basis.at(store, np.append(nodes, np.where(successors < 0, nodes, successors))), 2
        )
        there[successors == NO_NODE] = 0
        sums += sums_of(Samples(here, moves.actions[rows], moves.rewards[rows], there), actions, weights)
    return sums


def _write_values(
    store: Store, basis: Basis, weights: Floats, halves: Floats, folder: str, span: tuple[int, int]
) -> str:
    nodes, folder = np.arange(*span), fresh_name(f"{folder}/shard")
    values, sources, shares = np.empty((3, len(nodes), len(weights)), np.float32)
    for tile in _tiles(len(nodes), basis):
        functions = basis.at(store, nodes[tile])
        values[tile], sources[tile] = functions @ weights.T, functions @ (weights * basis.gains).T
        shares[tile] = support(functions, halves)
    for name, array in {"values": values, "sources": sources, "support": shares}.items():
        write_array(store, f"{folder}/{name}", array, ["node", "action"])
    return folder
