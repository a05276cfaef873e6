"""What every adapter promises."""

import asyncio
import json
import re
import signal
import threading
import time
from unittest import mock

import pytest
from conftest import PATIENCE, PNG
from runners import RUNNERS
from toolsidecar import Sidecar
from toolsidecar.v1 import sidecar_pb2 as pb

pytestmark = pytest.mark.parametrize("framework", RUNNERS)


def test_writes_run_in_the_messages_order_and_reads_overlap(model, sidecar, framework):
    log, both = [], threading.Barrier(2, timeout=PATIENCE)

    def edit(n: int) -> str:
        """Edit the file."""
        log.append(n)
        time.sleep(0.01 * (6 - n))
        log.append(n)
        return "edited"

    @sidecar.tool(read_only=True)
    def look(n: int) -> str:
        both.wait()
        return f"{len(log)} lines"

    model.says([(f"c{n}", "look" if n in (3, 4) else "edit", json.dumps({"n": n})) for n in range(7)])
    RUNNERS[framework](sidecar.session(), [edit], "Go.")
    assert log == [0, 0, 1, 1, 2, 2, 5, 5, 6, 6] and model.results["c3"] == model.results["c4"] == "6 lines"


def test_an_image_reaches_the_model_and_a_blank_result_has_words(model, sidecar, framework):
    def hush() -> str:
        """Say nothing."""
        return " "

    sidecar.tool(lambda: pb.ContentPart(type="image", mime_type="image/png", data=PNG), name="snap")
    model.says([("a", "snap", "{}"), ("b", "hush", "{}")])
    RUNNERS[framework](sidecar.session(), [hush], "Go.")
    assert "iVBORw0KGgo" in json.dumps(model.requests[-1]) and "no text output" in model.results["b"]


def test_a_session_without_tools_is_not_listed_at_each_step(model, sidecar, framework, monkeypatch):
    def note(n: int) -> str:
        """Write a number down."""
        counts.append(listing.call_count)
        return "noted"

    counts, listing = [], mock.Mock(wraps=sidecar.stub.ListTools)
    monkeypatch.setattr(sidecar.stub, "ListTools", listing)
    model.says(*[(f"c{n}", "note", json.dumps({"n": n})) for n in range(3)])
    RUNNERS[framework](sidecar.session(tools=[]), [note], "Go.")
    assert counts == [listing.call_count] * 3


def test_a_slow_call_yields_and_the_model_is_shown_wait_call(model, sidecar, framework):
    release = threading.Event()
    sidecar.tool(lambda: release.wait() and "exported", name="export")

    def decide(request):
        if len(model.requests) == 1:
            return [("c1", "export", "{}")]
        release.set()
        waits = re.search(r"call wait_call (\{.*\})", model.results[f"c{len(model.requests) - 1}"])
        return [(f"c{len(model.requests)}", "wait_call", waits[1])] if waits else []

    model.decide = decide
    RUNNERS[framework](sidecar.session(), [], "Go.", yield_after=0.05)
    assert "wait_call" not in model.definitions(0) and "wait_call" in model.definitions(1)
    assert list(model.results.values())[-1] == "exported"


def test_attaching_does_not_wait_for_the_sidecar_on_an_event_loop(model, server, framework, monkeypatch):
    async def attach(session):
        with monkeypatch.context() as patch:
            patch.setattr(asyncio, "run", lambda run: run.close())
            patch.setattr(
                "langgraph.pregel.Pregel.invoke", lambda *_: None
            ) if framework == "langchain" else None
            RUNNERS[framework](session, [], "Go.")

    with Sidecar.connect() as sidecar:
        server.process.send_signal(signal.SIGSTOP)
        try:
            asyncio.run(attach(sidecar.session()))
        finally:
            server.process.send_signal(signal.SIGCONT)
    assert model.requests == []


def test_a_script_reaches_only_tools_whose_checks_can_run(model, sidecar, framework):
    runs = []

    def own(n: int) -> dict:
        """The framework's."""
        runs.append(n)
        return {"n": n}

    sidecar.tool(lambda: {"n": 7}, name="hosted")
    model.says(
        ("a", "run_script", json.dumps({"code": "return (await tools.own(await tools.hosted())).n * 6"}))
    )
    RUNNERS[framework](sidecar.session(builtins=["run_script"]), [own], "Go.")
    reaches = framework == "pydantic-ai"
    assert ("call them directly: own." not in model.definitions()["run_script"]["description"]) is reaches
    assert runs == [7] * reaches and ("42" if reaches else "not available") in model.results["a"]
