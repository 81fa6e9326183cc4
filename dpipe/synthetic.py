"""Synthetic experiences for the demo, shaped like the base of Fan and Su (2010), whose data is not public.

A patrol commander answers an incident near a supply route. A few hidden causes (how hostile the district
is, the weather, how worn the force is) drive 34 features. The 8 parts of the action follow hand-written
rules, applied to a slightly misjudged situation, with an occasional slip. Nothing here is real, and a score
on it says nothing about real decisions.
"""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpipe.location import Location
from dpipe.space.points import Floats, Ints, Mask

Columns = dict[str, NDArray[Any]]

ORDERED = {
    "Level": ("Low", "Medium", "High", "XHigh"),
    "Speed": ("None", "Slow", "Medium", "Fast"),
    "CrowdSize": ("None", "Small", "Medium", "Large"),
    "CrowdMood": ("Calm", "Restless", "Angry"),
    "PrecipitationRate": ("None", "Light", "Moderate", "Heavy"),
    "Visibility": ("Poor", "Fair", "Good", "Clear"),
    "Traffic": ("Light", "Moderate", "Heavy"),
}
ACTION = (
    "SquadsRecalled",
    "SquadsAssigned",
    "DisposalRecalled",
    "DisposalAssigned",
    "RecoverTo",
    "AgentsRecovering",
    "Approach",
    "Handling",
)
SQUADS = 6
DISPOSAL_TEAMS = 3
# How often a part is copied from an unrelated incident.
SLIPS = 0.03


@dataclass(frozen=True)
class DemoTables:
    """The first three are paths or URLs."""

    base: str
    held_out: str
    schema: str
    action: tuple[str, ...]
    situation: dict[str, object]  # the first held-out one


def write_demo_tables(
    folder: Path | Location, seed: int = 0, rows: tuple[int, int] = (16_383, 5_899)
) -> DemoTables:
    """Write a base, further experiences to score it on, and a schema file. `rows` are the tables' sizes."""
    random = np.random.default_rng(seed)
    situations = _situations(random, sum(rows))
    columns = _spelled(situations) | _actions(random, situations)
    records = list(zip(*(column.tolist() for column in columns.values()), strict=True))
    orders = "".join(f"{name} = {list(words)}\n" for name, words in ORDERED.items()).replace("'", '"')
    schema = f"# The synthetic demo's ordered words, least first.\n[ordered]\n{orders}"

    def written(name: str, text: str) -> str:
        file = Location.at(folder) / name
        file.write_bytes(text.encode())
        return file.address

    return DemoTables(
        base=written("synthetic-base.csv", _as_csv([tuple(columns), *records[: rows[0]]])),
        held_out=written("synthetic-held-out.csv", _as_csv([tuple(columns), *records[rows[0] :]])),
        schema=written("synthetic-schema.toml", schema),
        action=ACTION,
        situation=dict(zip(situations, records[rows[0]], strict=False)),
    )


