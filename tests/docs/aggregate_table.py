"""The manual's table of aggregates, made from their declarations."""

import re

from nnquery._aggregates import AGGREGATES
from nnquery._polars import spellings
from tests.docs.pages import ROOT

PAGE = ROOT / "docs" / "expressions.md"
_PLACE = re.compile(r"(<!-- generated: .*? -->\n).*?(<!-- end -->)", re.DOTALL)


def with_current_table(text):
    """The page's text, with the table as the code now gives it."""
    updated, places = _PLACE.subn(lambda place: f"{place[1]}\n{_table()}\n{place[2]}", text)
    assert places == 1, "the page has lost the markers around its table"
    return updated


def _table():
    rows = [("Aggregate", "Value", "Polars", "SQL"), ("---",) * 4]
    for name, aggregate in AGGREGATES.items():
        if aggregate.family == "rows":
            continue
        methods = [m.__name__ for m, spelling in spellings._PLAIN if spelling.function == name]
        polars = dict.fromkeys([*aggregate.polars, *methods])
        sql = ["count(DISTINCT x)"] if name == "count_distinct" else aggregate.sql
        rows.append((name.replace("_", " "), aggregate.meaning, _listed(polars), _listed(sql)))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _listed(names):
    return ", ".join(f"`{name}`" for name in names) or "none"
