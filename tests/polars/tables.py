"""Tables whose right answers are known without nnquery."""

import polars as pl

x, y = pl.col("x"), pl.col("y")

# Donors at x = 0, 1 and 5. The recipients borrow y = 10, 20, 20 and 50.
SMALL = pl.DataFrame(
    {
        "x": [0, 1, 5, 0.1, 0.9, 1.2, 4],
        "y": [10, 20, 50, None, None, None, None],
        "q": [1, 2, 3, 4, 5, 6, 7],
    },
    strict=False,
)


def filled(table, column="y", within=(), rows="missing", *, whole_row=True):
    """The table with each recipient's row, or value, from its nearest donor on x."""
    donors = [row for row in table.rows(named=True) if row[column] is not None]
    chosen = []
    for row in table.rows(named=True):
        if row[column] is None:
            pool = [donor for donor in donors if all(donor[c] == row[c] for c in within)]
            donor = min(pool, key=lambda donor: abs(donor["x"] - row["x"]))
            chosen.append(donor if whole_row else {**row, column: donor[column]})
        elif rows == "all":
            chosen.append(row)
    return pl.DataFrame(chosen, schema=table.schema)
