"""The programs of the released manual still run. They are read from the project's history.

What they print is not compared: a wrong result may be corrected, and a message reworded.
"""

import subprocess

import pytest

from tests.docs.pages import ROOT, run_examples

RELEASE = "c537301"


def git(*arguments):
    return subprocess.check_output(["git", "-C", ROOT, *arguments], encoding="utf-8")


def released_pages():
    try:
        listed = git("grep", "-l", "```python", RELEASE, "--", "README.md", "docs/*.md")
    except (OSError, subprocess.CalledProcessError):
        return [pytest.param(None, marks=pytest.mark.skip(reason="the release is not in Git here"))]
    return listed.splitlines()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nnquery.MatchWarning", "ignore::nnquery.ReliabilityWarning")
@pytest.mark.parametrize("name", released_pages())
def test_a_released_page_still_runs(name, tmp_path):
    page = tmp_path / "released.md"
    page.write_text(text := git("show", name), encoding="utf-8")
    assert len(run_examples(page)) == text.count("```python")
