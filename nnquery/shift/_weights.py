"""The source rows' weights."""

from typing import Any, Unpack

from nnquery._arrays import Floats
from nnquery.shift._pairing import MatchOptions, Pairing
from nnquery.shift._tables import Features


def weights(X_source: Any, X_target: Any, **options: Unpack[MatchOptions]) -> Floats:
    """One weight for each source row, averaging 1, that makes the source resemble the target.

    A row's weight is in proportion to the number of target rows whose nearest source row it is.
    Weighted means converge to the target's, but a single weight is a noisy count: it does not
    converge to the density ratio.

    Args:
        X_source: a Polars, pandas or Arrow table, or an array. Columns may be numbers, text,
            booleans or times, with gaps.
        X_target: the same for the target. Columns pair by name if both tables have names, and
            otherwise by position.
        **options: any of those below. Columns are given by name, or by position in `X_source`.

    Keyword Args:
        on (str | int | Sequence): the columns that distance is measured on. By default, all those
            of `X_source` that are not in `exact` or `weight`.
        exact (str | int | Sequence): columns on which a source row must equal the target row.
        k (int): the number of source rows that share each target row; 1 by default.
        weight (str | int): a column of survey weights, which only one table needs to have.
        scale (str): `"standard"` (the default), `"mahalanobis"` or `"none"`.
        max_distance (float): source rows further than this, in scaled units, are not used.
        unmatched (str): a target row with no match is an error (`"raise"`, the default), or is
            left out with a warning (`"drop"`).
        debias (bool): correct for the differences that remain after matching.

    Raises:
        InputError: if a table or an option cannot be used.

    Examples:
        >>> weights([[0], [10], [20]], [[9], [12], [19], [25], [11], [8]]).tolist()
        [0.0, 2.0, 1.0]
    """
    pairing = Pairing(Features(X_source, "X_source"), Features(X_target, "X_target"), options)
    counts, findings = pairing.counts()
    pairing.warn(findings)
    return counts / float(counts.mean())
