import base64
import gc
import importlib.metadata
import importlib.util
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Generator
from pathlib import Path

import certifi
import pytest
from scripted import ScriptedModel
from toolsidecar import Sidecar

ROOT = Path(__file__).resolve().parents[3]
BINARY = ROOT / "bin" / "sidecar"
PATIENCE = 120
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
# Responses in the shape of each provider, with the messages that answer them.
RECORDED = json.loads((ROOT / "internal/parse/message/testdata/responses.json").read_text())

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_API_KEY="scripted",
    GOOGLE_API_KEY="scripted",
    NO_PROXY="127.0.0.1,localhost",
)


# The tests with "adk" in their names run in a virtualenv of their own, as `make test-python` shows.
HAS_ADK = importlib.util.find_spec("google.adk") is not None
collect_ignore = [] if HAS_ADK else ["test_adk.py"]
if HAS_ADK or importlib.metadata.version("openai-agents").startswith("0.28"):
    collect_ignore.append("test_agents_newest.py")


@pytest.hookimpl(wrapper=True)
def pytest_collection() -> Generator[None, object, object]:
    """The frameworks' modules stay to the end, and the garbage collector would walk them again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    elsewhere = [item for item in items if "adk" in item.name and not HAS_ADK]
    config.hook.pytest_deselected(items=elsewhere)
    items[:] = [item for item in items if item not in elsewhere]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "needs(program): the test runs an optional program")


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Skips a test whose optional program is missing. With CI=true it fails instead."""
    for mark in item.iter_markers("needs"):
        if not shutil.which(mark.args[0]):
            end = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            end(f"{mark.args[0]} is not installed")


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    """A workspace as the current folder, and a place for state whose path is short enough for a socket."""
    folder = tempfile.mkdtemp(prefix="sc")
    for name in [name for name in os.environ if name.startswith("SIDECAR_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", folder)
    monkeypatch.setenv("PATH", f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "clients" / "python" / "src"))
    monkeypatch.chdir(tmp_path)
    yield Path(folder)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def sidecar():
    with Sidecar.start() as started:
        yield started


class Server:
    """`sidecar serve` as an operator would run it, so that clients hold no operator token."""

    def start(self, *flags, **options):
        self.process = subprocess.Popen(
            [BINARY, "serve", *flags], stdout=subprocess.PIPE, text=True, **options
        )
        self.greeting = self.process.stdout.readline()
        assert "listening" in self.greeting

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def pending(self):
        """The arguments of the calls that wait for approval."""
        listed = json.loads(subprocess.check_output([BINARY, "approvals", "--json"]))
        return [e["arguments"] for e in listed.get("escalations", [])]

    def approve(self, escalation_id):
        subprocess.run([BINARY, "approve", escalation_id], check=True)


@pytest.fixture
def server():
    server = Server()
    server.start()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def one_certificate(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("roots") / "root.pem"
    first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----\n")
    path.write_text(first + end)
    return path


@pytest.fixture
def model(monkeypatch, one_certificate):
    # Each HTTP client reads the trusted roots, although it needs none here. All of them take 30 ms.
    monkeypatch.setenv("SSL_CERT_FILE", str(one_certificate))
    with ScriptedModel() as scripted:
        monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", scripted.url)
        yield scripted
