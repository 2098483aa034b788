"""Prints the tables of docs/accuracy.md. Each result is kept in a folder, so a run can resume.

python -m benchmarks.accuracy FOLDER [--rows 2000] [--draws 30]
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.accuracy import ours, peers
from benchmarks.accuracy.protocol import (
    DEVELOPMENT,
    HELD_OUT,
    STATISTICS,
    draw,
    load,
    scored,
    statistics,
)

METHODS = {"learned": ours.learned, "standard": ours.standard, **peers.PEERS}


def results(folder, name, rows, number, methods):
    """Each method's result for one draw, and the truth. Only `methods` are run if none is kept."""
    one = draw(name, rows, number)
    found = {"truth": statistics(one.truth[one.hidden], one.cut)}
    for method, run in METHODS.items():
        path = folder / f"{name}-{rows}-{number}-{method}.json"
        if method in methods and not path.exists():
            path.write_text(json.dumps(run(one)))
        if path.exists():
            found[method] = json.loads(path.read_text())
    return found


def error_ratio(draws, method, statistic):
    """Our root mean square error over a method's, on the draws that both have."""
    both = [each for each in draws if method in each and "learned" in each]
    errors = [[e[m][statistic] - e["truth"][statistic] for e in both] for m in ("learned", method)]
    return np.linalg.norm(errors[0]) / np.linalg.norm(errors[1]) if both else np.nan


def coverage(draws, what):
    hits = [hit for each in draws for hit in each["learned"]["covers"].get(what, ())]
    return f"{np.mean(hits):.1%}" if hits else ""


def warned(draws, what):
    return f"{np.mean([bool(each['learned']['warns'].get(what)) for each in draws]):.0%}"


def show(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in row) + " |")
    print()


def report(tables):
    def ratios(method, statistic):
        chosen = (draws for name, draws in tables.items() if statistic in scored(name))
        return np.array([error_ratio(draws, method, statistic) for draws in chosen])

    def typical(values):
        return float(np.exp(np.nanmean(np.log(values)))) if np.isfinite(values).any() else np.nan

    rows = [[m, *(typical(ratios(m, s)) for s in STATISTICS)] for m in list(METHODS)[1:]]
    each_best = (np.fmax.reduce([ratios(m, s) for m in peers.PEERS]) for s in STATISTICS)
    show(
        ["Our error over that of", *STATISTICS],
        [*rows, ["each table's best", *map(typical, each_best)]],
    )
    rows = []
    for name, draws in {**tables, "all": [d for each in tables.values() for d in each]}.items():
        compared = sum(all(method in each for method in peers.PEERS) for each in draws)
        ratio = [float(error_ratio(draws, "boosted AIPW", "mean"))] if name in tables else [""]
        covered = [coverage(draws, what) for what in ("mean", "groups", "std", "median", "top")]
        rows.append([name, len(draws), compared, *ratio, *covered, warned(draws, "mean")])
    header = ["Table", "Draws", "With peers", "Mean, over AIPW", "Covers mean", "groups"]
    show([*header, *STATISTICS[1:], "Warns of the mean"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=2_000)
    parser.add_argument("--draws", type=int, default=30)
    parser.add_argument("--run", nargs="*", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    folder, rows = arguments.folder, arguments.rows
    folder.mkdir(parents=True, exist_ok=True)
    for title, names in (("Development tables", DEVELOPMENT), ("Held-out tables", HELD_OUT)):
        tables = {
            name: [results(folder, name, rows, n, arguments.run) for n in range(arguments.draws)]
            for name in names
            if load(name).height >= rows
        }
        print(f"{title}, {rows:,} rows\n")
        report({name: [d for d in draws if "learned" in d] for name, draws in tables.items()})


if __name__ == "__main__":
    main()
