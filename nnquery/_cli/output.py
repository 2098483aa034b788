"""Writing the command's result, whole or not at all."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import duckdb

from nnquery._duckdb.quoting import identifier, literal
from nnquery._errors import InputError

_PLAN_COLUMNS = ["explain_key", "explain_value"]
_NUMERIC = re.compile(r"(int|integer|float|double|decimal)$")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def chosen_format(format: str | None, output: Path | None) -> str:
    """The format that was asked for, or else that of the output's extension."""
    name = (
        "" if output is None else re.sub(r"(\.csv|\.json)\.(gz|zst)$", r"\1", output.name.lower())
    )
    extension = Path(name).suffix.removeprefix(".")
    if format is None and extension not in ("", "txt", *FORMATS):
        raise InputError(
            f"--output: the extension .{extension} names no format. Use .csv, .json, .parquet or "
            ".txt, or give --format."
        )
    return format or (extension if extension in FORMATS else "table")


def write_result(result: duckdb.DuckDBPyRelation, format: str, output: Path | None) -> None:
    """Run the query into a scratch file, and only then print that or move it into place."""
    if output and sys.stdout and output.exists() and os.path.samestat(output.stat(), os.fstat(1)):
        output = None  # The shell may be appending to it.
    # A device or a pipe must be written to, not replaced.
    is_stream = output is not None and output.exists() and not output.is_file()
    target = None if output is None or is_stream else output.resolve()
    if target is not None and not target.parent.is_dir():
        raise InputError(f"--output: there is no directory {str(target.parent)!r}.")
    with tempfile.TemporaryDirectory(prefix=".nnquery", dir=target and target.parent) as folder:
        # DuckDB compresses a file by its extension.
        scratch = Path(folder, "result" + (output.suffix if output else ""))
        _WRITERS[format](result, scratch)
        if target is not None:
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
            return
        stream = contextlib.nullcontext(sys.stdout.buffer) if output is None else output.open("wb")
        with stream as destination, scratch.open("rb") as source:
            shutil.copyfileobj(source, destination)
            destination.flush()


def _write_table(result: duckdb.DuckDBPyRelation, path: Path) -> None:
    # DuckDB's own display stops at 10,000 rows.
    if result.columns == _PLAN_COLUMNS:
        lines = [text for _, text in result.fetchall()]
    else:
        as_text = ", ".join(f"#{i + 1}::VARCHAR" for i in range(len(result.columns)))
        rows = [result.columns, *result.project(as_text).fetchall()]
        columns = [
            _aligned([row[i] for row in rows], right=bool(_NUMERIC.search(sql_type.id)))
            for i, sql_type in enumerate(result.types)
        ]
        lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _aligned(cells: list[str | None], *, right: bool) -> list[str]:
    """A heading, a rule and the values, at one width. Control characters are shown, not obeyed."""
    texts = [
        "NULL" if cell is None else _CONTROL.sub(lambda found: repr(found[0])[1:-1], cell)
        for cell in cells
    ]
    width = max(map(len, texts))
    heading, *values = (text.rjust(width) if right else text.ljust(width) for text in texts)
    return [heading, "-" * width, *values]


def _write_csv(result: duckdb.DuckDBPyRelation, path: Path) -> None:
    result.write_csv(str(path), header=True)


def _write_json(result: duckdb.DuckDBPyRelation, path: Path) -> None:
    # JSON has no NaN or infinity, so they are written as strings.
    columns = ", ".join(
        f"CASE WHEN isfinite(#{i}) THEN to_json(#{i}) ELSE to_json(#{i}::VARCHAR) END AS "
        f"{identifier(name)}"
        if sql_type.id in ("float", "double")
        else f"#{i} AS {identifier(name)}"
        for i, (name, sql_type) in enumerate(
            zip(result.columns, result.types, strict=True), start=1
        )
    )
    copy = f"COPY (SELECT {columns} FROM __nnw_result) TO {literal(str(path))} (FORMAT json, ARRAY)"
    result.query("__nnw_result", copy)


def _write_parquet(result: duckdb.DuckDBPyRelation, path: Path) -> None:
    result.write_parquet(str(path))


_WRITERS = {
    "table": _write_table,
    "csv": _write_csv,
    "json": _write_json,
    "parquet": _write_parquet,
}
FORMATS = tuple(_WRITERS)
