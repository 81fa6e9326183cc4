"""Control from random samples, in three bases of one size: python -m benchmarks.values FOLDER."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import dpipe
from benchmarks.values_tasks import TASKS, Act, Task
from dpipe.cluster.connection import IN_PROCESS
from dpipe.extensions.values.lspi import Samples, iterate, sums_of
from dpipe.extensions.values.options import BASES, PolicyOptions
from dpipe.extensions.values.stage import check_policy, find_policy, linked
from dpipe.extensions.values.transitions import read_moves
from dpipe.ingest.sources.gather import gather
from dpipe.progress import Progress
from dpipe.settings import Columns, Settings
from dpipe.stages import pipeline
from dpipe.stages.staging import Stages, run_directly
from dpipe.version.situations import Situations

SCHEMA = "".join(f'{key} = "{key}"\n' for key in ("action", "episode", "step", "reward", "ending"))
SEEDS = [0, 1, 2, 3, 4]
# From states scaled to [0, 1], to state × function.
Functions = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Choice:
    """Made on the seeds from 100 to 103."""

    discount: float
    side: int  # of the radial grid; with the constant, every basis has side² + 1 functions
    # A radial function's width in spacings, then the share of each feature's range that the grid spans.
    shape: tuple[float, float, float]


CHOICES = {"MountainCar": Choice(0.99, 4, (0.7, 1, 1)), "Pendulum": Choice(0.95, 3, (1, 0.5, 0.2))}


def radial(side: int, shape: Sequence[float], states: np.ndarray) -> np.ndarray:
    width, *spans = shape
    states = 0.5 + (states - 0.5) / spans
    centres = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), axis=-1).reshape(-1, 2)
    squared = np.square(states[:, None] - centres).sum(axis=2) * ((side - 1) / width) ** 2
    return np.column_stack([np.ones(len(states)), np.exp(-squared / 2)])


def polynomial(size: int, states: np.ndarray) -> np.ndarray:
    """Products of Legendre polynomials, lowest total degree first, and the most mixed first within one."""
    degrees = sorted(np.ndindex(size, size), key=lambda pair: (sum(pair), max(pair)))[:size]
    first, second = (np.polynomial.legendre.legvander(2 * column - 1, size) for column in states.T)
    return np.column_stack([first[:, i] * second[:, j] for i, j in degrees])


def own_policy(stages: Stages, task: Task, options: PolicyOptions) -> tuple[Act, str]:
    outcome, base = find_policy(stages, options, IN_PROCESS)["outcome"], dpipe.open(stages.location)

    def act(states: np.ndarray) -> np.ndarray:
        return base.decide_many(pd.DataFrame(states, columns=task.features))["action"].to_numpy()

    return act, outcome


def peer_policy(stages: Stages, task: Task, options: PolicyOptions, functions: Functions) -> tuple[Act, str]:
    """The same iteration on the store's own transitions. These functions need no extension."""
    subject = check_policy(stages.location, options)
    transitions = linked(
        stages, subject.start(IN_PROCESS, Progress()), subject.version, subject.state.contents
    )
    situations = Situations(subject.store, subject.version.schema, subject.version.nodes)
    encoder, shards = situations.encoder, [read_moves(subject.store, key) for key in transitions.shards]
    assert tuple(feature.name for feature in encoder.scaled) == task.features

    def at(nodes: np.ndarray) -> np.ndarray:
        return functions(situations.take(nodes.clip(min=0)).numbers.astype(float)) * (nodes >= 0)[:, None]

    pieces = [(at(m.nodes), m.actions, m.rewards, at(m.successors)) for m in shards]
    samples = Samples(*map(np.concatenate, zip(*pieces, strict=True)))
    from dpipe.space.parts.kinds import typed_values

    actions = np.take(typed_values(encoder.schema.parts[0]), np.ravel(transitions.actions))
    found = iterate(partial(sums_of, samples, len(actions)), options.discount, options.iterations)

    def act(states: np.ndarray) -> np.ndarray:
        scaled = encoder.scale(states.astype(float))[0].astype(float)
        return actions[(functions(scaled) @ found.weights.T).argmax(axis=1)]

    return act, found.outcome


def policies(name: str, seed: int, arguments: argparse.Namespace) -> Iterator[tuple[str, Act, str]]:
    task, choice, folder = TASKS[name], CHOICES[name], arguments.folder
    stages = Stages(str(folder / f"{name}-{seed}"), run_directly, Progress())
    if not Path(stages.location).exists():
        columns = Columns(schema_file=str(folder / "schema.toml"))
        pipeline.fit(stages.location, gather(task.sample(seed)), columns, Settings(), IN_PROCESS, Progress())
    side = arguments.side or choice.side
    options = partial(PolicyOptions, discount=choice.discount, size=(size := side**2 + 1))
    peers = {f"radial {tuple(s)}": partial(radial, side, s) for s in arguments.radial or [choice.shape]}
    for basis in arguments.bases:
        yield f"{size} {basis}", *own_policy(stages, task, options(basis=basis))
    yield "eigenvectors, default size", *own_policy(stages, task, options(size=None))
    for basis, functions in (peers | {"polynomial": partial(polynomial, size)}).items():
        yield f"{size} {basis}", *peer_policy(stages, task, options(), functions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the stores, which a later run uses again")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--episodes", type=int, default=20, help="played for each seed")
    parser.add_argument("--bases", nargs="*", default=BASES, help="dpipe's own")
    parser.add_argument("--side", type=int, help="of the radial grid, up to 5, which sets every basis's size")
    parser.add_argument("--radial", nargs=3, type=float, action="append", help="a width and two spans to try")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    (arguments.folder / "schema.toml").write_text(SCHEMA)
    print("| Task | Basis | Score | By seed | Mean steps | Seeds converged |\n|---|---|---|---|---|---|")
    for name in arguments.tasks:
        results = defaultdict(list)
        for seed in arguments.seeds:
            for basis, act, outcome in policies(name, seed, arguments):
                scores, steps = TASKS[name].play(act, seed, arguments.episodes)
                results[basis].append((100 * scores.mean(), steps.mean(), outcome == "converged"))
        for basis, rows in results.items():
            scores, steps, converged = np.transpose(rows)
            by_seed = ", ".join(f"{score:.0f}" for score in scores)
            cells = f"{scores.mean():.1f}% | {by_seed} | {steps.mean():,.0f} | {converged.sum():.0f}"
            print(f"| {name} | {basis} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
