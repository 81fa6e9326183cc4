"""The policy's stages: link the transitions, iterate on the shards' sums, and write the values."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from dpipe.errors import InputError
from dpipe.multiscale.options import PolicyOptions
from dpipe.multiscale.values.lspi import FOLDS, Samples, Sums, iterate, solve_halves, sums_of, support
from dpipe.multiscale.wavelets.stored import KIND as WAVELETS
from dpipe.multiscale.wavelets.stored import StoredTree
from dpipe.query.info import as_json
from dpipe.query.situations import Situations
from dpipe.query.values.policy import POLICY, Summary, ValueFunction
from dpipe.space.hashing import mix
from dpipe.space.points import NO_NODE, Floats
from dpipe.stages.cluster import Cluster
from dpipe.stages.multiscale.subject import Subject, served_subject
from dpipe.stages.multiscale.values.bases import Basis, count_eigenvectors, eigenvectors
from dpipe.stages.multiscale.values.direct import check_direct, evaluate_directly
from dpipe.stages.multiscale.values.transitions import Transitions, link_transitions, read_moves
from dpipe.stages.multiscale.wavelets.basis import WaveletBasis, coarse_tree, coarsest_functions
from dpipe.stages.pipeline import Stages
from dpipe.stages.run import Run, stream
from storage.arrays import write_array
from storage.attachments import attached
from storage.layout import Shards
from storage.store import Store, fresh_name

# Actions times functions. The driver holds a square of this side for each fold.
MOST_UNKNOWNS = 2048
TILE_ELEMENTS = 1 << 21
FOLD_SALT = 11
LEAST_CELLS, CELLS_PER_FUNCTION = 512, 32


def check_policy(location: str, options: PolicyOptions) -> Subject:
    """Find what mistakes the version's record shows, before anything is started."""
    subject = served_subject(location, options.epsilon)
    if subject.version.schema.episodes is None:
        raise InputError(
            f"Version {subject.number} of {subject.store.root} holds no transitions. Name the columns "
            "episode, step, reward and ending in a schema file, and run `dpipe fit` with --schema."
        )
    if options.basis == "eigenvectors" and (options.size or 0) > (
        most := count_eigenvectors(subject.spectrum)
    ):
        raise InputError(
            f"--size is {options.size}, and this version has {most} eigenvectors, the constant among them. "
            "Give fewer, or fit with more --components."
        )
    if options.direct:
        check_direct(subject.version.nodes)
    return subject


def find_policy(stages: Stages, options: PolicyOptions, cluster: Cluster) -> dict[str, Any]:
    """Attach a policy to the served version. The result is what `dpipe policy --json` prints."""
    subject = check_policy(stages.location, options)
    run, size = subject.start(cluster, stages.progress), options.size or count_eigenvectors(subject.spectrum)
    transitions = linked(stages, run, subject)
    if len(transitions.actions) < 2:
        raise InputError("Every transition takes the same action. A policy needs samples of two or more.")
    if (actions := len(transitions.actions)) * size > MOST_UNKNOWNS:
        raise InputError(
            f"{actions} actions with {size} functions each make over {MOST_UNKNOWNS:,} unknowns. "
            f"Give --size {MOST_UNKNOWNS // actions} or less."
        )
    basis: Basis = stages.run(
        "basis",
        lambda: (
            _wavelets(run, subject, size)
            if options.basis == "wavelets"
            else eigenvectors(run, subject.version.nodes, subject.spectrum, size)
        ),
    )
    build = partial(_solve, run, subject, transitions, basis, options)
    found = subject.attach(stages, POLICY, (transitions, basis, options), ValueFunction, build)
    if found.summary.outcome == "stopped":
        run.progress.note(
            f"The policy was still changing after {options.iterations} iterations. Try it before you trust "
            "it, or give more --iterations, more transitions or another --size."
        )
    return {"version": subject.number, **as_json(found.summary)}


def linked(stages: Stages, run: Run, subject: Subject) -> Transitions:
    store, version, contents = subject.store, subject.version, subject.state.fitted(subject.number)
    situations, inputs = Situations(store, version.schema, version.nodes), (version.schema, version.nodes)
    transitions = stages.keyed(
        "transitions", inputs, Transitions, link_transitions, run, situations, contents
    )
    if transitions.count == transitions.endings and (transitions.cut_short or not transitions.count):
        raise InputError(
            "No row with an action and a reward is followed by the next step of its episode. "
            "Check the schema's episode and step: steps count up by 1."
        )
    return transitions


def _wavelets(run: Run, subject: Subject, size: int) -> WaveletBasis:
    epsilon = subject.spectrum.epsilon
    tree = attached(run.store, subject.state, subject.number, WAVELETS, StoredTree)
    if tree is None or tree.epsilon != epsilon:
        # A tree's cost is the cube of its cells.
        tree = coarse_tree(run, subject.version, epsilon, max(LEAST_CELLS, CELLS_PER_FUNCTION * size))
    if size > tree.vertices.count:
        raise InputError(
            f"--size is {size}, and the wavelet tree has {tree.vertices.count:,} functions. Give fewer."
        )
    return coarsest_functions(run, tree, size)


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
