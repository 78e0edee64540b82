"""Tell when two data sets hold the same measurements or observed the same objects."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bmc_pymc.cosmology.data.bao import BAO, BAOTable
from bmc_pymc.cosmology.data.base import DataSet
from bmc_pymc.cosmology.data.entries import ENTRIES, Entry
from bmc_pymc.cosmology.data.measurements import ExpansionRate
from bmc_pymc.cosmology.data.storage import read_columns
from bmc_pymc.cosmology.data.supernovae import Supernovae

type Columns = Mapping[str, Any]

# Tolerances admit a copy that was rounded on saving, and lie far below the scatter of independent data.
REDSHIFT_DECIMALS = 4
MAGNITUDE_TOLERANCE = 0.002
RELATIVE_TOLERANCE = 1e-4
FEWEST_MATCHING_SUPERNOVAE = 5


def shared_between(first: DataSet, second: DataSet) -> str | None:
    """What two sets have in common, in words, or None."""
    if first.digest == second.digest:
        return "all their measurements"
    if first.origin and second.origin and first.origin.source == second.origin.source:
        common = np.intersect1d(first.origin.rows, second.origin.rows)
        if len(common):
            return f"rows of the set they were cut from ({len(common)})"
        correlated = first.origin.correlated or second.origin.correlated
        return "the correlated errors of the set they were cut from" if correlated else None
    if any(a.origin and a.origin.source == b.digest for a, b in ((first, second), (second, first))):
        return "rows, because one was cut from the other"
    if tags := _tags(first, like=second) & _tags(second, like=first):
        return min(tags)
    if type(first) is type(second) and repeats(type(first), vars(first), vars(second)):
        return "most of their measurements"
    return None


def bundled_twin(kind: type[DataSet], columns: Columns) -> tuple[str, Entry] | None:
    """The bundled set, if any, whose measurements these columns repeat."""
    for name, entry in _entries(kind):
        if repeats(kind, columns, read_columns(name)):
            return name, entry
    return None


def repeats(kind: type[DataSet], first: Columns, second: Columns) -> bool:
    """Whether most rows of the smaller of two tables are in the other."""
    if kind is BAOTable:
        a, b = np.asarray(first["log_likelihood"]), np.asarray(second["log_likelihood"])
        return a.shape == b.shape and bool(np.ptp(a - b) < 0.01)
    if kind is Supernovae:
        difference, smaller = _differences(first, second, "magnitude")
        if len(difference) < FEWEST_MATCHING_SUPERNOVAE:
            return False
        # A magnitude and a distance modulus differ by a constant.
        return bool(np.sum(np.abs(difference - np.median(difference)) < MAGNITUDE_TOLERANCE) > smaller / 2)
    if kind in (BAO, ExpansionRate):
        difference, smaller = _differences(first, second, "value")
        return bool(np.sum(np.abs(difference) < RELATIVE_TOLERANCE) > smaller / 2)
    return False


def _entries(kind: type[DataSet]) -> Iterator[tuple[str, Entry]]:
    for name, entry in ENTRIES.items():
        for part_name, part in (entry.parts or {name: entry}).items():
            if part.kind is kind and not part.variants:
                yield part_name, part


def _tags(data: DataSet, *, like: DataSet) -> frozenset[str]:
    """A set's own tags; without any, those of the bundled set that it copies."""
    comparable = isinstance(like, BAO | BAOTable if isinstance(data, BAO | BAOTable) else type(data))
    twin = bundled_twin(type(data), vars(data)) if comparable and not data.overlaps else None
    return frozenset(twin[1].overlaps) if twin else data.overlaps


def _differences(first: Columns, second: Columns, column: str) -> tuple[np.ndarray, int]:
    """Differences between the rows at the same redshift, and the size of the smaller table."""
    tables = [_keyed(columns, column) for columns in (first, second)]
    both = tables[0].merge(tables[1], on=["z", "quantity"])
    a, b = both["value_x"].to_numpy(), both["value_y"].to_numpy()
    scale = 1 if column == "magnitude" else np.abs(a) + np.abs(b) + np.finfo(float).tiny
    return (a - b) / scale, min(map(len, tables))


def _keyed(columns: Columns, column: str) -> pd.DataFrame:
    z = np.round(columns["z"], REDSHIFT_DECIMALS)
    table = pd.DataFrame({"z": z, "quantity": columns.get("quantity", ""), "value": columns[column]})
    return table.groupby(["z", "quantity"], as_index=False).min()
