"""The README and the manual show what the code does."""

import re
import runpy

import pytest

from nnquery import _limits
from nnquery._polars.nodes import EXPRESSION_PARTS
from tests.docs import aggregate_table
from tests.docs.pages import MANUAL, PAGES, ROOT, run_examples

README = (ROOT / "README.md").read_text(encoding="utf-8")
REFRESH = "If the change is meant, run `make refresh`."


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text(encoding="utf-8")],
    ids=lambda page: page.name,
)
def test_examples_print_what_the_page_shows(page):
    examples = run_examples(page)
    assert len(examples) == page.read_text(encoding="utf-8").count("```python")
    for example in examples:
        if example.shown is not None:
            assert example.printed == example.shown, f"{page.name}:{example.line}. {REFRESH}"


def test_each_output_belongs_to_the_block_before_it(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 1\n```\nProse.\n```text\nno output\n```\n"
        "```py\nnot run\n```\n"
        "- ```\n  ```python\n  print(x + 1)\n  ```\n\n  ```text\n  3\n  ```\n"
    )
    assert [(each.printed, each.shown) for each in run_examples(page)] == [
        ("", None),
        ("2\n", "3\n"),
    ]


def test_the_readme_shows_what_the_quickstart_prints(capsys):
    names = runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    lacking = names["workers"]["realrinc"].null_count()
    assert names["estimated"]["not_reported"].sum() == lacking > 0
    assert f"```text\n{capsys.readouterr().out}```" in README


def test_the_table_of_aggregates_is_current():
    text = aggregate_table.PAGE.read_text(encoding="utf-8")
    assert text == aggregate_table.with_current_table(text), REFRESH


# Words from each limit's row in the table of limits.
LIMIT_ROWS = {
    "COVARIATES": "columns in `on`",
    "LEARNED_COVARIATES": "of a learned distance",
    "K": "`k`",
    "MISSING_COLUMNS": "missing columns in one query",
    "TESTED_COLUMNS": "tested for null",
    "MANY_LEVEL_COVARIATES": "text covariates",
    "MAHALANOBIS_COORDINATES": "mahalanobis",
    "EXPRESSION_DEPTH": "levels of nesting",
    "EXPRESSION_PARTS": "parts of a Polars expression",
    "GROUPING_SETS": "grouping sets",
    "JOINED_GROUPS": "join that repeats rows",
    "OVERLAPPING_WINDOWS": "windows of `group_by_dynamic`",
    "LINKS": "links from recipients",
    "TIED_LINKS": "that tie across",
    "INDEXED_VALUES": "patterns of gaps",
    "WEIGHTED_ROWS": "rows in the weighted table",
    "INTERVAL_PAIRS": "for intervals",
    "QUANTILE_PAIRS": "for a quantile",
    "BRANCHES": "own conditions",
    "MODEL_TERMS": "terms in a regression",
    "MODEL_VALUES": "values in the rows of a regression",
    "DESCRIBED_LEVELS": "in `describe`",
    "LISTED_PAIRS": "a recipient and a donor",
}


def test_each_limit_stands_in_its_own_row_of_the_table():
    text = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.+?) \| ([\d,]+) \|", text, re.MULTILINE)
    stated = {name: value for name, value in vars(_limits).items() if name.isupper()}
    del stated["_LARGE_STEP"]
    stated["EXPRESSION_PARTS"] = EXPRESSION_PARTS
    shown = {
        name: [cell for what, cell in rows if words in what] for name, words in LIMIT_ROWS.items()
    }
    assert shown == {name: [f"{value:,}"] for name, value in stated.items()}
    assert len(rows) == len(stated)


def test_the_readme_lists_every_page():
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in README] == []


# MkDocs checks the links of the manual itself.
@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_links_lead_to_files(name):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / name).read_text(encoding="utf-8"))
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []
