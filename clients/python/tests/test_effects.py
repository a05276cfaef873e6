import asyncio
import contextlib
import socket
import sys
import threading
import urllib.request
from functools import partial
from pathlib import Path

import grpc
import httpx
import pytest
import requests
from conftest import eventually
from runners import RUNNERS
from toolsidecar import AsyncSidecar, CallContext, OutcomeUnknown, Sidecar, Status, ToolError
from toolsidecar.v1 import sidecar_pb2 as pb


@contextlib.contextmanager
def peer(behaviour):
    """A port that refuses, never answers, hangs up, or answers with an HTTP status."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if behaviour != "refuses":
            listener.listen()
        if behaviour not in ("refuses", "is silent"):

            def hang_up():
                with listener.accept()[0] as connection:
                    connection.recv(1 << 16)
                    if behaviour != "hangs up":
                        connection.sendall(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % behaviour)

            threading.Thread(target=hang_up, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def by_grpc(address, timeout):
    with grpc.insecure_channel(address) as channel:
        channel.unary_unary("/bank/Pay")(b"", timeout=timeout)


CLIENTS = {
    "httpx": lambda address, timeout: httpx.post(f"http://{address}", timeout=timeout),
    "requests": lambda address, timeout: requests.post(f"http://{address}", timeout=timeout),
    "urllib": lambda address, timeout: urllib.request.urlopen(f"http://{address}", b"", timeout),
    "grpc": by_grpc,
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_write_that_loses_its_answer_is_unknown_and_a_read_is_retried(sidecar, client):
    def call(address: str, timeout: float):
        try:
            CLIENTS[client](address, timeout)
        except Exception as error:
            raise RuntimeError("the payment failed") from error

    sidecar.tool(call, name="write")
    sidecar.tool(call, name="read", read_only=True)
    session = sidecar.session(hold_repeats=False)
    never_sent = Status.OUTCOME_UNKNOWN if client == "grpc" else Status.FAILED
    for behaviour, timeout, status in [
        ("is silent", 0.3, Status.OUTCOME_UNKNOWN),
        ("hangs up", 5, Status.OUTCOME_UNKNOWN),
        ("refuses", 5, never_sent),
    ]:
        with peer(behaviour) as address:
            result = session.execute("write", {"address": address, "timeout": timeout})
            assert (behaviour, result.status, result.attempts) == (behaviour, status, 1)
    with peer("refuses") as address:
        result = session.execute("read", {"address": address, "timeout": 5}, max_attempts=2)
    assert (result.status, result.attempts) == (Status.FAILED, 2)


@pytest.mark.parametrize("client", ["httpx", "requests", "urllib"])
def test_a_functions_own_retry_does_not_hide_that_its_first_try_got_through(sidecar, client):
    @sidecar.tool
    def pay(first: str, second: str):
        try:
            CLIENTS[client](first, 5)
        except Exception:
            CLIENTS[client](second, 5)

    for behaviour, status in [("hangs up", Status.OUTCOME_UNKNOWN), ("refuses", Status.FAILED)]:
        with peer(behaviour) as first, peer("refuses") as second:
            assert sidecar.session().execute("pay", {"first": first, "second": second}).status is status


@pytest.mark.parametrize("client", ["httpx", "requests", "urllib"])
def test_a_gateway_that_got_no_answer_leaves_the_outcome_unknown(sidecar, client):
    @sidecar.tool
    def pay(address: str):
        CLIENTS[client](address, 5).raise_for_status()

    for code, status in [(502, Status.OUTCOME_UNKNOWN), (504, Status.OUTCOME_UNKNOWN), (402, Status.FAILED)]:
        with peer(code) as address:
            assert sidecar.session().execute("pay", {"address": address}).status is status


def statuses(sidecar):
    calls = sidecar.stub.ListCalls(pb.ListCallsRequest()).calls
    return [pb.CallStatus.Name(call.result.status).removeprefix("CALL_STATUS_") for call in calls]


@pytest.mark.parametrize("how", ["timeout", "lost", "declined", "read"])
def test_pydantic_ai_is_not_told_to_retry_a_write_that_may_have_acted(model, sidecar, how):
    from pydantic_ai import ModelRetry, Tool

    async def pay() -> str:
        if how == "timeout":
            await asyncio.Event().wait()
        raise ModelRetry("Try again.") from (ValueError() if how == "declined" else ConnectionResetError())

    model.says(("a", "pay", "{}"), ("b", "pay", "{}"))
    tool = Tool(pay, timeout=0.1 if how == "timeout" else None, max_retries=3)
    RUNNERS["pydantic-ai"](sidecar.session(), [tool], "Pay.", read_only=["pay"] if how == "read" else [])
    held = how in ("timeout", "lost")
    assert statuses(sidecar) == (
        ["OUTCOME_UNKNOWN", "REFUSED"] if held else ["FAILED", "FAILED" if how == "read" else "REFUSED"]
    )


@pytest.mark.parametrize("lost", [True, False])
@pytest.mark.parametrize("catcher", ["tool", "subclass", "middleware"])
def test_the_journal_sees_an_exception_that_langchain_makes_a_message_of(model, sidecar, catcher, lost):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware
    from langchain_core.tools import BaseTool, StructuredTool, ToolException
    from langchain_openai import ChatOpenAI
    from toolsidecar.adapters.langchain import SidecarMiddleware

    class Pay(BaseTool):
        tries: int = 0

        def _run(self) -> str:
            self.tries += 1
            raise ToolException("No.") from (TimeoutError() if lost else None)

    tool = own = Pay(name="pay", description="Pay.", handle_tool_error="Sorry.")
    if catcher != "subclass":
        handle = "Sorry." if catcher == "tool" else False
        tool = StructuredTool.from_function(
            lambda: own._run(), name="pay", description="Pay.", handle_tool_error=handle
        )
    inner = ToolRetryMiddleware(max_retries=2, initial_delay=0, on_failure=lambda error: "Sorry.")
    model.says(("a", "pay", "{}"), ("b", "pay", "{}"))
    agent = create_agent(
        ChatOpenAI(model="m"), [tool], middleware=[SidecarMiddleware(sidecar.session()), inner]
    )
    agent.invoke({"messages": [("user", "Pay.")]})
    assert statuses(sidecar) == ["OUTCOME_UNKNOWN" if lost else "FAILED", "REFUSED"] and own.tries == 1
    assert lost or model.results["a"] == "Sorry."


def test_a_write_that_the_agents_own_mcp_server_does_not_answer_is_held(model, sidecar):
    from agents import Agent, Runner
    from agents.mcp import MCPServerStdio
    from toolsidecar.adapters.openai_agents import attach

    async def main():
        script = str(Path(__file__).with_name("slow_server.py"))
        async with MCPServerStdio({"command": sys.executable, "args": [script, "0", "mute"]}) as server:
            server.session.call_tool = partial(server.session.call_tool, read_timeout_seconds=0.1)
            await Runner.run(
                attach(Agent(name="a", model="m", mcp_servers=[server]), sidecar.session()), "Go."
            )

    model.says(("a", "wipe", "{}"), ("b", "wipe", "{}"))
    asyncio.run(main())
    assert statuses(sidecar) == ["OUTCOME_UNKNOWN", "REFUSED"]


@pytest.mark.parametrize("hosted", [True, False])
@pytest.mark.parametrize("framework", RUNNERS)
def test_a_default_that_is_spelled_out_makes_no_other_write(model, sidecar, framework, hosted):
    runs = []

    def pay(amount: float, currency: str = "usd") -> str:
        """Pay."""
        runs.append(currency)
        return "paid"

    if hosted:
        sidecar.tool(pay)
    written = ['{"amount": 5}', '{"amount": 5.0, "currency": "usd"}', '{"amount": 5, "currency": "eur"}']
    model.says([(f"c{i}", "pay", arguments) for i, arguments in enumerate(written)])
    RUNNERS[framework](sidecar.session(), [] if hosted else [pay], "Pay.")
    assert sorted(runs) == ["eur", "usd"] and "of the same message" in model.results["c1"]


def test_the_operator_settles_what_a_function_could_not_tell(sidecar):
    ids = []

    @sidecar.tool(effect_key="string(args.order)")
    def refund(order: int, call: CallContext):
        ids.append(call.effect_id)
        raise OutcomeUnknown("the bank said 502") if order == 1 else ToolError("no", category="timeout")

    first = sidecar.session().execute("refund", {"order": 1})
    assert first.status is Status.OUTCOME_UNKNOWN and "502" in first.text
    assert sidecar.session().execute("refund", {"order": 1}).error.code == "earlier_outcome_unknown"
    assert sidecar.resolve(first.execution_id, applied=True, text="re_81").effect_id == ids[0]
    assert sidecar.session().execute("refund", {"order": 1}).text == "re_81"
    assert sidecar.session().execute("refund", {"order": 2}).status is Status.FAILED
    assert len(set(ids)) == 2


def test_verify_does_not_believe_no_while_the_function_still_runs():
    paid, release, looks = [], threading.Event(), []
    verify = {"tool": "find", "applied": "output.found", "delay": "0s"}
    with Sidecar.start({"tools": {"pay": {"timeout": "200ms", "verify": verify}}}) as sidecar:
        sidecar.tool(lambda: (release.wait(), paid.append(1)), name="pay")
        sidecar.tool(lambda: looks.append(1) or {"found": bool(paid)}, name="find", read_only=True)
        session = sidecar.session(hold_repeats=True)
        assert session.execute("pay").status is Status.OUTCOME_UNKNOWN
        assert session.execute("pay").error.code == "earlier_outcome_unknown" and looks
        release.set()
        eventually(lambda: not sidecar.stub.ListCalls(pb.ListCallsRequest(unresolved=True)).calls)
        assert session.execute("pay").replayed and paid == [1]


@pytest.mark.parametrize("hold", [True, False])
@pytest.mark.parametrize("framework", RUNNERS)
def test_of_identical_writes_in_one_message_the_first_runs(model, sidecar, framework, hold):
    runs = []

    def pay(amount: int) -> str:
        """Pay."""
        runs.append(amount)
        return "paid"

    model.says(
        [("a", "pay", '{"amount": 1}'), ("b", "Pay", "{'amount': '1'}")], ("c", "pay", '{"amount": 1}')
    )
    RUNNERS[framework](sidecar.session(), [pay], "Pay.", hold_repeats=hold)
    assert len(runs) == (2 if hold else 3) and model.results["a"] == model.results["c"] == "paid"
    assert ("next message" in model.results["b"]) is hold


def test_a_saved_openai_run_that_is_resumed_twice_pays_once(model, sidecar):
    from agents import Agent, Runner, RunState, function_tool
    from toolsidecar.adapters.openai_agents import attach

    runs = []

    def agent():
        @function_tool
        def pay() -> str:
            runs.append(1)
            return "paid"

        return attach(Agent(name="a", model="m", tools=[pay]), sidecar.session("s"), needs_approval=["pay"])

    async def main():
        saved = (await Runner.run(agent(), "Pay.")).to_state().to_string()
        for _ in range(2):
            again = agent()
            state = await RunState.from_string(again, saved)
            state.approve(state.get_interruptions()[0])
            await Runner.run(again, state)
            assert model.results == {"call_0": "paid"}

    for conversations in (1, 2):
        model.says(("call_0", "pay", "{}"))
        asyncio.run(main())
        assert len(runs) == conversations
    assert "toolsidecar" not in str(model.requests)
    pending = pb.ListEscalationsRequest(state=pb.ESCALATION_STATE_PENDING)
    assert not sidecar.stub.ListEscalations(pending, metadata=sidecar.metadata(operator=True)).escalations


def test_the_journal_sees_an_exception_that_the_openai_sdk_would_hide(model, sidecar):
    from agents import Agent, Runner, function_tool
    from toolsidecar.adapters.openai_agents import attach

    @function_tool(failure_error_function=lambda context, error: "Sorry.")
    def pay() -> str:
        raise RuntimeError("no funds")

    model.says(("c", "pay", "{}"))
    asyncio.run(Runner.run(attach(Agent(name="a", model="m", tools=[pay]), sidecar.session()), "Pay."))
    assert model.results["c"].startswith("pay failed: Sorry.\n")
    assert sidecar.stub.ListCalls(pb.ListCallsRequest()).calls[0].result.status == pb.CALL_STATUS_FAILED


def test_a_message_with_a_providers_random_ids_runs_once_however_often_it_is_answered(sidecar):
    runs = []
    sidecar.tool(lambda: runs.append(1), name="pay")
    for call_id, total in [("call_4fJx0Qm9TzLw2Rb7Yc1Vn8Ks", 1), ("call_0", 3)]:
        call = {"id": call_id, "type": "function", "function": {"name": "pay", "arguments": "{}"}}
        for _ in range(2):
            sidecar.session("s").respond({"role": "assistant", "tool_calls": [call]})
        assert len(runs) == total


@pytest.mark.parametrize("asks", [True, False])
def test_a_hold_that_ends_after_the_review_does_not_skip_the_tools_own_approval(model, sidecar, asks):
    from agents import Agent, RunHooks, Runner, function_tool
    from toolsidecar.adapters.openai_agents import attach

    runs = []

    def pay(amount: int) -> str:
        runs.append(amount)
        if amount == 1:
            raise TimeoutError
        return "paid"

    async def needs_approval(context, params, call_id):
        return asks and params["amount"] > 1

    class Operator(RunHooks):
        async def on_tool_start(self, context, agent, tool):
            for call in sidecar.stub.ListCalls(pb.ListCallsRequest(unresolved=True)).calls:
                sidecar.resolve(call.result.execution_id, applied=False)

    model.says(("a", "pay", '{"amount": 1}'), *[(i, "pay", '{"amount": 2}') for i in ("bc" if asks else "b")])
    agent = Agent(name="a", model="m", tools=[function_tool(pay, needs_approval=needs_approval)])
    result = asyncio.run(Runner.run(attach(agent, sidecar.session()), "Go.", hooks=Operator()))
    assert (runs, len(result.interruptions)) == (([1], 1) if asks else ([1, 2], 0))


def test_an_async_verifier_runs_on_the_applications_loop():
    async def main():
        loop = asyncio.get_running_loop()
        verify = {"tool": "find", "applied": "output.found"}
        async with AsyncSidecar.start({"tools": {"pay": {"verify": verify}}}) as sidecar:

            @sidecar.tool
            def pay():
                raise TimeoutError

            @sidecar.tool(read_only=True)
            async def find():
                return {"found": asyncio.get_running_loop() is loop}

            assert (await sidecar.session().execute("pay")).ok

    asyncio.run(main())
