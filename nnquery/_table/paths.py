"""Which files a name means, and the columns that their folders give. The same for every engine."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from nnquery._errors import InputError, listing
from nnquery._table.text import CODE

_ENDING = re.compile(
    r"\.(?:(?P<csv>csv|tsv|txt)|(?P<json>json|jsonl|ndjson)|(?P<parquet>parquet))(?:\.gz|\.zst)?\Z",
    re.IGNORECASE,
)
_PARTITION = re.compile(r"(?:^|(?<=[/\\]))([^/\\=]+)=([^/\\=]*)(?=[/\\])")
_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")
# Such a table keeps files of rows that were since changed or deleted.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


@dataclass(frozen=True)
class FileSet:
    """The files of one table, in order. No path is a pattern.

    Attributes:
        keys: a column for each `key=value` folder, with a row for each file. Where the files have
            a column of that name, theirs holds.
    """

    paths: list[str]
    keys: list[pl.Series]


def format_of(name: str) -> str | None:
    """`csv`, `json` or `parquet`, by a name's ending."""
    match = _ENDING.search(name)
    return match and match.lastgroup


def is_url(name: str) -> bool:
    """Whether only the engine can find this name."""
    return "://" in name


def find_files(names: Sequence[str], ask_engine: Callable[[str], list[str]]) -> FileSet:
    """The files that some paths, folders or patterns name.

    `ask_engine` lists the files of a name that is not found here, such as a URL.
    """
    paths: list[str] = []
    written: list[str] = []
    is_folder = False
    for name in names:
        path = os.path.expanduser(name.removeprefix("file://"))
        is_folder = os.path.isdir(path) or path.endswith("/")
        found = [] if is_url(path) else _local_files(path)
        if found != [path]:  # A single file may be named, wherever it lies.
            _require_no_log(found)
        found = found or ask_engine(name)
        if not found:
            raise InputError(
                f"There is no file {'in ' * is_folder}{name!r}. Check its name and the working "
                "directory."
            )
        paths += found
        # Folders above a table's own are no part of it.
        written += [
            each.removeprefix(path) if is_folder and len(names) == 1 else each for each in found
        ]
    keys = [dict(_PARTITION.findall(path)) for path in written]
    for path, own in zip(paths, keys, strict=True):
        if own.keys() != keys[0].keys():
            if is_folder and len(names) == 1:
                raise InputError(
                    f"{paths[0]!r} and {path!r} are not under the same key=value folders, so they "
                    "are not parts of one table. Move one, or name the files by a pattern."
                )
            keys = [
                {key: each[key] for key in each if key in own and key in keys[0]} for each in keys
            ]
    return FileSet(paths, [_typed(key, [each[key] for each in keys]) for key in keys[0]])


def _local_files(name: str) -> list[str]:
    """A path that exists is itself, whatever characters it has. So is the start of a pattern."""
    if os.path.isdir(name):
        return _folder_files(name)
    if os.path.exists(name):
        return [name]
    start = next((folder for folder in Path(name).parents if folder.is_dir()), Path())
    pattern = os.path.join(glob.escape(str(start)), Path(name).relative_to(start))
    return sorted(filter(_has_bytes, glob.glob(pattern, recursive=True)))


def _folder_files(folder: str) -> list[str]:
    paths = sorted(filter(_has_bytes, _walk(folder)))
    endings = {format_of(path) or Path(path).suffix: path for path in paths}
    if len(endings) > 1:
        raise InputError(
            f"The folder {folder!r} has files of several formats, such as "
            f"{listing(map(repr, endings.values()), most=2)}. Name those of the table by a "
            f"pattern, such as {os.path.join(folder, '**', '*.parquet')!r}."
        )
    return paths


def _walk(folder: str) -> Iterator[str]:
    """Every file under a folder, but for the marks and checksums that Spark and Hive leave."""
    for name in os.listdir(folder):
        path = os.path.join(folder, name)
        if not name.startswith((".", "_")) or ("=" in name and os.path.isdir(path)):
            yield from _walk(path) if os.path.isdir(path) else [path]


def _require_no_log(paths: list[str]) -> None:
    folders = {above for path in paths for above in Path(os.path.abspath(path)).parents}
    for folder, (log, kind) in itertools.product(sorted(folders), _TABLE_LOGS.items()):
        if os.path.exists(folder / log):
            raise InputError(
                f"{str(folder)!r} is a {kind} table, and not all its files are current. "
                "Open it with a reader of that format, and pass the result."
            )


def _has_bytes(path: str) -> bool:
    return not os.path.isdir(path) and os.path.getsize(path) > 0


def _typed(key: str, values: list[str]) -> pl.Series:
    """A partition's values, in the type that fits them all. Codes such as 01234 stay text."""
    texts = [None if value in _NULLS else unquote(value) for value in values]
    column = pl.Series(unquote(key), texts, pl.String)
    if not any(texts) or any(re.fullmatch(CODE, text) for text in texts if text):
        return column
    # Polars would also guess at dates that start with the day.
    are_dates = all(re.match(r"\d{4}-\d\d-\d\d", text) for text in texts if text)
    table = column.to_frame("value").write_csv().encode()
    typed = pl.read_csv(table, infer_schema_length=None, try_parse_dates=are_dates)["value"]
    # Versions 1.1 and 1.10 are not one number.
    is_merged = typed.dtype.is_float() and typed.n_unique() < column.n_unique()
    return column if is_merged else typed.alias(column.name)
