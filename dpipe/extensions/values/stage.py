"""The policy's stages: link the transitions, iterate on the shards' sums, and write the values."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

import msgspec

from dpipe.cluster.connection import Cluster
from dpipe.cluster.run import Run, stream
from dpipe.errors import FitError, InputError
from dpipe.extensions.results import PolicyResult
from dpipe.extensions.subject import Subject, served_subject
from dpipe.extensions.values.bases import ValueBasis, count_eigenvectors, eigenvectors
from dpipe.extensions.values.direct_check import check_direct, evaluate_directly
from dpipe.extensions.values.function import Summary, ValueFunction
from dpipe.extensions.values.lspi import FOLDS, TransitionSums, iterate, solve_halves
from dpipe.extensions.values.options import PolicyOptions
from dpipe.extensions.values.served import read_summary
from dpipe.extensions.values.shards import shard_sums, write_values
from dpipe.extensions.values.transitions import Transitions, link_transitions
from dpipe.extensions.wavelets.basis import coarse_tree, coarsest_functions
from dpipe.extensions.wavelets.stored import KIND as WAVELETS
from dpipe.extensions.wavelets.stored import StoredTree
from dpipe.query.info import as_json
from dpipe.query.serving.policy import POLICY
from dpipe.space.points import Floats
from dpipe.stages.staging import Stages
from dpipe.version.record import Fit
from dpipe.version.situations import Situations
from dpipe_storage.arrays import write_array
from dpipe_storage.attachments import attached
from dpipe_storage.backends.files import DamagedError
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.layout import Eigenpairs, Shards
from dpipe_storage.outputs import find_or_build
from dpipe_storage.state import State

# This limits actions × functions, because the driver holds a square matrix of that size for each fold.
MOST_UNKNOWNS = 2048
LEAST_CELLS = 512
CELLS_PER_FUNCTION = 32
TRANSITIONS_REVISION = 1


def check_policy(location: str, options: PolicyOptions) -> Subject:
    """Refuse options that do not suit the served version, before anything is started."""
    subject = served_subject(location, options.epsilon)
    if subject.version.schema.episodes is None:
        raise InputError(
            f"Version {subject.number} of {subject.store.root} holds no transitions. Name the columns "
            "episode, step, reward and ending in a schema file, and run `dpipe fit` with --schema."
        )
    most = count_eigenvectors(subject.spectrum)
    if options.basis == "eigenvectors" and (options.size or 0) > most:
        raise InputError(
            f"--size is {options.size}, and this version has {most} eigenvectors, counting the constant one. "
            "Give a smaller --size, or fit with more --components."
        )
    if options.direct:
        check_direct(subject.version.nodes)
    return subject


def find_policy(stages: Stages, options: PolicyOptions, cluster: Cluster) -> PolicyResult:
    """Attach a policy to the served version, and return what `dpipe policy --json` prints."""
    subject = check_policy(stages.location, options)
    run = subject.start(cluster, stages.progress)
    version = subject.version
    spectrum = subject.spectrum
    transitions = linked(stages, run, version, subject.state.fitted(subject.number))
    tree = attached(run.store, subject.state, subject.number, WAVELETS, StoredTree)
    basis = stages.run("basis", partial(_basis, run, version, spectrum, transitions, options, tree))
    build = partial(_solve, run, version, spectrum, transitions, basis, options)
    found = subject.attach(stages, POLICY, (transitions, basis, options), ValueFunction, build)
    return msgspec.convert({"version": subject.number, **as_json(found.summary)}, PolicyResult)


def renew_policy(stages: Stages, run: Run, fit: Fit, state: State) -> str | None:
    """Find a policy for an unpublished version with the served policy's options, and return its folder."""
    earlier = None
    if state.served and fit.schema.episodes is not None:
        with suppress(DamagedError):
            earlier = read_summary(run.store, state, state.served)
    if earlier is None:
        run.progress.note(
            f"Version {state.served} has a policy, which is not carried over. The new version decides by "
            "precedent until you run `dpipe policy` again."
        )
        return None
    same = [pairs for pairs in fit.maps.spectra if pairs.epsilon == earlier.epsilon]
    spectrum = same[0] if same else fit.maps.spectra[0]
    most = count_eigenvectors(spectrum) if earlier.basis == "eigenvectors" else fit.nodes.count
    options = PolicyOptions(
        discount=earlier.discount,
        basis=earlier.basis,
        size=min(earlier.size, most),
        iterations=max(earlier.iterations, PolicyOptions.iterations),
    )
    transitions = linked(stages, run, fit, state.contents)
    basis = stages.run("basis", partial(_basis, run, fit, spectrum, transitions, options, None))
    # A re-fit runs unattended, so the basis may shrink if the values diverge.
    options = replace(options, size=None)
    build = partial(_solve, run, fit, spectrum, transitions, basis, options)
    return stages.run(
        POLICY, lambda: find_or_build(run.store, POLICY, (transitions, basis, options), build).folder
    )


