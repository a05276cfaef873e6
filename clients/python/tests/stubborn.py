"""A refund agent for each kind of caller, whose run is saved before every tool call and goes on from there.

`work` runs in a worker process, which the harness kills.
"""

import asyncio
import functools
import json
import os
import pickle
import subprocess
import time

import agents
import grpc
import openai
import pydantic_ai
from bank import find_refund, refund
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai.messages import ModelMessagesTypeAdapter
from toolsidecar import Sidecar
from toolsidecar.adapters.langchain import SidecarMiddleware
from toolsidecar.adapters.openai_agents import attach
from toolsidecar.adapters.pydantic_ai import SidecarCapability
from toolsidecar.v1 import sidecar_pb2 as pb
from toolsidecar.v1.sidecar_pb2_grpc import SidecarServiceStub


def caught(function, **arguments):
    """Without a sidecar, a program hands an exception to the model, or its run would end."""
    try:
        return function(**arguments)
    except Exception as error:
        return f"error: {error}"


def with_openai_agents(session, prompt, saved):
    agent = agents.Agent(name="main", model="m", tools=[agents.function_tool(refund, needs_approval=True)])
    attach(agent, session)

    async def run():
        given = prompt
        if saved:
            given = await agents.RunState.from_string(agent, saved)
            given.approve(given.get_interruptions()[0])
        result = await agents.Runner.run(agent, given, max_turns=1000)
        return result.to_state().to_string() if result.interruptions else None

    return LOOP.run_until_complete(run())


def with_langchain(session, prompt, saved):
    saver = InMemorySaver()
    if saved:
        storage, writes, blobs = pickle.loads(saved)
        saver.storage["t"][""].update(storage)
        saver.writes.update(writes)
        saver.blobs.update(blobs)
    middleware = SidecarMiddleware(session)
    graph = create_agent(
        ChatOpenAI(model="m"),
        [refund],
        middleware=[middleware],
        checkpointer=saver,
        interrupt_before=["tools"],
    )
    thread = {"configurable": {"thread_id": "t"}}
    graph.invoke(None if saved else {"messages": [("user", prompt)]}, thread)
    if graph.get_state(thread).next:
        return pickle.dumps((dict(saver.storage["t"][""]), dict(saver.writes), dict(saver.blobs)))
    return None


def with_pydantic_ai(session, prompt, saved):
    agent = pydantic_ai.Agent(
        "openai-chat:m",
        tools=[pydantic_ai.Tool(refund, requires_approval=True)],
        capabilities=[SidecarCapability(session)],
        output_type=[str, pydantic_ai.DeferredToolRequests],
    )
    resumed = {}
    if saved:
        resumed["message_history"] = ModelMessagesTypeAdapter.validate_json(saved[0])
        resumed["deferred_tool_results"] = pydantic_ai.DeferredToolResults(approvals={saved[1]: True})
    result = LOOP.run_until_complete(agent.run(None if saved else prompt, **resumed))
    if isinstance(result.output, str):
        return None
    return result.all_messages_json(), result.output.approvals[0].tool_call_id


def in_a_loop(answer):
    """Make an agent of a function that gives the messages which answer a model's message."""

    def agent(session, prompt, saved):
        messages = (
            [*saved[:-1], *answer(session, saved[-1])] if saved else [{"role": "user", "content": prompt}]
        )
        message = model().chat.completions.create(model="m", messages=messages).choices[0].message
        return [*messages, message.model_dump(exclude_none=True)] if message.tool_calls else None

    return agent


model = functools.cache(openai.OpenAI)


def by_hand(execute):
    """`execute` gives the text for a call's arguments."""

    def answer(session, message):
        (call,) = message["tool_calls"]
        text = execute(session, call["function"]["arguments"])
        return [message, {"role": "tool", "tool_call_id": call["id"], "content": text}]

    return answer


def by_respond(session, message):
    if session:
        return session.respond(message).messages
    return by_hand(lambda _, arguments: caught(refund, **json.loads(arguments)))(None, message)


@functools.cache
def stub():
    options = [("grpc.default_authority", "localhost"), ("grpc.initial_reconnect_backoff_ms", 100)]
    return SidecarServiceStub(grpc.insecure_channel(os.environ["SIDECAR_ADDRESS"], options))


def by_stub(session, arguments):
    """It sends no key, and sends again after any error."""
    request = pb.ExecuteToolRequest(tool="mcp__bank__refund", arguments=arguments, session=session)
    while True:
        try:
            return stub().ExecuteTool(request, wait_for_ready=True).result.text
        except grpc.RpcError:
            time.sleep(0.05)


@functools.cache
def program(*command):
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def exchange(child, message):
    print(json.dumps(message), file=child.stdin, flush=True)
    return json.loads(child.stdout.readline())


def by_go(session, message):
    line = {"Session": session.id, "Principal": session.principal, "Response": message}
    return exchange(program(os.environ["GO_WORKER"]), line)


@functools.lru_cache(1)
def entrance(session, principal):
    """Each is a session of its own. The last one ends when its pipes are dropped."""
    folder = os.path.dirname(os.environ["SIDECAR_ADDRESS"].removeprefix("unix://"))
    child = program.__wrapped__(
        "sidecar", "mcp", "--log-level=error", "--state-dir", folder, "--principal", principal
    )
    about = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "agent", "version": "1"},
    }
    exchange(child, {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": about})
    print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=child.stdin, flush=True)
    return child


def by_mcp(session, arguments):
    child = entrance(session.id, session.principal)
    params = {"name": "mcp__bank__refund", "arguments": json.loads(arguments)}
    answer = exchange(
        child,
        {"jsonrpc": "2.0", "id": time.time_ns() % 10**12, "method": "tools/call", "params": params},
    )
    while "id" not in answer:
        answer = json.loads(child.stdout.readline())
    return answer["result"]["content"][0]["text"]


# These use the Python client.
FRAMEWORKS = {
    "openai-agents": with_openai_agents,
    "langchain": with_langchain,
    "pydantic-ai": with_pydantic_ai,
    "respond": in_a_loop(by_respond),
}
CALLERS = {
    **FRAMEWORKS,
    "go": in_a_loop(by_go),
    "stub": in_a_loop(by_hand(by_stub)),
    "mcp": in_a_loop(by_hand(by_mcp)),
}
LOOP = None


def work(pipe, environment, caller):
    """Answer each saved run with the run as it is saved next, or None once it has ended."""
    global LOOP
    os.setsid()  # So that its children are killed with it.
    os.environ.update(environment)
    LOOP = asyncio.new_event_loop()
    sidecar = (
        caller in FRAMEWORKS and "SIDECAR_ADDRESS" in environment and Sidecar.connect(reconnect_timeout=120)
    )
    if sidecar:
        sidecar.tool(find_refund, read_only=True)
        if caller == "respond":
            sidecar.tool(refund)
    while True:
        order, name, principal, saved = pipe.recv()
        session = caller not in FRAMEWORKS and pb.Session(id=name, principal=principal)
        if sidecar:
            session = sidecar.session(
                name, principal=principal, tools=["refund"] if caller == "respond" else []
            )
        pipe.send(CALLERS[caller](session, str(order), saved))
