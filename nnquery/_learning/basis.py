"""The functions that a model adds up: curves of one covariate, and products of a few."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnquery._arrays import Floats, Ints
from nnquery._learning.grids import Column, Grid, Places

_ROWS_AT_ONCE = 16_384


@dataclass(frozen=True, eq=False)
class Factor:
    """A function of one covariate, by its values on that covariate's grid.

    Attributes:
        is_line: whether it is straight from end to end, so that no row need be placed on the grid.
    """

    column: int
    table: Floats
    is_line: bool = False

    @cached_property
    def rises(self) -> Floats:
        """From each point to the next."""
        return np.append(self.table[1:] - self.table[:-1], 0)


Term = tuple[Factor, ...]


class Block(NamedTuple):
    """Terms whose coefficients share a prior variance, which is drawn towards their family's."""

    family: str
    terms: list[Term]


@dataclass
class Rows:
    """Some rows, each covariate of which is placed on its grid when it is first read."""

    grids: Sequence[Grid]
    columns: Sequence[Column]
    _places: dict[int, Places] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.columns[0])

    def take(self, rows: Ints | slice) -> "Rows":
        """Some of the rows."""
        return Rows(self.grids, [column[rows] for column in self.columns])

    def with_column(self, number: int, source: "Rows") -> "Rows":
        """These rows, with one covariate from as many others."""
        columns = list(self.columns)
        columns[number] = source.columns[number]
        return Rows(self.grids, columns)

    def pieces(self, size: int = _ROWS_AT_ONCE) -> Iterator[tuple[slice, "Rows"]]:
        """The rows in pieces, which by default fit the processor's cache."""
        for start in range(0, self.size, size):
            yield slice(start, start + size), self.take(slice(start, start + size))

    def read(self, factor: Factor) -> Floats:
        """A factor's value in each row."""
        column, table = factor.column, factor.table
        if factor.is_line:
            values = self.grids[column].along(self.columns[column])
            values *= table[-2] - table[0]
            values += table[0]
            values[np.isnan(values)] = table[-1]
            return values
        if column not in self._places:
            self._places[column] = self.grids[column].locate(self.columns[column])
        point, fraction = self._places[column]
        values = table.take(point, mode="wrap")
        if fraction is not None:
            rises = factor.rises.take(point, mode="wrap")
            rises *= fraction
            values += rises
        return values

    def matrix(self, terms: Sequence[Term], out: Floats | None = None) -> Floats:
        """The values of some terms, in a row for each term. That of no factor is the constant."""
        matrix = np.empty((len(terms), self.size)) if out is None else out
        shared: dict[Factor, Floats] = {}
        for values, term in zip(matrix, terms, strict=True):
            if len(term) < 2:
                values[:] = self.read(term[0]) if term else 1
                continue
            shared.update({factor: self.read(factor) for factor in term if factor not in shared})
            np.multiply(shared[term[0]], shared[term[1]], out=values)
            for factor in term[2:]:
                values *= shared[factor]
        return matrix

    def total(self, curves: Sequence[Factor], products: Sequence[tuple[Term, float]]) -> Floats:
        """The sum of some curves, and of some terms, each times its coefficient.

        A matrix product may round a row by its position. This gives equal rows equal sums.
        """
        total, product = np.zeros(self.size), np.empty(self.size)
        for curve in curves:
            total += self.read(curve)
        read: dict[Factor, Floats] = {}
        for term, coefficient in products:
            read.update({factor: self.read(factor) for factor in term if factor not in read})
            np.multiply(read[term[0]] if term else 1.0, coefficient, out=product)
            for factor in term[1:]:
                product *= read[factor]
            total += product
        return total


def rounded(values: Floats) -> Floats:
    """Fitted values of about 1, without the last digits, which the number of threads can change."""
    return np.rint(values * 2.0**26) / 2.0**26


def curves(terms: Sequence[Term], coefficients: Floats) -> list[Factor]:
    """For each covariate, the weighted sum of the terms that read it alone."""
    found: dict[int, Factor] = {}
    for term, coefficient in zip(terms, coefficients, strict=True):
        if len(term) == 1:
            column, table, is_line = term[0].column, coefficient * term[0].table, term[0].is_line
            if column in found:
                table, is_line = table + found[column].table, is_line and found[column].is_line
            found[column] = Factor(column, table, is_line)
    return list(found.values())


def main_effects(grids: Sequence[Grid], curved: Iterable[int], *, pooled: bool) -> list[Block]:
    """A line for each number, a flag for each gap and level, and curves for some numbers.

    If `pooled`, the lines share one variance: hundreds of them could not each be given their own.
    """
    blocks, curved = [], set(curved)
    for column, grid in enumerate(grids):
        trends = grid.trends()
        families = [("line", trends[:1]), ("gap", grid.gap())]
        if grid.is_text and len(grid.points) == 2 and grid.is_complete:
            families.append(("line", grid.standardised(grid.steps()[:1])))
        elif grid.is_text:
            families.append(("level", grid.steps()))
        elif column in curved and len(grid.points) > 2:
            families += [("bend", trends[1:]), ("step", grid.steps())]
        straight = () if grid.is_text or len(grid.points) < 2 else ("line", "gap")
        blocks += [
            Block(family, [(Factor(column, table, family in straight),) for table in tables])
            for family, tables in families
            if len(tables)
        ]
    if not pooled:
        return blocks
    lines = [term for block in blocks if block.family == "line" for term in block.terms]
    return [Block("line", lines)] * bool(lines) + [b for b in blocks if b.family != "line"]
