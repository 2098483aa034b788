"""Run the notebooks, and store their outputs. Read the diff afterwards.

Usage: python -m tests.examples.notebooks [NOTEBOOK ...]
"""

import os
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).resolve().parents[2] / "examples").glob("*.ipynb"))
# Python puts a warning between the path of its file and the line that raised it.
_WARNING = re.compile(r"^\S+:\d+: (\w*Warning: .*\n(?:[^\s/].*\n)*)(?:  .*\n)?", re.MULTILINE)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def executed(path):
    """A notebook with fresh outputs, which hold no path, time or progress bar."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(
            notebook,
            timeout=300,
            record_timing=False,
            coalesce_streams=True,
            resources={"metadata": {"path": folder}},
        )
        client.create_kernel_manager().ip = "127.0.0.1"
        with mock.patch.dict(os.environ, IPYTHONDIR=folder, TQDM_DISABLE="1"):
            client.execute()
    for output in outputs(notebook):
        if output.get("name") == "stderr":
            output.text = _WARNING.sub(r"\1", output.text)
    return notebook


if __name__ == "__main__":
    for each in sys.argv[1:] or NOTEBOOKS:
        nbformat.write(executed(each), each)
