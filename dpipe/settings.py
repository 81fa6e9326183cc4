"""The options of a fit: for its columns, its files, its decisions and maps, and its cluster."""

import codecs
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, TypeVar

from dpipe.errors import InputError
from dpipe.options import Flag, ListOf, Names, Number, OneOf, Options, Positive, Text, Whole, option
from dpipe.space.kernels import KERNELS
from dpipe_storage.records import FORMAT_3

METHODS = ("auto", "paper")
METRICS = ("score", "balanced", "exact")
DISTANCES = ("euclidean", "cosine")
DATE_ORDERS = ("day-first", "month-first", "year-first", "clock")
MAX_COMPONENTS = 512
MAX_LEVEL = 1 << 20
KEPT_VERSIONS = 2
GRACE_MINUTES = 60.0
# For so long, a prune keeps what is needed to decide a recorded situation again.
REPLAY_DAYS = 30.0
# How long a file in an inbox must have stood unchanged.
SETTLE_SECONDS = 10.0

CLUSTER_SECTION = "Cluster"

column_option = partial(option, section="Columns")
file_option = partial(option, section="Files (found from each file unless given)")
decision_option = partial(option, section="Decisions")
map_option = partial(option, section="Maps")
cluster_option = partial(option, section=CLUSTER_SECTION)


@dataclass(frozen=True)
class Columns(Options):
    action: tuple[str, ...] = column_option(
        (), Names("COL,..."), "The columns to decide. FIRST..LAST is a range of columns."
    )
    ignore: tuple[str, ...] = column_option((), Names("COL,..."), "Columns to leave out.")
    id: str | None = column_option(
        None,
        Text("COL"),
        "The column that identifies an experience, so that it can be corrected or withdrawn.",
    )
    group: str | None = column_option(
        None, Text("COL"), "Rows with the same value in this column are held out together."
    )
    time: str | None = column_option(None, Text("COL"), "The latest rows by this column are held out.")
    schema_file: str | None = column_option(
        None, Text("FILE.toml"), "A TOML file with kinds, orders, bins, weights and costs.", keyword="schema"
    )
    weight: str | None = column_option(
        None,
        Text("COL"),
        "The column that says how well each action worked, from 0 up. It multiplies the row's vote.",
    )
    missing: tuple[str, ...] = column_option(
        (), Names("VALUE,..."), "Further values that mean unknown, such as -999."
    )
    amount: tuple[str, ...] = column_option(
        (),
        Names("COL,..."),
        "Parts of the action that are amounts, not categories. Measurements are recognised without this.",
    )
    no_group: bool = column_option(
        False, Flag("--no-group"), "Hold out single rows, even if several are about one subject."
    )
    text: tuple[str, ...] = column_option(
        (), Names("COL,..."), "Columns of free text. Those that hold sentences are found without this."
    )
    text_model: str | None = column_option(
        None,
        Text("NAME_OR_FOLDER"),
        "The sentence model that reads text: its name on the Hugging Face Hub, or its folder. The default is "
        "built-in, which needs no download.",
    )