def _as_csv(rows: list[tuple[object, ...]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _situations(random: np.random.Generator, count: int) -> Columns:
    """Flags as booleans and ordered words as ranks."""
    hostility, storm, cold, wear, urban = random.random((5, count))

    def chance(probability: float | Floats) -> Mask:
        return random.random(count) < probability

    def blurred(value: Floats, spread: float = 0.12) -> Floats:
        return np.clip(value + spread * random.standard_normal(count), 0, 0.999)

    def rank(value: Floats, ranks: int) -> Ints:
        return (blurred(value) * ranks).astype(int)

    main_threat = random.choice(3, count, p=[0.35, 0.3, 0.35])
    insurgent, bomb, crowd = ((main_threat == threat) | chance(0.15 * hostility) for threat in range(3))
    night = chance(0.3)
    remoteness = blurred(1 - urban, 0.25)
    rate = rank(2 * storm - 1, 4)
    falling = np.select([rate == 0, cold > 0.75, chance(0.15)], ["Dry", "Snow", "Hail"], "Rain")
    return {
        "Insurgent": insurgent,
        "IED": bomb,
        "Crowd": crowd,
        "CloseToRoute": chance(0.3 + 0.4 * bomb),
        "CloseToBuilding": chance(urban),
        "Armed": (insurgent & chance(0.4 + 0.5 * hostility)) | (crowd & chance(0.3 * hostility)),
        "LeaderPresent": (insurgent | crowd) & chance(0.4 * hostility),
        "ConvoyDue": chance(0.25),
        "Night": night,
        "Level": rank(hostility, 4),
        "Speed": insurgent * (1 + rank(random.random(count), 3)),
        "CrowdSize": crowd * (1 + rank(urban, 3)),
        "CrowdMood": crowd * rank(hostility, 3),
        "PrecipitationRate": rate,
        "Visibility": rank(1 - 0.6 * storm - 0.35 * night, 4),
        "Traffic": rank(urban * np.where(night, 0.4, 1), 3),
        "Precipitation": falling,
        "Terrain": np.array(["Desert", "Farmland", "Village", "City"])[rank(urban, 4)],
        "Sector": random.choice(["North", "East", "South", "West"], count),
        "ReportedBy": random.choice(["Patrol", "Drone", "Informant"], count, p=[0.5, 0.3, 0.2]),
        "DistanceKm": np.round(0.5 + 19.5 * remoteness, 1),
        "MinutesSinceReport": np.round(1 + random.gamma(2, 4 + 6 * remoteness)).astype(int),
        "OpenIncidents": random.poisson(0.5 + 3 * wear),
        "SquadsFree": random.binomial(SQUADS, 0.9 - 0.6 * wear),
        "DisposalFree": random.binomial(DISPOSAL_TEAMS, 0.9 - 0.6 * wear),
        **{f"Squad{n + 1}Readiness": rank(1 - 0.7 * wear, 101) for n in range(SQUADS)},
        **{f"Disposal{n + 1}Readiness": rank(1 - 0.6 * wear, 101) for n in range(DISPOSAL_TEAMS)},
    }


def _actions(random: np.random.Generator, situation: Columns) -> Columns:
    insurgent = situation["Insurgent"]
    bomb = situation["IED"]
    crowd = situation["Crowd"]
    count = len(insurgent)
    exposed = situation["CloseToRoute"] & situation["ConvoyDue"]
    danger = situation["Level"] + situation["Armed"] + 0.5 * situation["LeaderPresent"] + 0.5 * exposed
    danger = danger + 0.3 * random.standard_normal(count)
    unrest = danger + situation["CrowdMood"]

    handling = np.select(
        [
            bomb & (situation["CloseToRoute"] | situation["CloseToBuilding"] | (danger > 1.5)),
            insurgent & (danger > 0.75),
            crowd & (unrest > 4.5),
            crowd & (unrest > 2.5),
            crowd & ((unrest > 0.75) | situation["CloseToRoute"]),
        ],
        ["RemoveIED", "CaptureInsurgent", "DisperseF", "DisperseW", "DisperseP"],
        "Monitor",
    )
    watching = handling == "Monitor"
    removing = handling == "RemoveIED"
    needed = 1 + 0.5 * danger + 0.4 * situation["CrowdSize"] + 0.5 * (situation["Speed"] == 3)
    squads = np.where(watching, 1, np.clip(needed, 1, 4).astype(int))
    teams = removing * (1 + (danger > 2.5))

    unseen = situation["Night"] | (situation["Visibility"] == 0)
    passable = (situation["PrecipitationRate"] < 3) & (situation["Precipitation"] != "Snow")
    urgent = exposed | (situation["Speed"] >= 2) | ((danger > 2.5) & (situation["DistanceKm"] > 8))
    approach = np.select(
        [insurgent & (watching | (unseen & ~urgent)), urgent & passable & ~watching],
        ["CreepOver", "RushTo"],
        "MoveTo",
    )

    readiness = np.array([situation[f"Squad{n + 1}Readiness"] for n in range(SQUADS)])
    target = np.select([danger > 3, danger > 1.5], [80, 65], 50)
    tired = np.minimum((readiness + 3 * random.standard_normal(count) < target).sum(axis=0), squads)

    parts = (
        np.maximum(squads - situation["SquadsFree"], 0),
        squads,
        np.maximum(teams - situation["DisposalFree"], 0),
        teams,
        np.where(tired > 0, target, 0),
        tired,
        approach,
        handling,
    )
    return {
        name: np.where(random.random(count) < SLIPS, random.permutation(part), part)
        for name, part in zip(ACTION, parts, strict=True)
    }


def _spelled(situations: Columns) -> Columns:
    ordered = {name: np.array(words)[situations[name]] for name, words in ORDERED.items()}
    flags = {
        name: np.where(column, "yes", "no") for name, column in situations.items() if column.dtype == bool
    }
    return situations | ordered | flags