def linked(stages: Stages, run: Run, fit: Fit, contents: Contents) -> Transitions:
    """Return the version's transitions, or refuse them if no policy can be learned from them."""
    situations = Situations(run.store, fit.schema, fit.nodes)
    inputs = (TRANSITIONS_REVISION, fit.schema, fit.nodes)
    transitions = stages.keyed(
        "transitions", inputs, Transitions, link_transitions, run, situations, contents
    )
    if transitions.count == transitions.endings and (transitions.cut_short or not transitions.count):
        raise InputError(
            "No row with an action and a reward is followed by the next step of its episode. "
            "Check the schema's episode and step columns. Steps must count up by 1."
        )
    if len(transitions.actions) < 2:
        raise InputError("Every transition takes the same action. A policy needs samples of two or more.")
    return transitions


def _basis(
    run: Run,
    fit: Fit,
    spectrum: Eigenpairs,
    transitions: Transitions,
    options: PolicyOptions,
    tree: StoredTree | None,
) -> ValueBasis:
    size = options.size or count_eigenvectors(spectrum)
    if (actions := len(transitions.actions)) * size > MOST_UNKNOWNS:
        raise InputError(
            f"{actions} actions with {size} functions each make over {MOST_UNKNOWNS:,} unknowns. "
            f"Give `dpipe policy` --size {MOST_UNKNOWNS // actions} or less."
        )
    if options.basis == "eigenvectors":
        return eigenvectors(run, fit.nodes, spectrum, size)
    if tree is None or tree.epsilon != spectrum.epsilon:
        # A tree's cost is the cube of its cells.
        tree = coarse_tree(run, fit, spectrum.epsilon, max(LEAST_CELLS, CELLS_PER_FUNCTION * size))
    if size > tree.vertices.count:
        raise InputError(
            f"--size is {size}, and the wavelet tree has {tree.vertices.count:,} functions. Lower --size."
        )
    return coarsest_functions(run, tree, size)


def _solve(
    run: Run,
    fit: Fit,
    spectrum: Eigenpairs,
    transitions: Transitions,
    basis: ValueBasis,
    options: PolicyOptions,
    folder: str,
) -> ValueFunction:
    passes = 0

    def gather(weights: Floats | None, fold: int | None = None) -> TransitionSums:
        nonlocal passes
        run.progress.advance("gathering sums", passes := passes + 1, None)
        task = partial(shard_sums, run.store, actions, basis, weights, fold)
        return sum(stream(run.client, task, transitions.shards), TransitionSums.zero(actions, basis.size))

    actions = len(transitions.actions)
    offsets = fit.nodes.shards.offsets
    solution = iterate(gather, options.discount, options.iterations)
    while solution.outcome == "diverged" and options.size is None and basis.size > 1:
        larger = basis.size
        basis = basis.first(basis.size * 3 // 4)
        run.progress.note(f"The values diverge with {larger} functions, so {basis.size} are tried.")
        solution = iterate(gather, options.discount, options.iterations)
    if solution.outcome == "diverged":
        raise FitError(
            f"The values diverge with {basis.size} functions, so they do not estimate rewards. Give a "
            "smaller --size or --discount, or leave --size out."
        )
    if not solution.weights.any():
        raise InputError(
            "Every transition's reward is 0, so all actions are alike. Add episodes that earn one."
        )
    halves = solve_halves([gather(solution.weights, fold) for fold in range(FOLDS)], options.discount)
    run.progress.advance("gathering sums", passes, passes)
    if solution.outcome == "stopped":
        run.progress.note(
            f"The policy was still changing after {options.iterations} iterations. Test it before you trust "
            "it. More --iterations, more transitions or another --size may let it converge."
        )
    write_array(run.store, f"{folder}/weights", solution.weights, ["action", "function"])
    write = partial(write_values, run.store, basis, solution.weights, halves, folder)
    shards = Shards(tuple(run.each("writing values", write, pairwise(offsets))), offsets)
    direct = evaluate_directly(run, transitions, shards, options.discount, folder) if options.direct else None
    summary = Summary(
        basis=options.basis,
        size=basis.size,
        epsilon=spectrum.epsilon,
        discount=options.discount,
        actions=actions,
        transitions=transitions.count,
        endings=transitions.endings,
        cut_short=transitions.cut_short,
        incomplete=transitions.incomplete,
        iterations=solution.iterations,
        outcome=solution.outcome,
        direct=direct,
    )
    return ValueFunction(shards, transitions.actions, summary)
