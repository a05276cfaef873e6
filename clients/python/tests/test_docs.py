import os
import re
import shutil
import subprocess
import sys
import venv

import pytest
from conftest import ROOT


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("code", examples("clients.md"), ids=["sync", "asyncio"])
def test_client_examples_run(code):
    run(sys.executable, "-W", "error", "-c", code)


def test_the_example_of_calls_prints_what_its_page_shows():
    printed = run(sys.executable, "-c", examples("calls.md")[0])
    assert f"```text\n{printed}```" in (ROOT / "docs" / "calls.md").read_text()


def test_readme_example_crashes_and_pays_once(tmp_path):
    program = ROOT / "examples" / "refund.py"
    assert program.read_text().endswith(examples("../README.md")[0])
    first = subprocess.run(
        [sys.executable, program], capture_output=True, text=True, timeout=1200, cwd=tmp_path
    )
    assert (first.returncode, first.stdout) == (1, "paying 17\n")
    assert run(sys.executable, program, cwd=tmp_path).startswith("refund did not run")


@pytest.mark.parametrize(
    "code",
    [code for code in examples("frameworks.md") if "google.adk" not in code],
    ids=["agents", "langchain", "pydantic", "loop"],
)
def test_framework_examples_recover_and_resume(model, code):
    model.says(("a", "give.money_back", "{}"), ("b", "functions.Refund", "{'order': '17'}"))
    assert run(sys.executable, "-c", code) == "done\n"
    assert model.results["b"] == "Refunded."


def test_the_adapter_example_runs():
    assert run(sys.executable, "-c", examples("adapters.md")[0]) == "Refunded 17.\n"


def test_the_testing_example_passes_and_an_assertion_in_a_tool_fails(tmp_path):
    failing = """
def test_fails(sidecar):
    @sidecar.tool
    def picky():
        assert 1 == 2, "wrong order"
    sidecar.session().execute("picky")
"""
    (tmp_path / "test_mine.py").write_text(examples("testing.md")[0] + failing)
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "toolsidecar.pytest_plugin"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert "1 failed, 2 passed" in output and "wrong order" in output


def test_demo_tells_its_story():
    story = run(sys.executable, ROOT / "examples" / "demo.py")
    assert re.search(
        r"Did you mean get_order.*attempt 2.*cut off.*approves.*replayed.*paid: 1\n", story, re.S
    )


def install_and_run_the_first_example(requirement, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    venv.create("venv", symlinks=True)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        "venv/bin/python",
        "install",
        "-q",
        "--no-compile",
        requirement,
    )
    assert "sidecar" in run("venv/bin/sidecar", "--version")
    run("venv/bin/python", "-c", examples("clients.md")[0], env={**os.environ, "PATH": ""})


def test_a_wheel_from_dist_carries_the_binary(tmp_path, monkeypatch):
    platform = "/".join(run("go", "env", "GOOS", "GOARCH").split())
    run(ROOT / "tools" / "dist.sh", sys.executable, "dist", platform)
    install_and_run_the_first_example(next(tmp_path.glob("dist/*.whl")), monkeypatch)


def test_installing_from_git_builds_the_binary(tmp_path, monkeypatch):
    # A repository of its own holds the files as they are now, committed or not.
    copy = tmp_path / "repository"
    for name in ("cmd", "clients/python"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns(".*_cache", "__pycache__"))
    for name in ("go.mod", "go.sum"):
        shutil.copy(ROOT / name, copy)
    # Go's cache goes by folder, and pip clones to a new one. So only the command is compiled there.
    module = run("go", "list", "-m", cwd=ROOT).strip()
    edits = f"-module={module}/copy", f"-require={module}@v0.0.0", f"-replace={module}={ROOT}"
    run("go", "mod", "edit", *edits, cwd=copy)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "copy", "--no-gpg-sign"]):
        run(*git, *command)
    install_and_run_the_first_example(f"git+file://{copy}#subdirectory=clients/python", monkeypatch)
