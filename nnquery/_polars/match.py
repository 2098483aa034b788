"""A match that is kept, to be asked many questions.

The executor loads NumPy and SciPy, so it is imported when first needed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, cast, overload

import polars as pl

from nnquery._errors import InputError, listing
from nnquery._frames import Frame
from nnquery._planning.design import Design
from nnquery._planning.options import Options, read_options
from nnquery._polars.query import Query
from nnquery._polars.selection import empty_columns
from nnquery._polars.sources import Source, opened
from nnquery._polars.steps import Steps
from nnquery._polars.two_tables import TwoTables, two_tables

Rows = Literal["missing", "all"]
Unmatched = Literal["raise", "drop"]


@dataclass(frozen=True, eq=False, repr=False)
class Match:
    """A table with its encoding, its index and its links. It comes from `nnquery.fit`.

    It never changes. Threads can share it, and it can be pickled for a worker that has the same
    version of nnquery. A pickle is no way to store it.
    """

    _source: Source
    _given: Mapping[str, object]

    def __repr__(self) -> str:
        options = self._source.options
        matched = f"on={list(options.on)}, exact={list(options.exact)}, k={options.k}"
        return (
            f"<nnquery Match: {listing(options.columns)} in {self._frame.height:,} rows, {matched}>"
        )

    def missing(self) -> Query[pl.DataFrame]:
        """Query the rows that lack a value, as `nnquery.missing` would."""
        return Query(Steps.of(self._source))

    def all_rows(self) -> Query[pl.DataFrame]:
        """Query every row, as `nnquery.all_rows` would."""
        options = replace(self._source.options, source="all_rows")
        return Query(Steps.of(replace(self._source, options=options)))

    @overload
    def onto(  # type: ignore[overload-overlap]
        self, recipients: pl.LazyFrame, *, design: Design | None = None
    ) -> Query[pl.LazyFrame]: ...
    @overload
    def onto(self, recipients: object, *, design: Design | None = None) -> Query[pl.DataFrame]: ...
    def onto(self, recipients: object, *, design: Design | None = None) -> Query[Any]:
        """Query the rows of another table, which borrow from this one.

        Unlike `nnquery.onto`, it keeps the scale and the medians of the fitted table. So a row's
        donors never depend on the other new rows.

        Args:
            recipients: a table or Parquet files, with the columns of `on` and `exact`.
            design: that table's. The donors keep the design that the match was fitted with.
        """
        frame, origin = opened(recipients)
        designs = {"design": design, "donor_design": next(iter(self._source.options.designs), None)}
        tables = self._stacked(self._frame, frame, {**self._given, **designs})
        self._warn_of_unused_values(frame)
        return Query(Steps.of(replace(tables, origins=(self._frame, origin))))

    def weights(
        self, *, rows: Rows = "missing", onto: object = None, unmatched: Unmatched | None = None
    ) -> pl.DataFrame:
        """The donors with their `nnw_weight`, as `nnquery.weights` gives them.

        Args:
            rows: `"all"` adds each donor's own weight.
            onto: another table, whose rows are the recipients in place of this one's.
            unmatched: `"raise"` or `"drop"`. The default is `"drop"` only if the match has that.
        """
        from nnquery._answers.pairs import WEIGHT
        from nnquery._answers.weights import bare_plan, weigh_donors
        from nnquery._polars.weights import require_unused, weighted_donors, with_weights

        options = self._table_options(rows, unmatched)
        if onto is None:
            return cast(pl.DataFrame, weighted_donors(replace(self._source, options=options)))
        require_unused(self._frame.columns, [WEIGHT])
        self._warn_of_unused_values(recipients := opened(onto)[0])
        tables = self._matched_columns(recipients, options)
        found = weigh_donors(bare_plan(tables.options, options.columns), tables.table())
        return with_weights(self._source.local_table().masked(self._frame[found.rows]), found)

    def pairs(
        self, *, rows: Rows = "missing", onto: object = None, unmatched: Unmatched | None = None
    ) -> pl.DataFrame:
        """A row for each recipient and donor, as `nnquery.pairs` gives them.

        The arguments are those of `weights`. With `onto`, `nnw_row` is a position in that table.
        """
        from nnquery._answers import pairs
        from nnquery._answers.weights import bare_plan
        from nnquery._polars.weights import paired_rows, require_unused, with_borrowed
        from nnquery._table.columns import is_absent

        options = self._table_options(rows, unmatched)
        if onto is None:
            return cast(pl.DataFrame, paired_rows(replace(self._source, options=options)))
        if rows == "all":
            raise InputError('With `onto`, every row is a recipient. Leave out rows="all".')
        recipients = opened(onto)[0].lazy().collect()
        require_unused(recipients.columns, pairs.SCHEMA)
        for name in set(options.columns).intersection(recipients.columns):
            if not is_absent(recipients[name].alias("")).all():
                raise InputError(
                    f"The second table has values of {name!r}, which borrowed ones would replace. "
                    "Drop or rename that column, or keep only the rows that lack it."
                )
        tables = self._matched_columns(recipients, options)
        plan = bare_plan(tables.options, options.columns)
        found, findings = pairs.find_pairs(plan, tables.table())
        findings.warn()
        found = found.with_columns(pl.col(pairs.RECIPIENT) - self._frame.height)
        donors = self._source.local_table().masked(self._frame)
        return with_borrowed(recipients, donors, found, options.columns)

    @property
    def _frame(self) -> pl.DataFrame:
        return cast(pl.DataFrame, self._source.frame)

    def _warn_of_unused_values(self, recipients: Frame) -> None:
        from nnquery._findings import report
        from nnquery._findings.meaning import UnusedValues

        fitted = self._source.options
        informing = fitted.columns if fitted.scale == "learned" else fitted.informing
        if len(fitted.columns) < 2 or not informing:
            return
        present = [name for name in fitted.columns if name in recipients.collect_schema()]
        has = set(present).difference(empty_columns(recipients, present))
        if len(has) < len(fitted.columns) and not has.isdisjoint(informing):
            report(UnusedValues(tuple(name for name in informing if name in has)))

    def _table_options(self, rows: Rows, unmatched: Unmatched | None) -> Options:
        fitted = self._source.options
        given = {n: value for n, value in self._given.items() if n not in ("keys", "auto_exact")}
        unmatched = unmatched or ("drop" if fitted.unmatched == "drop" else "raise")
        given |= {"on": (*fitted.on, *fitted.informing), "rows": rows, "unmatched": unmatched}
        options = read_options("weights", fitted.columns, given, self._source.schema)
        return replace(options, offered_strata=fitted.offered_strata)

    def _stacked(self, donors: Frame, recipients: Frame, given: Mapping[str, object]) -> TwoTables:
        tables, schema = two_tables(donors, recipients, given), recipients.collect_schema()
        strata = tuple(name for name in self._source.options.offered_strata if name in schema)
        options = replace(tables.options, offered_strata=strata)
        return replace(tables, options=options, kept=self._source.kept)

    def _matched_columns(self, recipients: Frame, options: Options) -> TwoTables:
        """Both tables, of which the second has only what it is matched and weighted by."""
        used = {*options.on, *options.exact, options.weight, *options.applies_columns}
        used.update(options.offered_strata)
        names = [name for name in recipients.collect_schema() if name in used]
        narrow = recipients.select(pl.selectors.by_name(names))
        tables = self._stacked(self._frame, narrow, {**self._given, "unmatched": options.unmatched})
        return replace(tables, options=replace(tables.options, rows=options.rows))


def fitted(source: Source, given: Mapping[str, object]) -> Match:
    """Read a source's table, and match it."""
    import numpy as np

    from nnquery._answers.fitting import fit_match
    from nnquery._answers.weights import bare_plan
    from nnquery._findings import report

    if isinstance(source.frame, pl.LazyFrame):
        frame = source.frame.collect()
    else:
        # A copy, since a frame may share its memory with arrays that their owner goes on to change.
        frame = source.frame[np.arange(source.frame.height)]
    source = replace(source, frame=frame, origins=(frame,), client=None)
    run, _ = fit_match(bare_plan(source.options), source.table())
    report(*run.table_findings())
    # Names as they were read, which a later change to the caller's lists cannot reach.
    options = source.options
    applies = options.applies if isinstance(options.applies, str) else dict(options.applies) or None
    names = {"on": options.on, "exact": options.exact, "weight": options.weight, "applies": applies}
    others = {name: value for name, value in given.items() if name != "design"}
    return Match(replace(source, kept=run.fitted), {**others, **names})
