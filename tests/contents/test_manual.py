"""The command on the page "Messy data" prints what the page shows."""

import re
import shlex

import pytest

from nnquery._cli.command import main
from tests.docs.pages import ROOT


@pytest.mark.slow
def test_the_command_gives_the_mended_frames_answer_or_names_the_code(
    tmp_path, monkeypatch, capsys
):
    page = (ROOT / "docs" / "messy-data.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    from_frame = capsys.readouterr().out.splitlines()[-1]
    [(command, shown)] = re.findall(r"```sh\n(.*?)```\s*```text\n(.*?)```", page, re.DOTALL)
    arguments = shlex.split(command)[1:]
    assert main(arguments) == 0
    assert capsys.readouterr().out == shown
    assert sorted(re.findall(r"\d+\.\d", shown)) == sorted(re.findall(r"\d+\.\d", from_frame))
    assert main(["--strict", arguments[-1]]) == 1
    assert "'pounds' is missing, but it is 999" in capsys.readouterr().err
