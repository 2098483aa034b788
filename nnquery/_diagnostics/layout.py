"""What a printed report shows, and its forms as text and as HTML."""

import textwrap
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

import polars as pl

from nnquery._diagnostics.balance import balance_labels, least_balanced
from nnquery._diagnostics.diagnosis import Diagnosis
from nnquery._diagnostics.frames import as_text
from nnquery._diagnostics.summary import importance_of, omitted_of, summary_of
from nnquery._diagnostics.verdict import headline, remarks

_WIDTH, _CELL_WIDTH = 96, 72
_ROWS, _COVARIATES, _DONORS, _DONOR_COLUMNS = 10, 15, 5, 9


class _Section(NamedTuple):
    title: str
    table: pl.DataFrame


def as_plain_text(diagnosis: Diagnosis) -> str:
    """The report for a terminal."""
    concerns = list(map(str, diagnosis.findings))
    verdict = [
        _wrapped(headline(diagnosis)),
        *(_wrapped(concern, "- ") for concern in concerns),
    ]
    parts = [_wrapped(_title(diagnosis)), "\n".join(verdict), *map(_wrapped, remarks(diagnosis))]
    for title, table in _sections(diagnosis):
        columns = []
        for column in table:
            cells = [_one_line(cell) for cell in (column.name, *_cells(column))]
            align = str.rjust if column.dtype.is_numeric() else str.ljust
            columns.append([align(cell, max(map(len, cells))) for cell in cells])
        lines = ("  " + "  ".join(row).rstrip() for row in zip(*columns, strict=True))
        parts.append("\n".join([title, *lines]))
    return "\n\n".join(parts)


def as_html(diagnosis: Diagnosis) -> str:
    """The report for a notebook. All text is escaped, and MathJax is told to leave `$` alone."""
    concerns = list(map(str, diagnosis.findings))
    parts = [
        f"<p>{escape(_title(diagnosis))}</p>",
        f"<p><strong>{escape(headline(diagnosis))}</strong></p>",
        f"<ul>{''.join(f'<li>{escape(c)}</li>' for c in concerns)}</ul>" if concerns else "",
        *(f"<p>{escape(remark)}</p>" for remark in remarks(diagnosis)),
    ]
    for title, table in _sections(diagnosis):
        columns = []
        for column in table:
            style = f'style="text-align: {"right" if column.dtype.is_numeric() else "left"}"'
            cells = (f"<td {style}>{escape(cell)}</td>" for cell in _cells(column))
            columns.append([f"<th {style}>{escape(column.name)}</th>", *cells])
        head, *body = (f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
        parts.append(
            f"<details open><summary>{escape(title)}</summary>"
            f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table></details>"
        )
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _title(diagnosis: Diagnosis) -> str:
    plan, options = diagnosis.plan, diagnosis.plan.options
    strata = [field.text for field in diagnosis.added_strata]
    clauses: Sequence[tuple[str, Sequence[str]]] = (
        ("Match for", diagnosis.match.columns or ["the second table"]),
        ("on", (*options.on, *options.informing)),
        ("within", list(dict.fromkeys([*options.exact, *strata]))),
        ("where", [field.text for field in plan.selectors]),
        ("weighted by", [] if options.weight is None else [options.weight]),
    )
    said = [f"{word} {', '.join(names)}" for word, names in clauses if names]
    said += [f"k = {options.k}", *[options.scale] * (options.scale in ("learned", "mahalanobis"))]
    said += [] if options.max_distance is None else [f"no further than {options.max_distance:g}"]
    return "; ".join([*said, *["debiased"] * options.debias])


def _sections(diagnosis: Diagnosis) -> Iterator[_Section]:
    if not diagnosis.blocks:
        return
    yield _Section("Summary", summary_of(diagnosis).head(-1))
    if not (balance := diagnosis.balance).is_empty():
        shown = least_balanced(balance, _COVARIATES)
        shown = shown.with_columns(covariate=balance_labels(shown)).drop("level")
        yield _some("Balance", shown, balance, "that differ most")
    # With one missing column, the title has named it.
    named = ["column"] * (len(diagnosis.match.columns) == 1)
    if (importance := importance_of(diagnosis).drop(named)).height > 1:
        shown = importance.filter(pl.col("importance").rank("ordinal", descending=True) <= _ROWS)
        yield _some("Importance", shown, importance, "that matter most")
    if not (omitted := omitted_of(diagnosis).drop(named)).is_empty():
        yield _some("Omitted", omitted.head(_ROWS), omitted, "that predict most")
    if (strata := diagnosis.strata).height > 1:
        worst = strata.sort(
            -pl.col("unmatched"), -pl.col("recipients") / pl.col("donors"), maintain_order=True
        )
        shown = strata if strata.height <= _ROWS else worst.head(_ROWS)
        yield _some("Strata", shown, strata, "shortest of donors")
    if diagnosis.plan.own_keys:
        groups = diagnosis.groups
        worst = groups.sort(
            pl.col("recipients") == 0, pl.col("effective_donors"), maintain_order=True
        )
        shown = groups if groups.height <= _ROWS else worst.head(_ROWS)
        yield _some("Groups", shown, groups, "with fewest effective donors")
    if not (donors := diagnosis.used_donors(_DONORS)).is_empty():
        yield _Section("Most-used donors", donors[:, :_DONOR_COLUMNS])


def _some(title: str, shown: pl.DataFrame, whole: pl.DataFrame, which: str) -> _Section:
    if shown.height < whole.height:
        title += f": the {shown.height} of {whole.height:,} {which}"
    return _Section(title, shown)


def _cells(column: pl.Series) -> list[str]:
    if column.name.startswith("smd_") and column.dtype.is_float():
        return ["null" if value is None else f"{value:z.3f}" for value in column]
    if column.dtype.is_float():
        return ["null" if value is None else _number(value) for value in column]
    return as_text(column).to_list()


def _number(value: float) -> str:
    """Four significant digits, but every digit before the point."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _printable(text: str) -> str:
    """Control characters in the data must not reach the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _one_line(cell: str) -> str:
    cell = _printable(cell)
    return cell if len(cell) <= _CELL_WIDTH else cell[: _CELL_WIDTH - 3] + "..."


def _wrapped(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        _printable(text),
        _WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_on_hyphens=False,
    )
