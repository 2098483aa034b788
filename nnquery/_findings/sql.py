"""What DuckDB reads otherwise than a query's author may have meant."""

from dataclasses import dataclass

from nnquery._findings import Finding


@dataclass(frozen=True)
class ComparedAsText(Finding):
    """An ENUM is compared with a string, and the alphabet disagrees with the order of levels."""

    kind = "compared_as_text"
    _rank = 1

    comparison: str
    remedy: str

    def __str__(self) -> str:
        return (
            f"DuckDB makes `{self.comparison}` by the alphabet, and not by the order of the "
            f"ENUM's levels. For that order, cast the string to the ENUM: {self.remedy}."
        )


@dataclass(frozen=True)
class WeightsAreShares(Finding):
    """A quantile's weights have a `total` of a few rows, but are spread over many `values`."""

    kind = "weights_are_shares"
    _rank = 1

    total: float
    values: int

    def __str__(self) -> str:
        return (
            f"The weights of a quantile add up to {self.total:.3g} over {self.values:,} values. "
            "They are taken as counts of rows, so it is a mean of much of the distribution. If "
            "they are shares, or scaled survey weights, multiply them by the number of rows."
        )