@dataclass(frozen=True)
class Reading(Options):
    """How files are written. What is None is found from each file."""

    encoding: str = file_option(
        "utf-8", Text("NAME"), "The encoding of text files, such as cp1252 or utf-16. It is never guessed."
    )
    sheet: str | None = file_option(None, Text("NAME"), "The name of the sheet to read in a workbook.")
    header: int | None = file_option(
        None, Whole(0, metavar="ROW"), "The header's row, counted from 1, or 0 if there is no header."
    )
    separator: str | None = file_option(
        None, Text("CHAR"), "The character between the cells of a text file, or tab."
    )
    decimal: str | None = file_option(None, OneOf(".", ","), "The decimal mark.")
    dates: str | None = file_option(
        None, OneOf(*DATE_ORDERS), "How to read ambiguous dates, such as 01/02/2024."
    )
    repeats: str | None = file_option(
        None,
        OneOf("skip", "keep"),
        "Rows that equal stored ones are either the same experiences again, to skip, or new ones, to keep. "
        "Give this when an error asks for it.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            b" ".decode(self.encoding, "ignore")
        except LookupError:
            raise InputError(f"--encoding is {self.encoding!r}. Give one such as cp1252 or utf-16.") from None
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not (
            len(self.separator) == 1 and self.separator.isascii() and self.separator not in '"\r\n'
        ):
            raise InputError(f"--separator is {self.separator!r}. Give one character, such as ';', or tab.")


@dataclass(frozen=True)
class ClusterOptions(Options):
    workers: int | None = cluster_option(
        None,
        Whole(1),
        "How many local worker processes to start. The default is one for each core, up to 8, and none "
        "for a small job. With a scheduler, it is how many workers to wait for.",
    )
    memory_limit: str | None = cluster_option(
        None,
        Text("SIZE"),
        "The memory of each local worker, such as 1.5GB. The default is an equal share of the machine's.",
    )
    scheduler: str | None = cluster_option(None, Text("ADDRESS"), "The address of an existing Dask cluster.")

    def __post_init__(self) -> None:
        super().__post_init__()
        # A deployment's unset variable comes as an empty text.
        object.__setattr__(self, "scheduler", self.scheduler or None)
        if self.scheduler is not None and self.memory_limit is not None:
            raise InputError(
                "--memory-limit sizes local workers, and --scheduler uses an existing cluster's. "
                "Give one or the other."
            )


@dataclass(frozen=True)
class DistanceSettings:
    """The settings that the distance stage is given, and so is keyed on."""

    method: str
    guide: bool
    distance: str


@dataclass(frozen=True)
class MapSettings:
    """The settings that the spectrum stage is given, and so is keyed on."""

    method: str
    epsilons: tuple[float, ...] | None
    levels: tuple[int, ...] | None
    components: int
    kernel: str
    alpha: float
    materialize: bool
    seed: int
    max_products: int


StageSettings = TypeVar("StageSettings", DistanceSettings, MapSettings)


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """The options that a store keeps from one fit to the next. The fields' names are stored."""

    method: str = decision_option(
        "auto",
        OneOf(*METHODS),
        "With auto, dpipe learns a distance and tries more ways to decide. With paper, it uses only the "
        "published method.",
    )
    metric: str = decision_option(
        "score",
        OneOf(*METRICS),
        "What to optimise and report: score is accuracy averaged over the parts, balanced is balanced "
        "accuracy, and exact needs every part to be right.",
    )
    guide: bool = decision_option(
        True, Flag(), "Let an ensemble of classifiers help to find and weigh precedents."
    )
    wavelets: bool = decision_option(False, Flag(), "Also try a regression on diffusion wavelets.")
    whole_actions: bool | None = decision_option(
        None,
        Flag("--whole-actions/--part-by-part", auto_switch="--auto-actions"),
        "Decide only combinations of parts that some experience took. By default, dpipe does so if one part "
        "determines another.",
    )
    epsilons: tuple[float, ...] | None = map_option(
        None, ListOf(Positive(), "1.0,0.7"), "The kernel widths of the maps. By default, six are chosen."
    )
    levels: tuple[int, ...] | None = map_option(
        None,
        ListOf(Whole(1, MAX_LEVEL), "1,2,4"),
        "The numbers of diffusion steps. By default, they double from 1.",
    )
    neighbors: int = map_option(15, Whole(1), "How many neighbours each distinct situation has in the graph.")
    components: int = map_option(
        32, Whole(1, MAX_COMPONENTS), f"How many coordinates each map has, up to {MAX_COMPONENTS}."
    )
    distance: str = map_option("euclidean", OneOf(*DISTANCES), "The distance between situations.")
    kernel: str = map_option("gaussian", OneOf(*KERNELS), "How a distance becomes an affinity.")
    alpha: float = map_option(0.0, Number(0, 1), "The density normalisation, from 0 to 1.")
    materialize: bool = map_option(
        False, Flag(), "Also store every level's coordinates, for tools that read Zarr directly."
    )
    seed: int = map_option(
        0, Whole(0, (1 << 31) - 1), "The seed for the held-out rows, the shards and the searches."
    )
    max_products: int = map_option(
        20_000, Whole(1), "The eigensolver's budget of matrix products for each ε."
    )
    shard_rows: int | None = map_option(
        None,
        Whole(1),
        "How many distinct situations a shard holds. The default is 65,536, or fewer if memory is short.",
    )
    disk_limit: Annotated[str | None, FORMAT_3] = map_option(
        None,
        Text("SIZE"),
        "The most disk that the store and a fit's scratch files may take together, such as 50GB. A fit "
        "that might need more is refused before it begins. Give none to lift the limit.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.wavelets and self.method == "paper":
            raise InputError("--wavelets adds a round that --method paper does not try. Leave one out.")

    def only(self, kind: type[StageSettings]) -> StageSettings:
        return kind(**{field.name: getattr(self, field.name) for field in fields(kind)})
