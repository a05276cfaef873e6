"""A refund agent on each framework, whose run is saved before every tool call and goes on from there.

`work` runs in a worker process, which the harness kills.
"""

import asyncio
import contextlib
import http.client
import json
import os
import pickle
import uuid

import agents
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai.messages import ModelMessagesTypeAdapter
from toolsidecar import Sidecar
from toolsidecar.adapters.langchain import SidecarMiddleware
from toolsidecar.adapters.openai_agents import attach
from toolsidecar.adapters.pydantic_ai import SidecarCapability


def ask_bank(method, order):
    with contextlib.closing(http.client.HTTPConnection(os.environ["BANK"], timeout=60)) as bank:
        bank.request(method, f"/{order}")
        return bank.getresponse().read().decode()


def refund(order: int, note: str = "") -> str:
    """Refund an order."""
    return ask_bank("POST", order)


def find_refund(order: int) -> dict:
    """Look a refund up."""
    return {"found": ask_bank("GET", order) != "0"}


def caught(function, **arguments):
    """Without a sidecar, a program hands an exception to the model, or its run would end."""
    try:
        return function(**arguments)
    except OSError as error:
        return f"error: {error}"


def with_openai_agents(session, prompt, saved):
    agent = agents.Agent(name="main", model="m", tools=[agents.function_tool(refund, needs_approval=True)])
    if session:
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
    middleware = SidecarMiddleware(session) if session else ToolRetryMiddleware(max_retries=0)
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
    def alone(order: int, note: str = "") -> str:
        return caught(refund, order=order)

    agent = pydantic_ai.Agent(
        "openai-chat:m",
        tools=[pydantic_ai.Tool(refund if session else alone, name="refund", requires_approval=True)],
        capabilities=[SidecarCapability(session)] if session else [],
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


def with_respond(session, prompt, saved):
    messages = [{"role": "user", "content": prompt}]
    if saved:
        (*messages, last), key = saved
        if session:
            messages += session.respond(last, idempotency_key=key).messages
        else:
            call = last["tool_calls"][0]
            text = caught(refund, **json.loads(call["function"]["arguments"]))
            messages += [last, {"role": "tool", "tool_call_id": call["id"], "content": text}]
    with openai.OpenAI() as client:
        message = client.chat.completions.create(model="m", messages=messages).choices[0].message
    return (
        ([*messages, message.model_dump(exclude_none=True)], uuid.uuid4().hex) if message.tool_calls else None
    )


FRAMEWORKS = {
    "openai-agents": with_openai_agents,
    "langchain": with_langchain,
    "pydantic-ai": with_pydantic_ai,
    "respond": with_respond,
}
LOOP = None


def work(pipe, environment, framework, address):
    """Answer each (order, saved run) with the run as it is saved next, or None once it has ended."""
    global LOOP
    os.environ.update(environment)
    LOOP = asyncio.new_event_loop()
    sidecar = address and Sidecar.connect(address, reconnect_timeout=120)
    if sidecar:
        sidecar.tool(find_refund, read_only=True)
        if framework == "respond":
            sidecar.tool(refund)
    while True:
        order, saved = pipe.recv()
        tools = ["refund"] if framework == "respond" else []
        session = sidecar and sidecar.session(f"order-{order}", tools=tools)
        pipe.send(FRAMEWORKS[framework](session, str(order), saved))
