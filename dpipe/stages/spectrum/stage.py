"""The spectrum stage: choose the ε, find each one's eigenpairs on a team of workers, and store the maps."""

from collections.abc import Sequence
from functools import partial

from dpipe.cluster.memory import team_size
from dpipe.cluster.run import Run
from dpipe.cluster.teams import run_in_teams
from dpipe.errors import FitError
from dpipe.settings import MapSettings
from dpipe.spectral.scales import LEVELS, extended_levels
from dpipe.spectral.solver import DENSE_NODES
from dpipe.stages.spectrum.eigenpairs import find_eigenpairs, survey_epsilons
from dpipe.stages.spectrum.levels import write_levels
from dpipe.stages.stored_graph import Earlier, GraphProblem, StoredGraph
from dpipe_storage.arrays import create_group
from dpipe_storage.layout import Eigenpairs, Graph, Maps, Nodes, Skipped


class NoMapError(FitError):
    """Either no ε gives a usable map, or the one that is needed does not."""


def find_spectrum(
    run: Run,
    settings: MapSettings,
    nodes: Nodes,
    graph: Graph,
    folder: str,
    *,
    dense_nodes: int = DENSE_NODES,
    earlier: Earlier | None = None,
) -> Maps:
    """Write `{folder}/maps`. A graph of up to `dense_nodes` nodes is solved as a dense matrix."""
    problem = GraphProblem(
        StoredGraph(run.store, nodes, graph), settings, run.plan.worker_memory, dense_nodes, earlier
    )
    maps = f"{folder}/maps"
    surveys = [partial(survey_epsilons, problem)]
    [[survey, *_]] = run_in_teams(
        run, "bandwidths", surveys, team_size(run, nodes, graph, settings.components, 1)
    )
    outcomes: list[Eigenpairs | Skipped] = [Skipped(*flaw) for flaw in survey.flaws.items()]
    if survey.sound:
        create_group(run.store, maps)
        # The smallest ε takes longest, so it goes first.
        jobs = [partial(find_eigenpairs, problem, e, f"{maps}/epsilon={e!r}") for e in survey.sound[::-1]]
        solved = run_in_teams(
            run, "eigenpairs", jobs, team_size(run, nodes, graph, settings.components, len(jobs))
        )
        outcomes += [by_rank[0] for by_rank in solved]
    outcomes.sort(key=lambda outcome: -outcome.epsilon)
    spectra = tuple(outcome for outcome in outcomes if isinstance(outcome, Eigenpairs))
    skipped = tuple(outcome for outcome in outcomes if isinstance(outcome, Skipped))
    if not spectra:
        raise _no_epsilon_left(skipped, survey.grid)
    for skip in skipped:
        run.progress.note(f"Skipped ε = {skip.epsilon:g}, because {skip.reason}.")
    levels = _levels(settings, spectra[0])
    write_levels(run, nodes, spectra, levels, settings.materialize)
    return Maps(maps, spectra, levels, skipped)


def _levels(settings: MapSettings, widest: Eigenpairs) -> tuple[int, ...]:
    if settings.levels is not None:
        return tuple(sorted(set(settings.levels)))
    return extended_levels(widest.eigenvalues) if settings.method == "auto" else LEVELS


def _no_epsilon_left(skipped: Sequence[Skipped], grid: Sequence[float]) -> FitError:
    reasons = " ".join(f"ε = {skip.epsilon:g} was skipped, because {skip.reason}." for skip in skipped)
    return NoMapError(
        f"No ε gives a usable map. {reasons} Give --epsilons between {min(grid):g} and {max(grid):g}, "
        "or --epsilons auto (None in Python)."
    )
