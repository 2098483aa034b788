"""The manual's pages, and the examples in them.

A page's `python` blocks run in order, in one namespace and an empty working directory. A `text`
block straight after one shows what it prints. A `py` block is not run.
"""

import contextlib
import io
import re
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import polars as pl

import nnquery
from nnquery._settings import Settings

ROOT = Path(__file__).resolve().parents[2]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]

_EXAMPLE = re.compile(
    r"^(?P<indent> *)```python\n(?P<code>.*?)^(?P=indent)```$"
    r"(?:\s*^(?P=indent)```text\n(?P<shown>.*?)^(?P=indent)```$)?",
    re.DOTALL | re.MULTILINE,
)


@dataclass(frozen=True)
class Example:
    """A block that has run. `span` is where the page shows its output, if it does."""

    line: int
    printed: str
    shown: str | None
    span: tuple[int, int]
    indent: str


def run_examples(page):
    """Run a page's examples, and undo any settings that they change."""
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        pl.Config(restore_defaults=True),
        nnquery.configure(**vars(Settings())),
    ):
        return [_run(page, match, namespace) for match in _EXAMPLE.finditer(text)]


def _run(page, match, namespace):
    line = match.string.count("\n", 0, match.start()) + 1
    # Padded, so that a traceback gives the page's own line numbers.
    code = "\n" * line + textwrap.dedent(match["code"])
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(code, str(page), "exec"), namespace)
    indent, shown = match["indent"], match["shown"]
    if shown is not None:
        shown = _trimmed(re.sub(f"(?m)^{indent}", "", shown))
    return Example(line, _trimmed(output.getvalue()), shown, match.span("shown"), indent)


def _trimmed(text):
    """Without the spaces at the ends of lines, which editors remove."""
    return "".join(line.rstrip() + "\n" for line in text.rstrip().splitlines())
