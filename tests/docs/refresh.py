"""Rewrite the outputs and the generated table in some pages, or in all. Read the diff afterwards.

Usage: python -m tests.docs.refresh [PAGE ...]
"""

import sys
import textwrap
from pathlib import Path

from tests.docs import aggregate_table
from tests.docs.pages import PAGES, run_examples


def refresh(page):
    text = page.read_text(encoding="utf-8")
    for example in reversed(run_examples(page)):
        if example.shown is not None:
            start, end = example.span
            text = text[:start] + textwrap.indent(example.printed, example.indent) + text[end:]
    if page == aggregate_table.PAGE:
        text = aggregate_table.with_current_table(text)
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        refresh(page)
