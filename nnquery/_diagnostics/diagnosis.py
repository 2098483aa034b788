"""One match, examined."""

import operator
from collections import Counter
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
import polars as pl

from nnquery import _progress
from nnquery._answers.overcorrection import raking_findings
from nnquery._answers.pairs import DISTANCE, DONOR, RECIPIENT, SHARE, list_pairs
from nnquery._arrays import Floats, effective_size, sum_by
from nnquery._diagnostics.balance import Covariate, balance_table, covariates_of, sums_of
from nnquery._diagnostics.distances import Distances
from nnquery._diagnostics.frames import RANKED_DIGITS, keyed
from nnquery._diagnostics.judgement import Judgement
from nnquery._diagnostics.predictors import Predictors, Schema, find_predictors
from nnquery._diagnostics.recipients import describe_recipients
from nnquery._diagnostics.signs import CellSigns
from nnquery._distinct import Distinct
from nnquery._errors import InputError
from nnquery._execution.blocks import Block
from nnquery._execution.run import Run, run_locally
from nnquery._execution.shard import Shard
from nnquery._findings import Finding, by_category
from nnquery._findings.diagnosis import UnmatchedIsError
from nnquery._findings.matching import Unmatched
from nnquery._matching.learned.axes import LearnedAxes
from nnquery._planning.options import read_intervals
from nnquery._planning.plan import Field, Marker, Plan, PlannedMatch, scan_name
from nnquery._planning.planner import make_plan
from nnquery._table.batches import ROW, keep_rows, passes_all, weights_of
from nnquery._table.columns import nan_as_null
from nnquery._table.interface import Table
from nnquery._table.rereading import read_rows_again


def diagnoses(plan: Plan, table: Table, schema: Schema) -> list["Diagnosis"]:
    """Examine each of a plan's searches. `schema` has the type of each column of the table."""
    outputs = [replace(each.output, interval=True) for each in plan.outputs if each.match]
    intervals = plan.query.intervals or read_intervals(plan.options)
    plan = make_plan(replace(plan.query, outputs=tuple(outputs), intervals=intervals))
    if not outputs and len(plan.options.columns) == 1:
        # `onto` reads no missing column unless asked, but any borrowed output reads this one.
        plan = replace(plan, matches=(replace(plan.matches[0], columns=plan.options.columns),))
    # The figures are of the plain match, whatever further terms an output balances.
    plan = replace(plan, matches=tuple(dict.fromkeys((*plan.matches, *plan.searches))))
    run, shard = run_locally(plan, table)
    return [Diagnosis(run, shard, match, table, schema) for match in run.plan.searches]


