"""Array types, and the operations on ragged arrays that NumPy lacks."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

# Times a row of steps, it gives a row down and a row up.
BOTH_WAYS = np.array([[-1], [1]])
_LONG = 1 << 14


def sum_by(codes: Ints, values: Floats | None, size: int) -> Floats:
    """The sum of `values` for each code in `range(size)`. None stands for all ones."""
    # In a sorted table each addition would wait for the last, which is several times slower.
    if len(codes) > _LONG and _mostly_repeat(codes):
        starts = np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))
        with np.errstate(all="ignore"):
            totals = None if values is None else np.add.reduceat(values, starts, dtype=np.float64)
        values = np.diff(starts, append=len(codes)) if totals is None else totals
        codes = codes[starts]
    return np.bincount(codes, values, minlength=size).astype(np.float64, copy=False)


def _mostly_repeat(codes: Ints) -> bool:
    step = len(codes) // 64
    return bool((codes[1::step] == codes[:-1:step]).mean() > 0.95)


def offsets_of(lengths: Ints) -> Ints:
    """Where each run starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def expand_runs(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """For each item of the runs `start, ..., start + length - 1`: its run, and the item."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) + (starts - offsets_of(lengths)[:-1])[run]


def sort_with_order(codes: Ints, size: int) -> tuple[Ints, Ints]:
    """Codes of `range(size)` in order, and where each was; equal ones keep their order."""
    bits = len(codes).bit_length()
    if int(size).bit_length() + bits > 63:
        order = np.argsort(codes, kind="stable")
        return codes[order], order
    # NumPy sorts plain integers several times faster than it sorts indices.
    packed = codes << bits
    packed |= np.arange(len(codes))
    packed.sort()
    return packed >> bits, packed & ((1 << bits) - 1)


def renumber(codes: Ints, size: int) -> tuple[Ints, Ints]:
    """The distinct codes of `range(size)` that occur, ascending, and each code's rank in them."""
    if size > 4 * len(codes) + 1024:
        ordered, order = sort_with_order(codes, size)
        is_new = np.ones(len(codes), dtype=np.bool_)
        np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
        ranks = np.empty(len(codes), dtype=np.int64)
        ranks[order] = np.cumsum(is_new) - 1
        return ordered[is_new], ranks
    occurs = np.zeros(size, dtype=np.bool_)
    occurs[codes] = True
    distinct = np.flatnonzero(occurs)
    if len(distinct) == size:
        return distinct, codes
    ranks = np.empty(size, dtype=np.int64)
    ranks[distinct] = np.arange(len(distinct))
    return distinct, ranks.take(codes)


def stratum_codes(strata: Ints | None, size: int) -> Ints:
    """Each row's stratum, which is 0 for all if there are none."""
    return np.broadcast_to(np.int64(0), size) if strata is None else strata


def examples_of(codes: Ints, size: int) -> Ints:
    """For each code in `range(size)`, the position of an item that has it; 0 if none does."""
    examples = np.zeros(size, dtype=np.int64)
    examples[codes] = np.arange(len(codes))
    return examples


def split_by(items: Ints, labels: Ints | Floats) -> list[Ints]:
    """Some items, cut wherever their label changes."""
    return np.split(items, np.flatnonzero(np.diff(labels)) + 1)


class Members:
    """The items that have each code."""

    def __init__(self, codes: Ints, size: int) -> None:
        self.sizes = np.bincount(codes, minlength=size)
        self._starts = offsets_of(self.sizes)
        _, self._items = sort_with_order(codes, size)

    def __getitem__(self, code: int | np.integer) -> Ints:
        return self._items[self._starts[code] : self._starts[code + 1]]

    def of(self, codes: Ints) -> tuple[Ints, Ints]:
        """Pairs of a position in `codes` and an item that has the code there."""
        position, slot = expand_runs(self._starts[codes], self.sizes[codes])
        return position, self._items[slot]


def positions_in(ascending: Ints, codes: Ints) -> Ints:
    """Each code's position in a sorted array of distinct codes that are not negative, or -1."""
    if len(ascending) == 0:
        return np.full(len(codes), -1)
    top = int(ascending[-1])
    if top < 4 * len(codes):
        table = np.full(top + 2, -1)
        table[ascending] = np.arange(len(ascending))
        return table[np.clip(codes, -1, top + 1)]
    found = np.minimum(np.searchsorted(ascending, codes), len(ascending) - 1)
    return np.where(ascending[found] == codes, found, -1)


def sum_rows_by(codes: Ints, rows: Floats, size: int, weights: Floats | None = None) -> Floats:
    """The weighted sum of a matrix's rows for each code in `range(size)`."""
    sums = np.empty((size, rows.shape[1]))
    for position, column in enumerate(rows.T):
        sums[:, position] = sum_by(codes, column if weights is None else column * weights, size)
    return sums


def ratio(above: Floats, below: Floats) -> Floats:
    """A quotient that is 0 where the divisor is."""
    return np.divide(above, below, out=np.zeros(np.broadcast(above, below).shape), where=below != 0)


def effective_size(totals: Floats, squares: Floats) -> Floats:
    """Kish's: how many equal weights would be as precise as some with these sums and squares."""
    return ratio(totals**2, squares)


def effective_rows(weights: Floats) -> float:
    """The same, of the weights themselves."""
    return float(effective_size(weights.sum(), np.asarray(weights @ weights)))


def times(amounts: Floats, factors: Floats | None) -> Floats:
    """A product in which None stands for all ones."""
    return amounts if factors is None else amounts * factors


def times_or_zero(first: Floats, second: Floats) -> Floats:
    """A product in which 0 cancels even an infinite value, which is then one that is not read."""
    found = first * second
    return found if np.isfinite(found).all() else np.where((first == 0) | (second == 0), 0, found)


def scattered(size: int, most: int) -> Ints:
    """Some random positions, in order. Even steps would miss a sorted table's repeats."""
    if size <= most:
        return np.arange(size)
    positions = np.cumsum(np.random.default_rng(0).geometric(most / size, most)) - 1
    return np.asarray(positions[positions < size])
