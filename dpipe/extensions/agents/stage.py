"""The stages of a split: find the regions, copy the rows, fit each agent, and write the roster last."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from dpipe.cluster.connection import Cluster
from dpipe.cluster.plan import Shape, make_plan
from dpipe.cluster.run import Run, require_shared
from dpipe.errors import InputError
from dpipe.extensions.agents.embeddings import for_team
from dpipe.extensions.agents.fit import Inheritance, fit_agent
from dpipe.extensions.agents.options import LEAST_ROWS, SplitOptions
from dpipe.extensions.agents.shares import SCRATCH, AgentShare, Parent, distribute_rows, find_regions
from dpipe.extensions.results import SplitResult
from dpipe.query.roster import CLAIM, REGIONS, Origin, Roster, agent_key, agent_store
from dpipe.query.serving.opening import open_served
from dpipe.stages.refitting.gate import count_to_forget
from dpipe.stages.staging import Stages
from dpipe.version.record import Version, read_version
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.log import read_state
from dpipe_storage.store import ROSTER, Store, fresh_name


def check_split(location: str, output: str, options: SplitOptions) -> None:
    """Refuse a split that cannot work, before anything is started or written."""
    store = Store.open(location)
    team = Store.at(output)
    number, version = read_version(store, state := read_state(store))
    if version.schema.episodes is not None:
        raise InputError(
            f"Version {number} holds transitions, whose values depend on every region. Give each agent a "
            "copy of the whole store."
        )
    if state.contents.count < LEAST_ROWS * options.agents:
        raise InputError(
            f"{location} has {state.contents.count:,} experiences, and each agent needs {LEAST_ROWS}. "
            "Lower --agents, or add experiences."
        )
    if f"{team.root}/".startswith(f"{store.root}/"):
        raise InputError(f"--output {output} is within the store. Name a new folder outside it.")
    if not team.is_vacant() or team.files.names(""):
        raise _output_in_use(team)


def split_base(stages: Stages, options: SplitOptions, cluster: Cluster, output: str) -> SplitResult:
    """Split the served version among agents, and return what `dpipe split --json` prints."""
    check_split(stages.location, output, options)
    agents = options.agents
    overlap = options.overlap
    inheritance = _inheritance(Store.open(stages.location), Store.at(output), agents, overlap)
    parent = inheritance.parent
    origin = inheritance.origin
    team = inheritance.team
    settings = parent.version.settings
    # Only the agents' graphs are solved, so the plan is sized for one agent's rows.
    shape = Shape.of(parent.schema, int(parent.state.contents.count * (1 + overlap) / agents))
    run = Run(
        cluster.client(),
        parent.store,
        settings.seed,
        make_plan(shape, settings, *cluster.size),
        stages.progress,
    )

    with _claimed(team, origin):
        stores = [Store.create(agent_store(team, agent).root) for agent in range(1, agents + 1)]
        for store in (parent.store, stores[0]):
            require_shared(run.client, store)
        regions, reaches = stages.run("regions", partial(find_regions, run, parent, origin))
        shares = stages.run("shares", partial(distribute_rows, run, parent, regions, reaches, team))
        versions = [
            stages.run(f"agent {agent}", partial(_fit, inheritance, agent, share, cluster))
            for agent, share in enumerate(shares, 1)
        ]
        team.remove(SCRATCH)
        summary = fresh_name(f"{REGIONS}/summary")
        write_array(team, f"{summary}/centres", regions.centres, ["agent", "sketch"])
        write_array(team, f"{summary}/handicaps", regions.handicaps, ["agent"])
        schema = for_team(parent, team, summary)
        team.files.make_durable(REGIONS)
        distance = parent.version.geometry.learned.distance
        team.write(ROSTER, Roster(origin, schema, distance, summary, tuple(reaches.tolist())))

    served = parent.version.evaluated.choice.rounds[-1]
    for agent, version in enumerate(versions, 1):
        if (own := version.evaluated.choice.rounds[-1]) != served:
            stages.progress.note(f"Agent {agent} has no usable map for {served}, and decides by {own}.")
    return {
        "team": team.root,
        "version": parent.number,
        "overlap": origin.overlap,
        "experiences": parent.state.contents.count,
        "bytes": _size(parent.store, parent.state.contents, parent.version),
        "summary_bytes": team.size(ROSTER) + team.size(REGIONS),
        "agents": [
            {
                "agent": agent,
                "store": store.root,
                "experiences": version.nodes.experiences,
                "bytes": team.size(agent_key(agent)),
                "round": str(version.evaluated.choice.rounds[-1]),
            }
            for agent, (store, version) in enumerate(zip(stores, versions, strict=True), 1)
        ],
    }


def _inheritance(store: Store, team: Store, agents: int, overlap: float) -> Inheritance:
    state = read_state(store)
    served = open_served(store, None, keep=False, state=state)
    node_index = served.node_index
    start = served.fitted.numbered
    late = read_retired(store, state.contents.retirements).standing(start, state.contents.numbered)
    if len(late) > len((node_index.overlay and node_index.overlay.late) or ()):
        raise InputError(
            f"Version {served.number} cannot take in all that was added since its fit. "
            f"Run `dpipe refit {store.root}` first."
        )
    if served.version.geometry.learned.beta and count_to_forget(
        store, served.version, state.contents, served.fitted
    ):
        raise InputError(
            f"The guide of version {served.number} has learned from rows that are withdrawn or corrected, "
            f"and the agents would keep it. Run `dpipe refit {store.root}` first."
        )
    parent = Parent(store, state, served.number, served.version, node_index.schema)
    origin = Origin(served.number, agents, overlap)
    prior = served.node_index.situations["weighted"].prior.weights
    return Inheritance(parent, origin, team, served.rule.taken, prior.sum(axis=0))


@contextmanager
def _claimed(team: Store, origin: Origin) -> Iterator[None]:
    """Reserve the output folder against another split, and empty it again if this split fails."""
    if not team.write(CLAIM, origin):
        raise _output_in_use(team)
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for key in (ROSTER, REGIONS, SCRATCH, *map(agent_key, range(1, origin.agents + 1)), CLAIM):
                team.remove(key)
        raise


def _output_in_use(team: Store) -> InputError:
    unfinished = team.has(CLAIM) and not team.has(ROSTER)
    found = "holds a split that has not finished" if unfinished else "is a file, or is not empty"
    return InputError(f"--output {team.root} {found}. Name a new folder, or delete this one.")


def _fit(inheritance: Inheritance, agent: int, share: AgentShare, cluster: Cluster) -> Version:
    try:
        return fit_agent(inheritance, agent_store(inheritance.team, agent), share, cluster)
    except InputError as error:
        raise InputError(f"Agent {agent} cannot be fitted. {error} Fewer --agents may help.") from error


def _size(store: Store, contents: Contents, version: Version) -> int:
    """Return the bytes of the tables and this version. Counting older versions would favour the agents."""
    return sum(map(store.size, contents.folders | version.folders))
