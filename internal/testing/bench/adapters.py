"""Prints the microseconds of a step of the framework that is named, alone and with its adapter.

The adapter is timed twice: with a session that adds no tools, and with a default one, whose tools
are listed before each step. A step is one answer of a model in this process, with one call of a
function that writes.
"""

import asyncio
import itertools
import json
import statistics
import sys
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from toolsidecar import Session, Sidecar

STEPS = 10
Agent = Callable[[], Awaitable[object]]
serial, written = itertools.count(), []


def write(n: int) -> str:
    """Write a number down."""
    written.append(n)
    return f"wrote {n}"


def next_call() -> tuple[str, dict[str, int]] | None:
    """The model: it makes STEPS calls, and then answers."""
    return (f"call_{uuid.uuid4().hex}", {"n": next(serial)}) if len(written) < STEPS else None


def pydantic_ai(session: Session | None) -> Agent:
    import pydantic_ai
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from toolsidecar.adapters.pydantic_ai import SidecarCapability

    async def reply(messages: Any, info: Any) -> ModelResponse:
        call = next_call()
        return ModelResponse([ToolCallPart("write", call[1], call[0]) if call else TextPart("done")])

    capabilities = [SidecarCapability(session)] if session else []
    agent = pydantic_ai.Agent(FunctionModel(reply), tools=[write], capabilities=capabilities)
    return lambda: agent.run("Go.")


def langchain(session: Session | None) -> Agent:
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from toolsidecar.adapters.langchain import SidecarMiddleware

    class Model(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools: Any, **_: Any) -> Any:
            return self

        def _generate(self, *_: Any, **__: Any) -> ChatResult:
            calls = [{"name": "write", "args": call[1], "id": call[0]}] if (call := next_call()) else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage("done", tool_calls=calls))])

    agent = create_agent(Model(), [write], middleware=[SidecarMiddleware(session)] if session else [])
    return lambda: agent.ainvoke({"messages": ["Go."]})


def openai_agents(session: Session | None) -> Agent:
    import agents
    from openai.types import responses
    from toolsidecar.adapters.openai_agents import attach

    class Model(agents.Model):
        stream_response = None

        async def get_response(self, *_: Any, **__: Any) -> agents.ModelResponse:
            if call := next_call():
                item = responses.ResponseFunctionToolCall(
                    type="function_call", name="write", call_id=call[0], arguments=json.dumps(call[1])
                )
            else:
                text = responses.ResponseOutputText(type="output_text", text="done", annotations=[])
                item = responses.ResponseOutputMessage(
                    id="m", type="message", role="assistant", status="completed", content=[text]
                )
            return agents.ModelResponse([item], agents.Usage(), None)

    agents.set_tracing_disabled(True)
    agent = agents.Agent(name="a", model=Model(), tools=[agents.function_tool(write)])
    agent = attach(agent, session) if session else agent
    return lambda: agents.Runner.run(agent, "Go.", max_turns=STEPS + 1)


def google_adk(session: Session | None) -> Agent:
    from google import adk
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import InMemoryRunner
    from google.genai import types
    from toolsidecar.adapters.google_adk import attach

    class Model(BaseLlm):
        async def generate_content_async(self, *_: Any, **__: Any) -> Any:
            call = next_call()
            part = (
                types.Part.from_function_call(name="write", args=call[1]) if call else types.Part(text="done")
            )
            yield LlmResponse(
                content=types.ModelContent([part]),
                usage_metadata={"total_token_count": 1, "prompt_token_count": 1, "candidates_token_count": 1},
            )

    agent = adk.Agent(name="a", model=Model(model="m"), tools=[write])
    runner = InMemoryRunner(attach(agent, session) if session else agent)
    return lambda: runner.run_debug("Go.", session_id=uuid.uuid4().hex, quiet=True)


async def medians(*agents: Agent) -> list[float]:
    """The agents take turns, and the first round warms up."""
    times: list[list[float]] = [[] for _ in agents]
    for _ in range(21):
        for agent, taken in zip(agents, times, strict=True):
            written.clear()
            start = time.perf_counter()
            await agent()
            taken.append((time.perf_counter() - start) * 1e6 / STEPS)
    return [statistics.median(taken[1:]) for taken in times]


if __name__ == "__main__":
    with Sidecar.connect(state_dir=sys.argv[1]) as sidecar:
        make = globals()[sys.argv[2]]
        sessions = None, sidecar.session(tools=[]), sidecar.session()
        print(*asyncio.run(medians(*map(make, sessions))))
