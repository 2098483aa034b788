"""Every notebook runs from top to bottom, and is stored with all its outputs or none."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).resolve().parents[2] / "examples").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shown_text(notebook):
    outputs = (output for cell in code_cells(notebook) for output in cell.outputs)
    return "".join(output.get("text") or output.data["text/plain"] for output in outputs)


def test_the_notebooks_are_found():
    assert "wages" in [path.stem for path in NOTEBOOKS]


@each_notebook
def test_a_notebook_is_stored_with_all_its_outputs_or_none(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert {bool(cell.execution_count) for cell in code_cells(notebook)} == {path.stem == "nhanes"}


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs_and_draws_a_plot(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(path, as_version=4)
    stored = shown_text(notebook)
    client = NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}})
    client.create_kernel_manager().ip = "127.0.0.1"
    client.execute()

    assert not stored or shown_text(notebook) == stored
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert any("vega" in str(output.get("data")) for output in outputs)
    # nnquery's own warnings can be part of the story. A deprecation is not.
    errors = "".join(output.text for output in outputs if output.get("name") == "stderr")
    assert "DeprecationWarning" not in errors
    assert "FutureWarning" not in errors
