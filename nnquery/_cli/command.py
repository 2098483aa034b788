"""The `nnquery` command: what it runs, and how it reports faults."""

import argparse
import dataclasses
import functools
import gzip
import os
import re
import shutil
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NoReturn

import duckdb

from nnquery._cli.flags import make_parser, reader_options
from nnquery._cli.output import chosen_format, write_result
from nnquery._duckdb.rewrite.statement import run_statement
from nnquery._duckdb.rewrite.tokens import split_statements
from nnquery._errors import InputError, NNQueryError, suggest
from nnquery._findings import report
from nnquery._findings.contents import DatesAsText, NumbersAsText
from nnquery._findings.files import NoSuchText
from nnquery._table.paths import format_of

_SHELL_QUOTES = "Between a shell's double quotes, write the dollar sign as \\$."
_FIRST_BYTES = {"parquet": rb"PAR1", "json": rb"(\xef\xbb\xbf)?\s*\[?\s*\{", "csv": rb""}
_GZIP = b"\x1f\x8b"


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = make_parser().parse_args(argv)
    messages: list[str] = []
    failure = None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = functools.partial(_note, arguments, messages)
            _run(arguments)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python's flush at exit must not complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except UserWarning as warning:
        messages.append(str(warning))
        failure = "--strict stopped the query at that warning."
    except Exception as error:
        failure = _describe(error)
    # After a failure too, since earlier statements may have written their results.
    for message in dict.fromkeys(messages):
        print(f"nnquery: warning: {message}", file=sys.stderr)
    if failure is not None:
        print(f"nnquery: error: {failure}", file=sys.stderr)
    return int(failure is not None)


def _note(arguments: argparse.Namespace, messages: list[str], warning: object, *_: object) -> None:
    """Keep a warning for the end, or under `--strict` stop at it. `--text` has answered some."""
    texts = {name.lower() for name in arguments.text or ()}
    answered = {
        str(finding)
        for finding in getattr(warning, "findings", ())
        if isinstance(finding, NumbersAsText | DatesAsText) and finding.column.lower() in texts
    }
    if message := "\n".join(line for line in str(warning).split("\n") if line not in answered):
        if arguments.strict and isinstance(warning, UserWarning):
            raise UserWarning(message)
        messages.append(message)


def _run(arguments: argparse.Namespace) -> None:
    options = reader_options(arguments)
    format = chosen_format(arguments.format, arguments.output)
    query = _read_query(arguments.query, arguments.file)
    with ExitStack() as stack:
        save_table = functools.cache(lambda: _saved_input(arguments, stack))
        options = dataclasses.replace(options, standard_input=save_table)
        connection = stack.enter_context(_connect(arguments.database, arguments.output))
        stack.enter_context(_stoppable(connection))
        statements = split_statements(query, connection)
        if not statements:
            raise InputError("The query is empty.")
        for statement, params in zip(statements, _params(statements, arguments.param), strict=True):
            text = statement.query
            is_last = statement is statements[-1]
            if is_last and arguments.explain and statement.type != duckdb.StatementType.EXPLAIN:
                text = f"EXPLAIN {text}"
            result = run_statement(text, connection, params, namespace={}, reader_options=options)
            if result is not None and not is_last:
                result.materialize()  # It may be a check that fails.
        if seen := sorted(options.columns_seen):
            report(
                *(NoSuchText(n, suggest(n, seen)) for n in options.text if n.lower() not in seen)
            )
        write_result(result, format, arguments.output)


def _params(
    statements: list[duckdb.Statement], given: list[tuple[str, object]]
) -> list[dict[str, object] | None]:
    """The values of each statement's parameters, checked before any statement runs."""
    values = dict(given)
    if len(values) < len(given):
        raise InputError("--param gives one name twice. Keep one.")
    wanted = {name.lower() for statement in statements for name in statement.named_parameters}
    for name in sorted(values.keys() - wanted):
        hint = suggest(name, sorted(wanted)) if wanted else "Use it there, or leave out the flag."
        raise InputError(f"--param: the query has no ${name}. {hint} {_SHELL_QUOTES}")
    for name in sorted(wanted - values.keys()):
        raise InputError(f"The query has ${name}. Give its value with --param {name}=VALUE.")
    return [
        {name: values[name.lower()] for name in statement.named_parameters} or None
        for statement in statements
    ]


def _saved_input(arguments: argparse.Namespace, stack: ExitStack) -> str:
    """Standard input as a file, since a table is read more than once."""
    if arguments.file is None and arguments.query in (None, "-"):
        raise InputError(
            "Standard input cannot give both the query and the table '-'. Give the query as an "
            "argument, or with --file."
        )
    if sys.stdin.isatty():
        raise InputError("The table '-' is standard input. Pipe a file to the command.")
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="nnquery"))
    path = Path(folder, "stdin")
    with path.open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
    with path.open("rb") as file:
        is_packed = file.read(len(_GZIP)) == _GZIP
    with gzip.open(path) if is_packed else path.open("rb") as content:
        start = content.read(1024)
    ending = next(ending for ending, sign in _FIRST_BYTES.items() if re.match(sign, start))
    return str(path.rename(f"{path}.{ending}" + ".gz" * is_packed))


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
    elif format_of(database.name):
        raise InputError(
            f"--database takes a DuckDB database. Name {str(database)!r} in the query."
        )
    elif output is not None and output.exists() and output.samefile(database):
        raise InputError(f"--output would overwrite the database {str(database)!r}.")
    else:
        connection = duckdb.connect(database, read_only=True)
    # DuckDB would draw it on standard output, among the results.
    connection.execute("SET enable_progress_bar = false")
    if duckdb.__version__ == "2.0.0":
        # It can deadlock when a query fails, or is stopped, while other threads write its file.
        connection.execute("SET async_threads = 0")
    return connection


def _describe(error: Exception) -> str:
    if isinstance(error, NNQueryError):
        return str(error)
    if isinstance(error, duckdb.Error):
        # Our own errors pass through DuckDB when a UDF or a column of a file raises them.
        ours = re.search(r"executing the UDF: \w+: (.*?)(?:\n\nAt:|\Z)", str(error), re.DOTALL)
        message = ours[1] if ours else str(error).removeprefix("Invalid Input Error: ")
        # An excerpt of the rewritten query is no help in finding the fault.
        cause, _, excerpt = message.partition("\n\nLINE ")
        return cause.strip() if "__nnw_" in excerpt or "DESCRIBE FROM read_" in excerpt else message
    if isinstance(error, UnicodeError):
        return "The query is not UTF-8 text. Save it as UTF-8."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"{type(error).__name__}: {error}"
