"""The benchmarks' tables: synthetic ones, written once and kept, and public ones."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

PIECE_ROWS = 1_000_000


@dataclass(frozen=True)
class Table:
    name: str
    base: Path
    unseen: Path
    options: tuple[str, ...]


def manifold(rows: int, seed: int) -> pd.DataFrame:
    """A noisy 5-dimensional manifold in 34 features, with an action of two parts."""
    shape = np.random.default_rng(0)
    directions, phases = 2 * shape.normal(size=(5, 34)), shape.uniform(0, 6.28, 34)
    random = np.random.default_rng(seed + 1)
    latent = random.uniform(0, 1, (rows, 5)) * np.linspace(1.5, 0.7, 5)
    features = 0.5 + 0.5 * np.sin(latent @ directions + phases) + 0.02 * random.normal(size=(rows, 34))
    return _frame(features).assign(
        first=(2 * latent[:, 0]).astype(int) * 2 + (latent[:, 1] > 0.6),
        second=(latent[:, 2] + latent[:, 3] > 1).astype(int),
    )


def wide(rows: int, seed: int) -> pd.DataFrame:
    """The manifold, seen through 784 noisy numbers."""
    table = manifold(rows, seed)
    mixing = np.random.default_rng(0).normal(size=(34, 784)) / 6
    noise = 0.05 * np.random.default_rng(seed + 2).standard_normal((rows, 784), np.float32)
    return _frame(table.iloc[:, :34].to_numpy() @ mixing + noise).join(table[["first", "second"]])


def wordy(rows: int, seed: int) -> pd.DataFrame:
    """The manifold with two columns of 5,000 words, and 1,000 values in the action's first part."""
    table, random = manifold(rows, seed), np.random.default_rng(seed + 2)
    words = {name: "w" + pd.Series(random.zipf(1.2, rows) % 5000).astype(str) for name in ("place", "maker")}
    tenths = (10 * table.iloc[:, :3].rank(pct=True).to_numpy()).astype(int).clip(max=9)
    return table.assign(**words, first="a" + pd.Series(tenths @ [100, 10, 1]).astype(str))


def skewed(rows: int, seed: int) -> pd.DataFrame:
    """Nine tenths of the manifold's rows, shrunk a hundredfold around one point."""
    table = manifold(rows, seed)
    dense = np.random.default_rng(seed + 2).random(rows) < 0.9
    table.iloc[dense, :34] = 0.5 + (table.iloc[dense, :34] - 0.5) / 100
    return table


def measurements(rows: int, seed: int) -> pd.DataFrame:
    """A small table such as a first user tries: four measurements, a year and two words, of three kinds."""
    random = np.random.default_rng(seed)
    kinds = random.integers(3, size=rows)
    sizes = 40 + 4 * random.normal(size=(3, 4))[kinds] + 2 * random.normal(size=(rows, 4))
    return _frame(sizes.round(1)).assign(
        year=random.integers(2007, 2010, rows),
        site=np.array(["north", "south", "east"])[(kinds + random.integers(2, size=rows)) % 3],
        sex=random.choice(["f", "m", ""], rows, p=[0.48, 0.49, 0.03]),
        kind=np.array(["a", "b", "c"])[kinds],
    )


def _frame(features: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(features.astype(np.float32), columns=[f"x{i:03}" for i in range(features.shape[1])])


def synthetic(
    make: Callable[[int, int], pd.DataFrame], rows: int, folder: Path, unseen: int = 100_000
) -> Table:
    """Piece i of a million rows has the seed 10 i, and the unseen rows have the seed 5."""
    name = f"{make.__name__}-{rows}"
    table = Table(
        name,
        folder / f"synthetic-{name}.parquet",
        folder / f"synthetic-{name}-unseen.parquet",
        ("--action", "first,second"),
    )
    if not table.unseen.exists():
        schema = pa.Schema.from_pandas(make(10, 0), preserve_index=False)
        with pq.ParquetWriter(table.base, schema, use_dictionary=False) as writer:
            for piece, start in enumerate(range(0, rows, PIECE_ROWS)):
                frame = make(min(PIECE_ROWS, rows - start), 10 * piece)
                writer.write_table(pa.Table.from_pandas(frame, schema), row_group_size=100_000)
        make(unseen, 5).to_parquet(table.unseen)
    return table


def split(table: Table, share: float) -> tuple[Path, Path]:
    """Files of a synthetic table's first rows, and of its last `share`."""
    rows = pq.read_table(table.base)
    cut = round((1 - share) * len(rows))
    old, new = (table.base.with_stem(f"{table.base.stem}-{name}") for name in ("old", "new"))
    pq.write_table(rows[:cut], old, use_dictionary=False)
    pq.write_table(rows[cut:], new, use_dictionary=False)
    return old, new


PUBLIC = {
    "wall_robot": "--action action",
    "diabetes130": "--action metformin..metformin-pioglitazone --id encounter_id --group patient_nbr "
    "--ignore change,diabetesMed,readmitted,discharge_disposition_id",
    "anuran_calls": "--action Family,Genus,Species --group RecordID",
    "bridges": "--action T-OR-D,MATERIAL,SPAN,REL-L,TYPE --id IDENTIF",
    "solar_flare": "--action C-class_flares_production_by_this_region"
    "..X-class_flares_production_by_this_region",
    "soybean": "--action class",
    "dermatology": "--action class",
    "thyroid": "--action Class",
    "car": "--action class",
    "pendigits": "--action digit",
    "optdigits": "--action class",
    "letter": "--action letter",
    "covertype_sample": "--action Cover_Type",
    "skin": "--action label",
}


def public(name: str, tables: Path, folder: Path) -> Table:
    """A random four fifths and the rest, with groups kept whole."""
    options = tuple(PUBLIC[name].split())
    frame = pd.read_csv(tables / f"{name}.csv.gz", dtype=str, keep_default_na=False)
    units = frame[options[options.index("--group") + 1]] if "--group" in options else frame.index.to_series()
    unseen = units.isin(units.drop_duplicates().sample(frac=0.2, random_state=0))
    table = Table(name, folder / f"{name}.csv", folder / f"{name}-unseen.csv", options)
    frame[~unseen].to_csv(table.base, index=False)
    frame[unseen].to_csv(table.unseen, index=False)
    return table


def read(path: str) -> pd.DataFrame:
    return (
        pd.read_parquet(path)
        if path.endswith(".parquet")
        else pd.read_csv(path, dtype=str, keep_default_na=False)
    )
