"""What a report tells, beyond a query's own warnings."""

from dataclasses import dataclass

from nnquery._errors import listing
from nnquery._findings import Finding
from nnquery._findings.matching import Unmatched

ASSUMPTION = (
    'No data can prove "missing at random": that among rows alike in the matched columns, those '
    "that lack the value are like those that have it. Every estimate here assumes so. Shift the "
    "borrowed values to see how large a departure would change your conclusion."
)


@dataclass(frozen=True)
class UnmatchedIsError(Unmatched):
    """Unmatched recipients, at which the query itself would stop."""

    def __str__(self) -> str:
        return f"The query would be an error. {super().__str__()}"


@dataclass(frozen=True)
class OmittedColumns(Finding):
    """Given the covariates, some `unused` columns predict both a `column` and its absence."""

    kind = "omitted_columns"

    column: str
    unused: tuple[str, ...]
    is_learned: bool

    def __str__(self) -> str:
        verb, them = ("predicts", "it") if len(self.unused) == 1 else ("predict", "them")
        learned = ', with scale="learned" if that makes many' * (not self.is_learned)
        return (
            f"The match leaves out {listing(map(repr, self.unused))}, which {verb} both "
            f"{self.column!r} and whether it is missing. That can bias an estimate in a way that "
            f"no interval shows. Add {them} to `on`{learned}."
        )
