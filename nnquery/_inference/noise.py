"""The sums over donors from which a variance is made, and what they are read from."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from nnquery._arrays import Floats
from nnquery._correction.regression import Correction
from nnquery._execution.blocks import Block
from nnquery._inference.neighbours import Neighbourhood
from nnquery._matching.flows import Flows


@dataclass
class Noise:
    """Sums for each result row. A *term* is a link's weight times its donor's contrast.

    Attributes:
        donors: of the square of each donor's total of terms, and `fourths`, of its fourth power.
        recipients: of the recipients' own unseen noise.
        repeats: of the terms' squares.
        own_rows: of twice each donor's total times the term of its own row.
        lonely: of the weight on donors that have no neighbour.
        loads: in a row for each influence, of the recipients' weight on the donors that it counts;
            with `load_squares`, donor by donor, and `own_loads`, times each donor's own weight.
    """

    donors: Floats
    fourths: Floats
    recipients: Floats
    repeats: Floats
    own_rows: Floats
    lonely: Floats
    loads: Floats
    load_squares: Floats
    own_loads: Floats

    @classmethod
    def zeros(cls, rows: int, influences: int) -> Self:
        """Nothing yet."""
        return cls(*np.zeros((6, rows)), *np.zeros((3, influences, rows)))

    def __add__(self, other: "Noise") -> "Noise":
        return Noise(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


class Lender(NamedTuple):
    """One block, with its flows from kinds."""

    block: Block
    flows: Flows
    neighbourhood: Neighbourhood
    correction: Correction | None


class Reach(NamedTuple):
    """For each kind, sums over the donors that it borrows from, for a correction's variance.

    Attributes:
        weight: of their weight; `noise` has it times their squared contrasts.
        added: of the squares of the corrections to their weights.
    """

    weight: Floats
    noise: Floats
    added: Floats
