"""Timing and printing that the benchmarks share."""

import time

import polars as pl


def best_time(task, budget=2.0, most=9):
    """The fastest of several runs, in seconds. A run that takes the whole budget is not repeated."""
    times = []
    while len(times) < most and sum(times) < budget:
        start = time.perf_counter()
        task()
        times.append(time.perf_counter() - start)
    return min(times)


def warm_time(task, **limits):
    """As `best_time`, after one run that loads what is needed."""
    task()
    return best_time(task, **limits)


def show(rows):
    """Print a list of dictionaries as a Markdown table."""
    with pl.Config(
        tbl_formatting="MARKDOWN",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=250,
        fmt_str_lengths=100,
        float_precision=2,
    ):
        print(pl.DataFrame(rows), end="\n\n", flush=True)
