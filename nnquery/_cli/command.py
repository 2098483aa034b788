"""The `nnquery` command: its flags, and how it reports faults."""

import argparse
import dataclasses
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

import duckdb

from nnquery._cli.output import FORMATS, chosen_format, write_result
from nnquery._duckdb.files import ReaderOptions, is_file
from nnquery._duckdb.rewrite.statement import run_statement
from nnquery._duckdb.rewrite.tokens import split_statements
from nnquery._errors import InputError, NNQueryError

_THOUSANDS = (",", ".", " ", "'")
_ENCODINGS = ("utf-8", "utf-16", "latin-1")
_EXAMPLE = """example:
  nnquery "SELECT region, avg(income) FROM nnw_missing('people.csv', 'income', ['age']) GROUP BY 1"
"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            _run(arguments)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python's flush at exit must not complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        print(f"nnquery: error: {_describe(error)}", file=sys.stderr)
        return 1
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"nnquery: warning: {message}", file=sys.stderr)
    return 0


def _run(arguments: argparse.Namespace) -> None:
    options = _reader_options(arguments)
    format = chosen_format(arguments.format, arguments.output)
    query = _read_query(arguments.query, arguments.file)
    with _connect(arguments.database, arguments.output) as connection, _stoppable(connection):
        statements = split_statements(query, connection)
        if not statements:
            raise InputError("The query is empty.")
        for statement in statements:
            text = statement.query
            is_last = statement is statements[-1]
            if is_last and arguments.explain and statement.type != duckdb.StatementType.EXPLAIN:
                text = f"EXPLAIN {text}"
            result = run_statement(text, connection, None, namespace={}, reader_options=options)
        write_result(result, format, arguments.output)


@contextmanager
def _stoppable(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """On Ctrl-C, DuckDB raises errors of its own, and its threads would finish the query."""
    was_pressed = False

    def stop(*_: object) -> NoReturn:
        nonlocal was_pressed
        was_pressed = True
        connection.interrupt()
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGINT, stop)
    try:
        yield
    except Exception:
        if was_pressed:
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.signal(signal.SIGINT, previous)


def _read_query(argument: str | None, file: Path | None) -> str:
    if argument is not None and argument != "-":
        if not re.fullmatch(r"\S+\.sql", argument):
            # In an ASCII locale, Python passes on the bytes of other letters undecoded.
            return argument.encode(errors="surrogateescape").decode()
        file = Path(argument)
    if file is None and sys.stdin.isatty() and argument is None:
        raise InputError("Give a query as an argument, with --file, or on standard input.")
    return (sys.stdin.buffer.read() if file is None else file.read_bytes()).decode("utf-8-sig")


def _connect(database: Path | None, output: Path | None) -> duckdb.DuckDBPyConnection:
    if database is None:
        connection = duckdb.connect()
    elif is_file(database.name):
        raise InputError(
            f"--database takes a DuckDB database. Name {str(database)!r} in the query."
        )
    elif output is not None and output.exists() and output.samefile(database):
        raise InputError(f"--output would overwrite the database {str(database)!r}.")
    else:
        connection = duckdb.connect(database, read_only=True)
    # DuckDB would draw it on standard output, among the results.
    connection.execute("SET enable_progress_bar = false")
    return connection


def _reader_options(arguments: argparse.Namespace) -> ReaderOptions:
    given = {
        field.name: tuple(value) if isinstance(value, list) else value
        for field in dataclasses.fields(ReaderOptions)
        if (value := getattr(arguments, field.name)) is not None
    }
    if given.get("thousands") == ".":
        given.setdefault("decimal", ",")
    if given.get("thousands") == given.get("decimal", "."):
        raise InputError("--decimal and --thousands cannot be the same mark.")
    return ReaderOptions(**given)  # type: ignore[arg-type]


def _describe(error: Exception) -> str:
    if isinstance(error, NNQueryError):
        return str(error)
    if isinstance(error, duckdb.Error):
        # Our own errors pass through DuckDB when a UDF or a column of a file raises them.
        ours = re.search(r"executing the UDF: \w+: (.*?)(?:\n\nAt:|\Z)", str(error), re.DOTALL)
        message = ours[1] if ours else str(error).removeprefix("Invalid Input Error: ")
        # An excerpt of the rewritten query is no help in finding the fault.
        cause, _, excerpt = message.partition("\n\nLINE ")
        return cause if "__nnw_" in excerpt else message
    if isinstance(error, UnicodeError):
        return "The query is not UTF-8 text. Save it as UTF-8."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"{type(error).__name__}: {error}"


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


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="nnquery",
        description="Run DuckDB SQL over rows whose value is missing, by nearest-neighbour\n"
        "weights. Sources: nnw_missing, nnw_all_rows, nnw_onto, nnw_weights, nnw_diagnose.",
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
