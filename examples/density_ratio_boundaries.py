"""Classify when one class's rows go missing according to their own values.

    python examples/density_ratio_boundaries.py [--repetitions 500]

Class 0 is N((0, 0), I) and complete. Class 1 is N((1, 0.5), I), so the true log ratio has the
slopes (1, 0.5). The script draws three decision boundaries, and measures each method's distance
from the true slopes and its exact accuracy.
"""

import argparse
from pathlib import Path

import altair as alt
import numpy as np
import polars as pl
from scipy.special import expit, ndtr

from nnquery.density_ratio import KLIEP, BayesClassifier, NaiveBayesKLIEP, learn_missingness

SLOPES = np.array([1.0, 0.5])
INTERCEPT = -SLOPES @ SLOPES / 2
FOLLOW_UPS = 50
EDGE = 4
OUTPUT = Path(__file__).parent / "output" / "density_ratio_boundaries.html"


def step(rows):
    return 0.8 * (rows[:, 0] > 1)


def logistic(rows):
    return expit(rows[:, 0] - 1)


def draw(rows, random):
    """Class 1 and class 0, before anything goes missing."""
    return random.normal(SLOPES, size=(rows, 2)), random.normal(size=(rows, 2))


def hide(rows, missingness, random):
    """The rows as they are observed, and which are missing."""
    absent = random.uniform(size=len(rows)) < missingness(rows)
    return np.where(absent[:, None], np.nan, rows), absent


def fit_each_method(rows, random):
    """The slopes and intercept of each method's log ratio, on one draw."""
    ones, zeros = draw(rows, random)
    stepped, _ = hide(ones, step, random)
    smooth, absent = hide(ones, logistic, random)
    recovered = random.choice(ones[absent], FOLLOW_UPS, replace=False)
    learned = learn_missingness(smooth, recovered, columns=[0])
    by_column = [lambda column, mean=mean: 0.8 * (column > mean) for mean in SLOPES]
    patchy = np.where(random.uniform(size=ones.shape) < 0.8 * (ones > SLOPES), np.nan, ones)
    models = {
        ("none", "KLIEP"): KLIEP().fit(ones, zeros),
        ("step", "M-KLIEP"): KLIEP().fit(stepped, zeros, step),
        ("step", "complete cases"): KLIEP().fit(stepped, zeros, "complete_cases"),
        ("logistic", "M-KLIEP"): KLIEP().fit(smooth, zeros, logistic),
        ("logistic", "M-KLIEP, learned"): KLIEP().fit(smooth, zeros, learned),
        ("logistic", "complete cases"): KLIEP().fit(smooth, zeros, "complete_cases"),
        ("by column", "naive Bayes"): NaiveBayesKLIEP().fit(patchy, zeros, by_column),
        ("by column", "complete cases"): KLIEP().fit(patchy, zeros, "complete_cases"),
    }
    for name, model in models.items():
        origin, *units = model.predict_log([[0, 0], [1, 0], [0, 1]])
        yield name, np.array(units) - origin, origin


def accuracy(slopes, intercept):
    """Of predicting class 1 where the log ratio is positive, with equal classes."""
    spread = np.linalg.norm(slopes)
    return (ndtr((slopes @ SLOPES + intercept) / spread) + ndtr(-intercept / spread)) / 2


def measure(rows, repetitions):
    """Each method's mean error and accuracy, at `rows` rows a class."""
    random = np.random.default_rng(0)
    runs = [
        (*name, np.linalg.norm(slopes - SLOPES), accuracy(slopes, intercept))
        for _ in range(repetitions)
        for name, slopes, intercept in fit_each_method(rows, random)
    ]
    table = pl.DataFrame(runs, ["missingness", "method", "error", "accuracy"], orient="row")
    return table.group_by("missingness", "method", maintain_order=True).mean()


def boundaries(rows=5_000, shown=500):
    """The three rules, over the first `shown` rows of each class."""
    random = np.random.default_rng(0)
    ones, zeros = draw(rows, random)
    observed, absent = hide(ones, step, random)
    X, y = np.vstack([zeros, observed]), np.repeat([0, 1], rows)
    rules = {"Bayes rule": (SLOPES, INTERCEPT)}
    for name, missing in [("M-KLIEP", step), ("Complete-case KLIEP", "complete_cases")]:
        model = BayesClassifier(missing={1: missing}).fit(X, y)
        rules[name] = model.ratio_.coef_, model.ratio_.intercept_ - model.threshold_
    ends = [
        {"rule": name, "z1": -(intercept + slopes[1] * z2) / slopes[0], "z2": z2}
        for name, (slopes, intercept) in rules.items()
        for z2 in (-EDGE, EDGE)
    ]
    groups = ["Class 0", "Class 1, observed", "Class 1, missing"]
    points = pl.DataFrame(np.vstack([zeros[:shown], ones[:shown]]), ["z1", "z2"]).with_columns(
        row=np.array(groups)[np.r_[np.zeros(shown, int), 1 + absent[:shown]]]
    )
    scale = alt.Scale(domain=[-EDGE, EDGE])
    axes = alt.X("z1:Q", scale=scale), alt.Y("z2:Q", scale=scale)
    fills = alt.Scale(domain=groups, range=["#56b4e9", "#e69f00", "#c4c4c4"])
    dots = alt.Chart(points).mark_circle(size=22, clip=True)
    dots = dots.encode(*axes, color=alt.Color("row:N", scale=fills, title="Row"))
    strokes = alt.Scale(domain=list(rules), range=["#000000", "#009e73", "#cc3311"])
    dashes = alt.Scale(domain=list(rules), range=[[6, 5], [1, 0], [1, 0]])
    lines = alt.Chart(pl.DataFrame(ends[::-1])).mark_line(strokeWidth=2.5, clip=True)
    lines = lines.encode(
        *axes,
        stroke=alt.Stroke("rule:N", scale=strokes, title="Boundary"),
        strokeDash=alt.StrokeDash("rule:N", scale=dashes, title="Boundary"),
    )
    title = alt.Title(
        "Decision boundaries when class 1 is missing not at random",
        subtitle=f"80% of class 1 is missing where z1 > 1. {rows:,} rows a class, {shown} shown.",
    )
    return (dots + lines).properties(width=460, height=460, title=title)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repetitions", type=int, default=500)
    repetitions = parser.parse_args().repetitions
    OUTPUT.parent.mkdir(exist_ok=True)
    boundaries().save(OUTPUT)
    print(f"Saved {OUTPUT}\nThe Bayes rule's accuracy is {accuracy(SLOPES, INTERCEPT):.4f}.")
    for rows in (500, 5_000):
        print(f"\n{rows:,} rows a class, {repetitions:,} repetitions")
        with pl.Config(float_precision=4, tbl_hide_dataframe_shape=True):
            print(measure(rows, repetitions))


if __name__ == "__main__":
    main()
