"""The Voyages script, on a hand-worked table and on the real one."""

import json
import re

import pytest

from examples import voyages

# The uncounted voyages borrow 100, the mean of 100 and 200, and 400.
SMALL = """yearam,slaarriv,tslavesd
1700,,100
1702,,200
1750,,400
1699,,
1701,,
1749,,
"""


def run(table, plot, capsys):
    voyages.main([str(table), "--plot", str(plot)])
    return capsys.readouterr().out


def figures(printed, method):
    (line,) = re.findall(rf"^  {method}  +(.*)$", printed, re.MULTILINE)
    return [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*\b(?!%)", line)]


def test_a_hand_worked_table(tmp_path, capsys):
    (table := tmp_path / "small.csv").write_text(SMALL)
    printed = run(table, tmp_path / "plots" / "small.json", capsys)
    assert "6 voyages. For 3," in printed
    assert "700 people" in printed
    assert figures(printed, "the mean of the counted ones") == [1400]
    total, low, high = figures(printed, "nearest voyages")
    assert low < total == 1350 < high
    assert "effective donors" in " ".join(printed.split())
    (drawn,) = json.loads((tmp_path / "plots" / "small.json").read_text())["datasets"].values()
    assert {(row["x"], row["y"], row["weight"]) for row in drawn} == {
        (1700, 100, 1.5),
        (1702, 200, 0.5),
        (1750, 400, 1),
    }


def test_the_real_table(shared_file, tmp_path, capsys):
    printed = run(shared_file("voyages2010.csv"), tmp_path / "voyages.html", capsys)
    assert figures(printed, "the mean of the counted ones") == [11_618_193]
    assert figures(printed, "nearest voyages, in the paper") == [10_644_376]
    total, low, high = figures(printed, "nearest voyages")
    assert low < total == 11_242_802 < high
    assert "people embarked" in (tmp_path / "voyages.html").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "absent.csv"),
        ("yearam,people\n1700,1\n", "no column slaarriv, tslavesd"),
        ("yearam,slaarriv,tslavesd\n1700,90,\n", "no donor"),
    ],
)
def test_a_table_that_cannot_be_used_gets_a_message(content, message, tmp_path, capsys):
    table = tmp_path / "absent.csv"
    if content is not None:
        table.write_text(content)
    with pytest.raises(SystemExit, match=message):
        run(table, tmp_path / "plot.html", capsys)
