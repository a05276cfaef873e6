"""Follows docs/tutorial.md as a reader does: saves its files, types its commands, compares the outputs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import PATIENCE, ROOT


def save(block: str) -> None:
    """The first line is `# NAME`, or `# NAME, continued` for more of a file."""
    name, _, continued = block.splitlines()[0].removeprefix("# ").partition(", ")
    with Path(name).open("a" if continued else "w") as file:
        file.write(block)


def type_in(command: str, shown: str) -> None:
    done = subprocess.run(["sh", "-c", command], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, f"$ {command}\n{done.stdout}{done.stderr}"
    # `...` stands for any text within a line, and the width of a column does not count.
    pattern = ".*".join(re.escape(part) for part in re.sub(" +", " ", shown).split("..."))
    assert re.fullmatch(pattern, re.sub(" +", " ", done.stdout)), f"$ {command}\n{done.stdout}{done.stderr}"


def test_the_tutorial_runs_from_top_to_bottom(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    page = (ROOT / "docs" / "tutorial.md").read_text()
    # The one `sh` block installs the package, which test_docs.py covers.
    for language, block in re.findall(r"^```(python|yaml|console)\n(.*?)^```", page, re.M | re.S):
        if language != "console":
            save(block)
            continue
        for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, _, shown = step.partition("\n")
            type_in(command, shown)
    paid = re.findall(r"order (\d+)", Path("payments.txt").read_text())
    assert paid == ["1", "3", "3", "2", "6", "7", "9"]
