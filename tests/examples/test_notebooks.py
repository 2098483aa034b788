"""Every notebook runs from top to bottom, and is stored with the outputs that it gives."""

import re

import nbformat
import pytest

from tests.examples.notebooks import NOTEBOOKS, code_cells, executed, outputs

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def shown_text(notebook):
    return " ".join(output.get("text") or output.data["text/plain"] for output in outputs(notebook))


def shown_numbers(notebook):
    """In order of size, since groups come in any order."""
    return sorted(map(float, re.findall(r"-?\d+(?:\.\d+)?", shown_text(notebook))))


def has_plot(notebook):
    return any("vega" in str(output.get("data")) for output in outputs(notebook))


def test_the_notebooks_are_found():
    assert "wages" in [path.stem for path in NOTEBOOKS]


@each_notebook
def test_a_notebook_is_stored_with_its_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert all(cell.execution_count for cell in code_cells(notebook))
    assert has_plot(notebook)


@pytest.mark.slow
@each_notebook
def test_a_notebook_gives_the_stored_numbers(path):
    stored, fresh = nbformat.read(path, as_version=4), executed(path)
    assert shown_numbers(fresh) == pytest.approx(shown_numbers(stored)), "Run `make refresh`."
    # This one sorts and rounds all that it shows.
    assert path.stem != "nhanes" or shown_text(fresh) == shown_text(stored)
    assert has_plot(fresh)
    # nnquery's own warnings can be part of the story. A deprecation is not.
    errors = "".join(output.text for output in outputs(fresh) if output.get("name") == "stderr")
    assert "DeprecationWarning" not in errors
    assert "FutureWarning" not in errors
