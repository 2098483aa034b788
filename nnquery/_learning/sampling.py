"""Bounded samples, chosen by the rows' values, so that order and batches cannot matter."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from nnquery._arrays import Floats, Ints
from nnquery._learning.grids import Column

Hashes = NDArray[np.uint64]

_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


def hash_rows(columns: Iterable[Column], size: int) -> Hashes:
    """A hash of each row."""
    hashes = np.zeros(size, dtype=np.uint64)
    for column in columns:
        if column.dtype.kind == "f":
            column = np.asarray(column + 0.0)  # Turns -0.0 into 0.0.
            column[np.isnan(column)] = np.nan
        hashes += column.view(np.uint64)
        _stir(hashes)
    return _stir(_stir(hashes + _ODD[1]))


def _stir(hashes: Hashes) -> Hashes:
    hashes ^= hashes >> np.uint64(29)
    hashes *= _ODD[0]
    hashes ^= hashes >> np.uint64(32)
    return hashes


def draw_rows(hashes: Hashes, most: int, weights: Floats | None = None) -> Ints:
    """At most so many rows, in an order that has nothing to do with their values or positions.

    Each copy of a row is drawn on its own, or a table of few distinct rows would lose whole cells.
    Copies are told apart by the order of their `weights`, whose unit thus changes nothing.
    """
    order = np.argsort(hashes) if weights is None else np.lexsort((weights, hashes))
    keys = hashes[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    if len(starts) < len(keys):
        copy = np.arange(len(keys)) - np.repeat(starts, np.diff(starts, append=len(keys)))
        keys += copy.astype(np.uint64) * _ODD[1]
    _stir(_stir(keys))
    drawn = np.argpartition(keys, most)[:most] if len(keys) > most else np.arange(len(keys))
    return order[drawn[np.argsort(keys[drawn])]]


def lowest_distinct(hashes: Hashes, counts: Ints, most: int) -> tuple[Ints, Ints]:
    """The rows of the lowest distinct hashes, and their total counts. Parts merge by it too."""
    near = np.arange(len(hashes))
    if len(hashes) > 2 * most:
        low = np.flatnonzero(hashes <= np.partition(hashes, 2 * most)[2 * most])
        near = low if len(np.unique(hashes[low])) >= most else near
    _, first, position = np.unique(hashes[near], return_index=True, return_inverse=True)
    return near[first[:most]], np.bincount(position, counts[near])[:most].astype(np.int64)


def draw_counted(hashes: Hashes, counts: Ints, most: int) -> Ints:
    """As `draw_rows`, for distinct rows of which there are `counts`. A row may come up again."""
    share = min(2 * most / max(int(counts.sum()), 1), 1.0)
    # Rounds each count up with the chance of its fraction.
    chance = (hashes & np.uint64(0xFFFF)) / 0x10000
    rows = np.repeat(np.arange(len(counts)), (counts * share + chance).astype(np.int64))
    return rows[draw_rows(hashes[rows], most)]
