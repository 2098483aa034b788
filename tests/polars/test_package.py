"""What `import nnquery` loads and offers."""

import doctest
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import nnquery
from nnquery._polars import functions


def test_import_loads_no_heavy_library():
    script = "import sys, nnquery; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "polars" in loaded
    assert not {"altair", "duckdb", "numba", "numpy", "pyarrow", "scipy"}.intersection(loaded)


@pytest.mark.parametrize("name", nnquery.__all__)
def test_every_export_can_be_loaded(name):
    assert name in dir(nnquery)
    assert getattr(nnquery, name)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="sequel"):
        nnquery.sequel  # noqa: B018


def test_docstring_examples():
    failed, attempted = doctest.testmod(functions)
    assert attempted > 0
    assert failed == 0


def test_quickstart_runs_without_a_warning(capsys):
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "quickstart.py"))
    lacking = names["workers"]["realrinc"].null_count()
    assert names["estimated"]["not_reported"].sum() == lacking > 0
    assert "Female" in capsys.readouterr().out
