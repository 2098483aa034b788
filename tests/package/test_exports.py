"""What `import nnquery` loads and offers."""

import subprocess
import sys

import pytest

import nnquery
from nnquery._extras import require
from tests.package import public_api


def test_import_loads_no_library_but_polars():
    script = (
        "import sys, polars; before = set(sys.modules); import nnquery; "
        "print(*{name.partition('.')[0] for name in sys.modules.keys() - before})"
    )
    added = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(added) - sys.stdlib_module_names - {"polars"} == {"nnquery"}


@pytest.mark.parametrize("name", nnquery.__all__)
def test_every_export_can_be_loaded(name):
    assert name in dir(nnquery)
    assert getattr(nnquery, name)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="sequel"):
        nnquery.sequel  # noqa: B018


def test_an_absent_extra_says_how_to_install_it():
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        require("no_such_module", "plot")


def test_public_names_and_signatures_are_as_recorded():
    recorded = public_api.RECORD.read_text(encoding="utf-8").splitlines()
    assert public_api.describe() == recorded, "If the change is meant, run `make refresh`."
