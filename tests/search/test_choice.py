"""Which kernel runs, and what it takes to load one."""

import os
import subprocess
import sys

import numpy as np
import pytest

from nnquery import InputError, _progress
from nnquery._search import choice, describe_kernel, loading
from nnquery._search.kernels import COMPILED_TREE
from nnquery._settings import configure
from tests.search.conftest import needs_numba
from tests.search.reference import check, index_of


def chosen(points, strata=None):
    return choice.builder_for(points, strata, len(points) // 2, 2).__name__


def run_python(code, **environment):
    command = [sys.executable, "-c", "import sys, numpy as np, nnquery\n" + code]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(
    ("size", "dimensions", "strata", "plain", "with_numba"),
    [
        (700_000, 1, None, "SortedIndex", "CompiledLineIndex"),
        (700_000, 3, None, "TreeIndex", "CompiledTreeIndex"),
        (140_000, 8, None, "ProductIndex", "CompiledTreeIndex"),
        (14_000, 24, None, "ProductIndex", "ProductIndex"),
        (140_000, 24, 5000, "TreeIndex", "CompiledTreeIndex"),
    ],
)
@pytest.mark.parametrize("setting", ["uncompiled", pytest.param("auto", marks=needs_numba)])
def test_the_shape_picks_the_kernel(setting, size, dimensions, strata, plain, with_numba):
    random = np.random.default_rng(0)
    codes = None if strata is None else random.integers(0, strata, size)
    points = random.normal(size=(size, dimensions))
    if setting == "auto":
        index_of("compiled", np.ones((3, min(dimensions, 2))))
    with configure(kernel=setting):
        build = choice.builder_for(points, codes, size // 2, 2)
    assert build.__name__ == (with_numba if setting == "auto" else plain)
    # The kernel must be able to search points of that shape. Rounding gives them ties.
    points, codes = points[:3_000].round(1), None if codes is None else codes[:3_000] % 7
    queries, asked, slack = points[:9] + 0.05, None if codes is None else codes[9:18], np.zeros(9)
    found = build(points, codes, 1).search(queries, asked, 2, slack)
    check(found, points, codes, queries, asked, 2, slack)


def test_many_coordinates_that_vary_together_go_to_a_tree():
    random = np.random.default_rng(0)
    with configure(kernel="uncompiled"):
        assert chosen(random.normal(size=(50_000, 2)) @ random.normal(size=(2, 24))) == "TreeIndex"


@pytest.mark.parametrize(
    ("setting", "name", "description"),
    [
        ("tree", "TreeIndex", "SciPy's KD-tree"),
        ("sorted", "SortedIndex", "sorted search"),
        ("products", "ProductIndex", "blocked matrix products"),
        pytest.param(
            "compiled", "CompiledLineIndex", "compiled sorted search (Numba)", marks=needs_numba
        ),
    ],
)
def test_a_setting_pins_the_kernel(setting, name, description):
    with configure(kernel=setting):
        assert chosen(np.ones((5, 1))) == name
        assert {describe_kernel(1, rows, True) for rows in (None, 0, 10**9)} == {description}


def test_a_description_names_each_kernel_that_may_run():
    with configure(kernel="uncompiled"):
        assert describe_kernel(3, None, False) == "SciPy's KD-tree"
        assert describe_kernel(24, 20_000, False) == (
            "blocked matrix products or SciPy's KD-tree, by the shape of the data"
        )


def test_the_sorted_search_refuses_two_coordinates():
    with pytest.raises(InputError, match="one coordinate, and this match has 2"):
        index_of("sorted", np.ones((5, 2)))


def test_without_numba_only_pinning_it_fails(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.delitem(sys.modules, COMPILED_TREE.module, raising=False)
    monkeypatch.setattr(loading, "_SECONDS_TO_LOAD", 0)
    points = np.random.default_rng(0).normal(size=(700_000, 3))
    assert chosen(points) == "TreeIndex"
    with pytest.raises(ImportError, match=r"\[fast\]"):
        index_of("compiled", points)


def test_one_job_of_a_million_rows_and_descriptions_load_no_numba():
    run_python(
        "from nnquery._search import build_index, describe_kernel\n"
        "describe_kernel(3, 10**8, False)\n"
        "points = np.random.default_rng(0).normal(size=(700_000, 3))\n"
        "build_index(points, None, expected_queries=300_000, threads=2)\n"
        "assert not {'numba', 'llvmlite'} & set(sys.modules)"
    )


@needs_numba
@pytest.mark.parametrize(("is_cached", "queries"), [(True, 4), (False, 34)])
def test_compiled_code_waits_until_the_work_would_have_repaid_it(
    monkeypatch, tmp_path, is_cached, queries
):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    if is_cached:
        (tmp_path / "compiled_0").mkdir()
        (tmp_path / f"compiled_0/line._search-1.py3{sys.version_info.minor}.nbi").touch()
    module, answers = loading.Loading("not loaded", "line._search"), []
    assert module.repays(2) == is_cached
    assert module.repays(20)
    for _ in range(queries):
        with _progress.watched():
            answers.append(module.repays(0.3))
            module.forgo(0.3)
    assert answers == [False] * (queries - 1) + [True]


def test_the_many_searches_of_one_query_do_not_soon_load_it(monkeypatch):
    monkeypatch.setattr(loading, "_SECONDS_TO_COMPILE", loading._SECONDS_TO_LOAD)
    module = loading.Loading("not loaded", "line._search")
    with _progress.watched():
        for _ in range(10):
            assert not module.repays(0.3)
            module.forgo(0.3)


@needs_numba
def test_a_numba_that_cannot_compile_warns_once_and_the_search_goes_on():
    done = run_python(
        "import warnings; warnings.simplefilter('always')\n"
        "from nnquery._search import build_index\n"
        "for _ in range(2):\n"
        "    index = build_index(np.eye(2), None, expected_queries=10**9, threads=1)\n"
        "    print(index.search(np.array([[0.1, 0.8]]), None, 1, np.zeros(1)).points)",
        NUMBA_DISABLE_JIT="1",
    )
    assert done.stdout == "[1]\n[1]\n"
    assert done.stderr.count("Numba cannot be used") == 1


@pytest.mark.slow
@needs_numba
def test_a_second_process_compiles_nothing():
    for dimensions in (1, 2):
        index_of("compiled", np.ones((3, dimensions)))
    done = run_python(
        "from numba.core import event\n"
        "with event.install_recorder('numba:compile') as compiled:\n"
        "    from nnquery._search.compiled import line, tree\n"
        "print(len(compiled.buffer))"
    )
    assert done.stdout == "0\n"


def test_many_rows_on_few_sites_load_no_numba():
    run_python(
        "import polars as pl\n"
        "row = pl.int_range(400_000)\n"
        "table = pl.select(a=row % 7, b=row % 11, y=pl.when(row % 3 > 0).then(1.0))\n"
        "assert table.nnw.missing('y', on=['a', 'b']).select(pl.col('y').mean()).item() == 1\n"
        "assert 'numba' not in sys.modules"
    )


@needs_numba
@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_or_a_damaged_cache_only_costs_time(tmp_path):
    (tmp_path / "loop.py").write_text(
        "from nnquery._search.compiled.compiling import compile_for, int64\n"
        "@compile_for(int64)\n"
        "def double(n): return 2 * n\n"
    )
    done = run_python(
        "import importlib, pathlib, resource\n"
        f"sys.path.append({str(tmp_path)!r}); sys.dont_write_bytecode = True\n"
        "limits = resource.getrlimit(resource.RLIMIT_FSIZE)\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))\n"
        "import loop; print(loop.double(1))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, limits)\n"
        "print(importlib.reload(loop).double(2))\n"
        f"(index,) = pathlib.Path({str(tmp_path)!r}).rglob('*.nbi'); index.write_bytes(b'')\n"
        "print(importlib.reload(loop).double(3))",
        NUMBA_CACHE_DIR=str(tmp_path),
    )
    assert done.stdout == "2\n4\n6\n"