class Diagnosis:
    """The figures of one match.

    Attributes:
        donors: the rows that it can use. Each array of weights has an entry for each.
        own_weights: their survey weights, or ones.
        block_weights: what each block's recipients hand to them, with `debias` corrected.
        raw_weights: what all the recipients hand to them; `weights` is the same, corrected.
        pairs: the number of pairs of a recipient and one of its donors.
    """

    def __init__(
        self, run: Run, shard: Shard, match: PlannedMatch, table: Table, schema: Schema
    ) -> None:
        self.run, self.shard, self.match = run, shard, match
        self.table, self._schema = table, schema
        self.plan = plan = run.plan
        self.coverage, linked = run.coverage[match], shard.linked(match)
        self.blocks = [block for block, _ in linked]
        self._filters = plan.donor_filters_of(match)
        self._is_donor = shard.is_donor(match) & passes_all(plan, self._filters, shard.donors)
        self.donors = keep_rows(shard.donors, self._is_donor)
        own = weights_of(plan.options, self.donors)
        self.own_weights = np.ones(self.donors.height) if own is None else own
        self.corrections = shard.corrections(match, np.ones(run.cells.size, dtype=np.bool_))
        raw, self.block_weights = self._block_weights(False), self._block_weights(True)
        self.raw_weights = sum(raw, np.zeros(self.donors.height))
        self.weights = sum(self.block_weights, np.zeros(self.donors.height))

        covariates = [
            [c for c in covariates_of(run, block, self.donors) if c.key[0] not in _absent(block)]
            for block in self.blocks
        ]
        self._recipients = describe_recipients(run, list(zip(self.blocks, covariates, strict=True)))
        self.pairs = sum(part.pairs for part in self._recipients)
        self.distances = reduce(
            operator.add,
            (part.distances for part in self._recipients),
            Distances(np.zeros(0), np.zeros(0)),
        )
        self.balance = self._balance(covariates, raw)
        self._signs = CellSigns(linked, self.corrections, shard.donors.height, run.cells.size)
        self.signs = self._signs.overall(self.weights)
        self.judgement = Judgement.of(run, shard, match)

    @cached_property
    def findings(self) -> list[Finding]:
        """What the query and its intervals would warn of, each once and the worst first."""
        found = [
            UnmatchedIsError(**each.figures)
            if isinstance(each, Unmatched) and each.policy == "raise"
            else each
            for each in (*self.run.table_findings(), *self.coverage.findings(self.plan))
        ]
        # An interval has a doubt of its own about raking.
        found += self.judgement.findings
        found += [] if self.judgement.judged else raking_findings(self.corrections.values())
        ranked = (each for category in by_category(found).values() for each in category)
        return list({str(each): each for each in ranked}.values())

    @cached_property
    def predictors(self) -> list[Predictors]:
        """What predicts each column that is borrowed. It takes a pass over the table."""
        if not (columns := self.borrowed_columns):
            return []
        with _progress.watched():
            return list(find_predictors(self.run, self.match, self.table, self._schema, columns))

    @property
    def absent(self) -> dict[str, int]:
        """For each covariate, how many recipients are matched without it."""
        found = Counter[str]()
        for block in self.blocks:
            found.update(dict.fromkeys(_absent(block), int(self.run.cells.rows[block.cells].sum())))
        return found

    @property
    def label(self) -> str:
        """Tells it from the query's other matches."""
        within = ", ".join(field.text for field in self.match.strata)
        return ", ".join(self.match.columns) + (f" within {within}" if within else "")

    @property
    def added_strata(self) -> list[Field]:
        """The keys within which every block borrows. A learned match lets go of thin ones."""
        plan, blocks = self.plan, self.blocks
        firm = (f for f in self.match.strata if all(plan.names[f] in b.strata for b in blocks))
        # A filter's stratum is the same for every row here.
        return [field for field in firm if field not in self._filters]

    @cached_property
    def strata(self) -> pl.DataFrame:
        """The donors and recipients in each stratum."""
        plan = self.plan
        exact = [Field(name) for name in plan.options.exact]
        fields = list(dict.fromkeys([*exact, *self.added_strata]))
        counts = [part.strata for part in self._recipients]
        frames, ends = [self.donors, *counts], self.donors.height
        strata = Distinct(
            [
                pl.concat([nan_as_null(frame[plan.names[field]]) for frame in frames])
                for field in fields
            ],
            sum(frame.height for frame in frames),
        )
        of_donor, size = strata.codes[:ends], strata.size if fields else 1

        def recipients(name: str) -> Floats:
            amounts = np.concatenate([np.zeros(0), *(part[name].to_numpy() for part in counts)])
            return sum_by(strata.codes[ends:], amounts, size)

        numbers = {
            "donors": sum_by(of_donor, None, size),
            "recipients": recipients("recipients"),
            "unmatched": recipients("unmatched"),
            "donors_used": sum_by(of_donor[self.raw_weights > 0], None, size),
        }
        return keyed(
            (key.alias(field.text) for key, field in zip(strata.columns, fields, strict=True)),
            {name: values.astype(np.int64) for name, values in numbers.items()}
            | {
                "effective_donors": effective_size(
                    *(sum_by(of_donor, self.weights**n, size) for n in (1, 2))
                )
            },
        )

    @cached_property
    def groups(self) -> pl.DataFrame:
        """The recipients and the signs of each group of the own keys."""
        cells, signs, own_keys = self.run.cells, self.signs, self.plan.own_keys
        groups = Distinct([cells.column(key).alias(key.text) for key in own_keys], cells.size)
        if own_keys:
            signs = self._signs.grouped(groups.codes, groups.size)
        recipients = sum((cells.rows * block.cells for block in self.blocks), np.zeros(cells.size))
        counts = {"recipients": recipients, "unmatched": self.coverage.unmatched}
        size = len(signs.effective)
        bias = np.full(size, np.nan)
        bias[groups.codes] = self.judgement.bias
        figures = {"effective_donors": signs.effective, "bias": bias, "renyi2": signs.renyi}
        return keyed(
            groups.columns,
            {name: sum_by(groups.codes, n, size).astype(np.int64) for name, n in counts.items()}
            | {name: pl.Series(values).fill_nan(None) for name, values in figures.items()},
        )

    def used_donors(self, most: int | None = None) -> pl.DataFrame:
        """The donors that have weight, heaviest first, with their missing and matched columns."""
        plan, options = self.plan, self.plan.options
        used = np.flatnonzero(self.weights)
        rounded = pl.Series(self.weights[used]).round_sig_figs(RANKED_DIGITS)
        ranked = pl.DataFrame({"position": used, "weight": rounded})
        if most is not None:
            ranked = ranked.top_k(most, by=["weight", "position"], reverse=[False, True])
        order = ranked.sort("weight", "position", descending=[True, False])["position"].to_numpy()
        names = dict.fromkeys((*plan.missing_columns, *options.on, *options.exact))
        figures = {
            "row": self.donors[ROW].gather(order).cast(pl.Int64),
            "weight": self.weights[order],
            "share": self.weights[order] / (self.weights.sum() or 1),
        }
        frame = keyed((self.donors[scan_name(n)].gather(order).alias(n) for n in names), figures)
        return frame[[*figures, *frame.columns[: len(names)]]]

    @property
    def borrowed_columns(self) -> list[str]:
        """The missing columns that some matched recipient lacks."""
        return [name for name in self.match.columns if self.weights_for(name).any()]

    def weights_for(self, column: str) -> Floats:
        """The weights that come from the recipients that lack one of the missing columns."""
        weights = np.zeros(self.donors.height)
        for block, amounts in zip(self.blocks, self.block_weights, strict=True):
            if column in self.run.cells.patterns.lacked(block.pattern):
                weights += amounts
        return weights

    def donor_column(self, name: str) -> pl.Series:
        """The donors' values of a column. One that the match did not keep is read now."""
        if scan_name(name) in self.donors.columns:
            return self.donors[scan_name(name)].alias(name)
        known = {Field(each): self.donors[scan_name(each)] for each in self.plan.match_columns}
        try:
            found = read_rows_again(self.table, {"values": Field(name)}, self.donors[ROW], known)
        except pl.exceptions.ColumnNotFoundError:
            raise InputError(f"The table has no column {name!r}. Check its spelling.") from None
        return found["values"].alias(name)

    def matches(self) -> pl.DataFrame:
        """The pairs, by their rows' numbers. For `onto`, each table's rows count from 0."""
        pairs, before = list_pairs(self.run, self.shard, self.match), 0
        if self.plan.options.source == "onto":
            batches = self.table.scan({"marker": Field(Marker.IS_RECIPIENT)})
            before = sum(batch.height - int(batch["marker"].sum()) for batch in batches)
        return pairs.select(
            recipient=pl.col(RECIPIENT) - before, donor=DONOR, share=SHARE, distance=DISTANCE
        )

    def _block_weights(self, corrected: bool) -> list[Floats]:
        weights = np.zeros((len(self.blocks), self.shard.donors.height))
        amounts = self.shard.block_weights(self.match, corrected=corrected)
        for row, block, each in zip(weights, self.blocks, amounts, strict=True):
            row[block.rows] = each
        return list(weights[:, self._is_donor])

    def _balance(self, covariates: list[list[Covariate]], raw: list[Floats]) -> pl.DataFrame:
        """A missing column counts only for the blocks that have it, and are matched on it."""
        options = self.plan.options
        totals: dict[tuple[str, bool], tuple[Covariate, Floats]] = {}
        for block, described in enumerate(self._recipients):
            weightings = [
                self.own_weights,
                raw[block],
                *[self.block_weights[block]] * options.debias,
            ]
            for covariate, own in zip(covariates[block], described.sums, strict=True):
                sums = np.concatenate([own, sums_of(covariate, self.donors, weightings)])
                _, earlier = totals.get(covariate.key, (covariate, 0))
                totals[covariate.key] = covariate, sums + earlier
        order = (*options.on, *options.exact, *options.columns)
        return balance_table(list(totals.values()), order, debias=options.debias)


def _absent(block: Block) -> tuple[str, ...]:
    axes = block.metric.axes
    return axes.learned.absent if isinstance(axes, LearnedAxes) else ()
