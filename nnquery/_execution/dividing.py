"""Covariates whose gaps divide the recipients of a learned distance.

No model can lean on a covariate that many recipients lack and hardly any donor does. But those who
have it should be matched on it. So it gets a bit in the pattern, and each side a model of its own.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nnquery import _limits
from nnquery._arrays import Bools, Floats, Ints, sum_by
from nnquery._execution.cells import Cells
from nnquery._findings.learning import AbsentCovariate
from nnquery._matching.learned.absent_covariates import enough_to_divide, is_too_absent
from nnquery._planning.options import Dividing, Options
from nnquery._planning.plan import Plan, scan_name
from nnquery._table.batches import Batch
from nnquery._table.columns import is_absent
from nnquery._table.patterns import Patterns
from nnquery._thresholds import DIVIDING_COVARIATES, FEWEST_ABSENT, LEARNED_PATTERNS


@dataclass(frozen=True)
class GapCounts:
    """Under a learned distance, the gaps of each covariate in the rows that lack a missing column,
    and in those that have it. `onto` has one such pair of sides, under the column None."""

    of_recipients: Counter[Dividing] = field(default_factory=Counter)
    of_donors: Counter[Dividing] = field(default_factory=Counter)

    @classmethod
    def of(cls, batch: Batch) -> "GapCounts":
        """Those of one batch."""
        found, options = cls(), batch.plan.options
        names = options.on if options.scale == "learned" else ()
        gaps = {n: flags for n in names if (flags := is_absent(batch.frame[scan_name(n)])).any()}
        for column in _columns(options) if gaps else ():
            sides = _sides(Patterns(batch.plan), batch.pattern, column)
            for counter, side in zip((found.of_recipients, found.of_donors), sides, strict=True):
                for name, flags in gaps.items():
                    counter[Dividing(column, name)] = int(np.count_nonzero(flags & side))
        return found

    def __add__(self, other: "GapCounts") -> "GapCounts":
        return GapCounts(self.of_recipients + other.of_recipients, self.of_donors + other.of_donors)

    def candidates(self, plan: Plan, patterns: Ints, rows: Floats) -> tuple[Dividing, ...]:
        """The covariates that enough recipients lack, as donors seldom do, and enough have.

        Args:
            patterns: those of the table, with the `rows` that have each.
        """
        options, found = plan.options, dict[Dividing, float]()
        for column in _columns(options) if self.of_recipients else ():
            sides = _sides(Patterns(plan), patterns, column)
            recipients, donors = (max(rows[side].sum(), 1) for side in sides)
            enough = enough_to_divide(recipients)
            for each in (Dividing(column, name) for name in sorted(options.on)):
                gaps, theirs = np.array([self.of_recipients[each]]), self.of_donors[each] / donors
                if (count := _ill_served(gaps, recipients, theirs)) >= enough:
                    found[each] = count
        # Columns with as many gaps mostly have the same ones, so one of each such set comes first.
        seen, order = Counter[float](), dict[str, tuple[int, float]]()
        for each, count in found.items():
            order.setdefault(each.covariate, (seen[count], -count))
            seen[count] += 1
        free = _limits.MISSING_COLUMNS - len(options.applies_columns) - len(plan.missing_columns)
        kept = sorted(order, key=order.__getitem__)[: min(DIVIDING_COVARIATES, free)]
        return tuple(each for each in found if each.covariate in kept)


def worth_dividing(
    bits: Sequence[int], patterns: Ints, rows: Floats, is_donor: Bools, parts: Ints
) -> int:
    """Those of some covariates' bits that each spare many recipients a model which serves them ill.

    Args:
        patterns: those of the table, with the `rows` that have each.
        parts: for each, the bits that divide it already; or 0 if it does not borrow.
    """
    of_donors = {bit: _share(bit, patterns, rows * is_donor) for bit in bits}
    patterns, rows, parts, chosen = patterns[parts != 0], rows[parts != 0], parts[parts != 0], 0

    def part_of(more: int) -> Ints:
        return np.unique(parts | (patterns & more), return_inverse=True)[1]

    def ill_served(bit: int) -> float:
        part = part_of(chosen)
        gaps, sizes = (sum_by(part, each, 0) for each in (rows * (patterns & bit != 0), rows))
        is_affordable = part_of(chosen | bit).max(initial=0) < LEARNED_PATTERNS
        return _ill_served(gaps, sizes, of_donors[bit]) if is_affordable else 0

    enough = enough_to_divide(rows.sum())
    while ill_served(best := max(bits, key=ill_served)) >= enough:
        chosen |= best
    return chosen


def lacked_by_most(plan: Plan, patterns: Ints, rows: Floats, cells: Cells) -> list[AbsentCovariate]:
    """The dividing covariates that most recipients lack, in the table and in the query's rows."""
    bits, found = cells.patterns, []
    matched = {name for match in plan.matches for name in (None, *match.columns)}
    for column, name in (each for each in plan.options.dividing if each.column in matched):
        bit, shares = bits.gaps[name], []
        for pattern, size in ((patterns, rows), (cells.pattern, cells.rows)):
            borrows = _sides(bits, pattern, column)[0] & bits.is_recipient(pattern)
            shares.append(_share(bit, pattern, size * borrows))
        if min(shares) > 1 / 2:
            theirs = _share(bit, patterns, rows * _sides(bits, patterns, column)[1])
            found.append(AbsentCovariate(name, shares[1], theirs, "dividing"))
    return found


def _share(bit: int, patterns: Ints, rows: Floats) -> float:
    return float(rows[patterns & bit != 0].sum() / max(rows.sum(), 1))


def _ill_served(gaps: Floats, recipients: Floats | float, of_donors: float) -> float:
    """In some parts, the recipients that one model serves ill: it suits the larger side."""
    is_divisible = (gaps >= FEWEST_ABSENT) & is_too_absent(gaps / recipients, of_donors)
    return float(np.sum(np.minimum(gaps, recipients - gaps) * is_divisible))


def _columns(options: Options) -> Sequence[str | None]:
    return [None] if options.source == "onto" else options.columns


def _sides(patterns: Patterns, pattern: Ints, column: str | None) -> tuple[Bools, Bools]:
    """Whether each row borrows a column, and whether it lends it."""
    columns = () if column is None else (column,)
    return ~patterns.is_complete(pattern, columns), patterns.is_donor(pattern, columns)
