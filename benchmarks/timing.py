"""Timing and printing that the benchmarks share."""

import time


def best_time(task, budget=1.0, most=15):
    """The fastest of several runs, in seconds. Runs stop once they have taken `budget`."""
    return timed(task, budget, most)[0]


def timed(task, budget=1.0, most=15):
    """As `best_time`, with the task's answer."""
    times = []
    while len(times) < most and sum(times) < budget:
        start = time.perf_counter()
        answer = task()
        times.append(time.perf_counter() - start)
    return min(times), answer


def warm_time(task, **limits):
    """As `best_time`, after one run that loads what is needed."""
    task()
    return best_time(task, **limits)


def in_turns(*tasks, budget=2.0, most=15):
    """Each task's best time and its answer. They take turns, so a slow spell hits them all."""
    rounds, start = [], time.perf_counter()
    while len(rounds) < 2 or (len(rounds) < most and time.perf_counter() - start < budget):
        rounds.append([timed(task, most=1) for task in tasks])
    return [min(runs, key=lambda run: run[0]) for runs in zip(*rounds, strict=True)]


def milliseconds(seconds):
    return f"{1e3 * seconds:,.0f}"


def against(ratio, *, least=None, most=None):
    """A ratio beside its target, marked if it misses."""
    shown = f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.{1 if ratio >= 2 else 2}f}x"
    if least is None and most is None:
        return shown
    is_met = ratio >= least if most is None else ratio <= most
    return f"{shown} ({least or most}x)" if is_met else f"**{shown} ({least or most}x): missed**"


def show(rows):
    """Print dictionaries as a Markdown table, each as soon as it is known."""
    for number, row in enumerate(rows):
        lines = [row.values()] if number else [row, ["---"] * len(row), row.values()]
        for cells in lines:
            print(
                "|", " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells), "|"
            )
    print(flush=True)
