"""The time to parse, check, plan and rewrite a statement. `EXPLAIN` does that and reads no row."""

from functools import partial

from sql_speed import connection_holding
from timing import show, warm_time
from workloads import WORKLOADS

import nnquery

TARGET_MS = 20
SOURCE = "nnw_missing('people', 'y', ['age', 'grade'])"
FORMS = {
    "grouped mean": f"SELECT region, avg(y) FROM {SOURCE} GROUP BY region",
    "filters, HAVING, ORDER BY": f"""
        SELECT region, avg(ln(y)), count(*), sum(y) FILTER (grade = 1) / sum(y) FROM {SOURCE}
        WHERE age < 40 GROUP BY ALL HAVING count(*) > 5 ORDER BY 2 DESC LIMIT 3""",
    "ROLLUP": f"SELECT region, grade, median(y) FROM {SOURCE} GROUP BY ROLLUP (region, grade)",
    "intervals": f"SELECT avg(y), nnw_low(avg(y)), nnw_high(avg(y)) FROM {SOURCE}",
    "source that reads a CTE": """
        WITH young AS (FROM people WHERE age < 40)
        SELECT avg(y) FROM nnw_missing('young', 'y', ['age'])""",
    "two sources": f"SELECT avg(y) FROM {SOURCE} UNION ALL SELECT median(y) FROM {SOURCE}",
    "aggregate in a macro": f"SELECT geomean(y) FROM {SOURCE}",
}


def measure(connection, title):
    taken = 1e3 * warm_time(partial(nnquery.sql, f"EXPLAIN {FORMS[title]}", connection), budget=0.5)
    shown = f"{taken:.0f} ({TARGET_MS})"
    return {"statement": title, "ms": shown if taken < TARGET_MS else f"**{shown}: missed**"}


if __name__ == "__main__":
    with connection_holding(WORKLOADS["ties"].table(1_000)) as connection:
        show(measure(connection, title) for title in FORMS)
