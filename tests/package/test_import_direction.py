"""Imports run one way, as docs/architecture.md describes. Those inside functions count too."""

import ast
import graphlib
import sys
from collections import defaultdict
from pathlib import Path

import nnquery

PACKAGE = Path(nnquery.__file__).parent
BASICS = {
    "_arrays",
    "_distinct",
    "_errors",
    "_extras",
    "_findings",
    "_frames",
    "_limits",
    "_memory",
    "_newton",
    "_orders",
    "_progress",
    "_remembering",
    "_settings",
    "_thresholds",
}
TABLE = {"_aggregates", "_planning", "_table"}
MATCH = {*TABLE, "_search", "_learning", "_matching"}
EXECUTION = {*MATCH, "_correction", "_execution"}
CORE = {*EXECUTION, "_inference", "_answers"}

# What each part may import, besides itself and the basics.
MAY_IMPORT = {
    **{part: set() for part in BASICS},
    "_search": set(),
    "_learning": set(),
    "_aggregates": set(),
    "_planning": {"_aggregates"},
    "_table": TABLE,
    "_matching": MATCH,
    "_correction": MATCH,
    "_execution": EXECUTION,
    "_inference": EXECUTION,
    "_answers": CORE,
    "_diagnostics": CORE,
    "_distributed": CORE,
    "_polars": {*TABLE, "_matching", "_execution", "_answers", "_diagnostics", "_distributed"},
    "_duckdb": {*TABLE, "_matching", "_execution", "_answers", "_diagnostics"},
    "_cli": {"_duckdb", "_table"},
    "__main__": {"_cli"},
    "density_ratio": {"_search", "_table"},
    "shift": {*CORE, "_polars", "_diagnostics", "density_ratio"},
    "__init__": {"_planning", "_polars", "_duckdb", "_diagnostics"},
}

# The libraries that only some parts may import.
CONFINED = {
    "duckdb": {"_duckdb", "_cli"},
    "altair": {"_diagnostics"},
    "sklearn": {"_learning", "shift", "density_ratio"},
    "dask": {"_distributed"},
    "distributed": {"_distributed"},
    "numba": {"_search"},
    "llvmlite": {"_search"},
}


def read_imports():
    """Each part of the package, with the dotted names that its files import."""
    imported = defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        names = imported[path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return imported


IMPORTED = read_imports()


def parts_used(part):
    names = IMPORTED[part]
    return {name.split(".")[1] for name in names if name.startswith("nnquery.")} - {part}


def libraries_used(part):
    return {name.split(".")[0] for name in IMPORTED[part]} - sys.stdlib_module_names - {"nnquery"}


def test_every_part_has_a_rule():
    assert set(IMPORTED) - set(MAY_IMPORT) == set()


def test_each_part_imports_only_what_lies_below_it():
    beyond = {part: parts_used(part) - BASICS - MAY_IMPORT[part] for part in IMPORTED}
    assert {part: names for part, names in beyond.items() if names} == {}


def test_the_parts_form_no_cycle():
    graph = {part: parts_used(part) for part in IMPORTED}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(IMPORTED)


def test_the_planner_imports_no_library():
    assert libraries_used("_planning") == set()


def test_libraries_stay_in_their_parts():
    for library, allowed in CONFINED.items():
        assert {part for part in IMPORTED if library in libraries_used(part)} <= allowed, library
