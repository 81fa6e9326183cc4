"""A team's folder: a store for each agent, their regions, and a roster that is written last."""

from dataclasses import dataclass

from dpipe.space.distance import Distance
from dpipe.space.schema import Schema
from dpipe_storage.store import ROSTER, Store, StoreError

# Whoever creates the claim may write the folder. Only the roster makes it a team.
CLAIM = "split.json"
REGIONS = "regions"
# The kind of attachment that marks a version as an agent's.
ORIGIN = "origin"
NO_SCORE = (
    "This is an agent's share of a larger base, from all of which its distance and rounds were learned, so "
    "it has no held-out score. Score it on a separate table with `dpipe evaluate`."
)


@dataclass(frozen=True)
class Origin:
    version: int  # of the whole base
    agents: int
    overlap: float


@dataclass(frozen=True)
class Roster:
    origin: Origin
    # How a situation is read and placed, to be bid for.
    schema: Schema
    distance: Distance
    regions: str  # the folder of their centres and handicaps
    # How far beyond its region each agent holds experiences. Format 1 does not say.
    reaches: tuple[float, ...] = ()


def agent_key(agent: int) -> str:
    """Agents are numbered from 1."""
    return f"agent-{agent}"


def agent_store(folder: Store, agent: int) -> Store:
    return Store.at(f"{folder.root}/{agent_key(agent)}")


def read_roster(folder: Store) -> Roster:
    if folder.has(ROSTER):
        return folder.read(ROSTER, Roster)
    if folder.has(CLAIM):
        raise StoreError(
            f"{folder.root} is not a team: its split has not finished. If that was interrupted, delete the "
            "folder and run `dpipe split` again."
        )
    raise StoreError(
        f"{folder.root} is not a team: it has no {ROSTER}. Check the path, or make one with "
        "`dpipe split STORE --agents N --output FOLDER`."
    )
