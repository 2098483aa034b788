"""The command's flags."""

import argparse
import dataclasses
import json
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from nnquery._cli.output import FORMATS
from nnquery._duckdb.files import ReaderOptions
from nnquery._errors import InputError

_THOUSANDS = (",", ".", " ", "'")
_ENCODINGS = ("utf-8", "utf-16", "latin-1")
_EXAMPLE = """example:
  nnquery "SELECT region, avg(income) FROM nnw_missing('people.csv', 'income', ['age']) GROUP BY 1"
"""


def reader_options(arguments: argparse.Namespace) -> ReaderOptions:
    """How the flags say to read files."""
    given = {
        field.name: tuple(value) if isinstance(value, list) else value
        for field in dataclasses.fields(ReaderOptions)
        if (value := getattr(arguments, field.name, None)) is not None
    }
    if given.get("thousands") == ".":
        given.setdefault("decimal", ",")
    if given.get("thousands") == given.get("decimal", "."):
        raise InputError("--decimal and --thousands cannot be the same mark.")
    if arguments.last_row is not None and (arguments.first_row or 1) > arguments.last_row:
        raise InputError("--first-row cannot come after --last-row.")
    return ReaderOptions(**given)  # type: ignore[arg-type]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"nnquery: error: {message}. See nnquery --help.\n")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def _row(text: str) -> int:
    if _count(text) == 0:
        raise argparse.ArgumentTypeError("rows are numbered from 1")
    return int(text)


def _parameter(text: str) -> tuple[str, object]:
    """A name and its value, which is JSON or else text. So 01234 stays text."""
    name, has_value, value = text.encode(errors="surrogateescape").decode().partition("=")
    if not name or not has_value:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name.removeprefix("$").lower(), json.loads(value, parse_constant=str)
    except ValueError:
        return name.removeprefix("$").lower(), value


def make_parser() -> argparse.ArgumentParser:
    """The parser of the command line."""
    parser = _Parser(
        prog="nnquery",
        description="Run DuckDB SQL over rows whose value is missing, by nearest-neighbour\n"
        "weights. Sources: nnw_missing, nnw_all_rows, nnw_onto. Tables: nnw_pairs, nnw_weights,\n"
        "nnw_diagnose, nnw_regress, nnw_describe. The table '-' is standard input.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    source = parser.add_mutually_exclusive_group().add_argument
    source("query", nargs="?", help="the SQL, or a .sql file (default: standard input)")
    source("-f", "--file", type=Path, help="read the SQL from this file")

    add = parser.add_argument
    add("-d", "--database", type=Path, metavar="FILE", help="a DuckDB database, opened read-only")
    add("--format", choices=FORMATS, help="default: by the extension of --output, or else table")
    add("-o", "--output", type=Path, metavar="FILE", help="replaced only if the query succeeds")
    add("--explain", action="store_true", help="show the plan in place of the result")
    add(
        "--param",
        type=_parameter,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="the value of $NAME: a number, true, false, null, a JSON list, or text; repeatable",
    )
    add("--strict", action="store_true", help="stop at a warning, with exit status 1")
    add("--version", action="version", version=f"nnquery {version('nnquery')}")

    add = parser.add_argument_group(
        "reading CSV files",
        "NA, N/A, NaN, NULL and . mean missing, except in a column of text.\n"
        "An empty cell means missing in every column.",
    ).add_argument
    add("--separator", "--sep", metavar="MARK", help=r"between fields, such as ';' or '\t'")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: '.' or ','")
    add("--thousands", choices=_THOUSANDS, metavar="MARK", help="',' or '.' or ' ' or \"'\"")
    add("--missing", action="append", metavar="MARK", help="missing in every column; repeatable")
    add("--skip", type=_count, metavar="N", help="the number of lines above the header")
    add("--encoding", type=str.lower, choices=_ENCODINGS, help="default: utf-8")
    add("--date-format", metavar="FORMAT", help="such as '%%d/%%m/%%Y'")
    add("--text", action="append", metavar="COLUMN", help="read this column as text; repeatable")
    add("--first-row", type=_row, metavar="N", help="the first row of data; 1 follows the header")
    add("--last-row", type=_row, metavar="N", help="the last row of data")
    add("--skip-empty-rows", action="store_true", help="leave out rows whose cells are all empty")
    add("--lenient", action="store_true", help="accept short lines, mixed line ends, stray quotes")
    return parser
