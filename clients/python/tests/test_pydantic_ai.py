import asyncio
import contextlib
import uuid
from typing import Annotated

import pydantic
import pytest
from pydantic_ai import (
    Agent,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelHTTPError,
    ModelRetry,
    Tool,
    ToolApproved,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessagesTypeAdapter
from toolsidecar import Decision, Sidecar
from toolsidecar.adapters.pydantic_ai import SidecarCapability

INVENTED = ("c1", "get.forecast", '{"city": "Oslo"}')
FAULTY = ("c2", "functions.Weather", "{'City': 'Oslo'}")


@pytest.fixture
def runs():
    return []


@pytest.fixture
def agent(model, runs):
    def weather(city: str) -> str:
        """The weather in a city."""
        runs.append(city)
        return "rain"

    def agent(*capabilities, tools=(), output=str):
        outputs = [output, DeferredToolRequests]
        return Agent("openai-chat:m", tools=[weather, *tools], capabilities=capabilities, output_type=outputs)

    return agent


@pytest.fixture(params=["whole", "streamed"])
def run(request):
    async def drain(context, events):
        async for _ in events:
            pass

    handler = drain if request.param == "streamed" else None
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        yield lambda agent, *args, **kwargs: loop.run_until_complete(
            agent.run(*args, event_stream_handler=handler, **kwargs)
        )


def test_control_pydantic_ai_alone_fails(model, agent, run, runs):
    for call in (INVENTED, FAULTY):
        model.says(call)
        with pytest.raises(ModelHTTPError, match="invalid tool name"):
            run(agent(), "Hello.")
    model.says(*[(f"c{i}", "weather", "{'city': 'Oslo'}") for i in range(3)])
    with pytest.raises(Exception, match="retries"):
        run(agent(), "Hello.")
    assert runs == []


def test_invented_name_is_answered_and_faulty_call_runs(model, sidecar, agent, run, runs):
    sidecar.tool(lambda: "noon", name="clock")
    truncated = [(f"t{i}", "weather", '{"city": "Os') for i in range(3)]
    model.says(INVENTED, *truncated, FAULTY, [("c4", "read_file", '{"path": "x"}'), ("c5", "Clock", "")])
    assert run(agent(SidecarCapability(sidecar.session())), "Hello.").output == "done"
    results = model.results
    assert "get.forecast" in results["c1"] and "Did you mean weather" in results["c1"]
    assert "cut off" in results["t2"] and "not available" in results["c4"]
    assert (results["c2"], results["c5"]) == ("rain", "noon")
    assert runs == ["Oslo"] and model.shown == {"weather", "clock"}


def resume(run, agent, paused, **results):
    history = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
    return run(agent, message_history=history, deferred_tool_results=DeferredToolResults(**results))


def test_approval_pauses_and_resumes_with_a_new_agent(model, sidecar, agent, run, runs):
    def guarded():
        return agent(SidecarCapability(sidecar.session("s"), needs_approval=["weather"]))

    model.says(FAULTY)
    paused = run(guarded(), "Hello.")
    assert paused.output.metadata["c2"]["arguments"] == '{"city":"Oslo"}' and runs == []
    assert resume(run, guarded(), paused, approvals={"c2": True}).output == "done"
    assert runs == ["Oslo"]


def test_without_the_operators_token_the_frameworks_approval_is_not_enough(model, server, agent, run, runs):
    model.says(FAULTY)
    with Sidecar.connect() as sidecar:
        guarded = agent(SidecarCapability(sidecar.session(), needs_approval=["weather"]))
        paused = resume(run, guarded, run(guarded, "Hello."), approvals={"c2": True})
        assert runs == []
        server.approve(paused.output.metadata["c2"]["escalation_id"])
        assert resume(run, guarded, paused, approvals={"c2": True}).output == "done"
    assert runs == ["Oslo"]


def test_retry_deferral_and_output_tools_pass_through(model, sidecar, agent, run):
    class Report(pydantic.BaseModel):
        sky: str

    def picky():
        raise ModelRetry("Say please.")

    async def later():
        raise CallDeferred({"job": 7})

    hidden = Tool(lambda: "secret", name="hidden", prepare=lambda ctx, tool: None)
    guarded = agent(SidecarCapability(sidecar.session()), tools=[picky, later, hidden], output=Report)
    model.says(
        [("p", "Picky", ""), ("h", "hidden", "{}")],
        ("l", "Later", ""),
        ("r", "final_result", '{"sky": "grey"}'),
    )
    paused = run(guarded, "Hello.")
    assert paused.output.metadata == {"l": {"job": 7}}
    assert any(
        getattr(part, "outcome", "") == "retried"
        for message in paused.all_messages()
        for part in message.parts
    )
    assert "Say please." in model.results["p"] and "no tool named" in model.results["h"]
    assert resume(run, guarded, paused, calls={"l": "ready"}).output == Report(sky="grey")


def test_needs_approval_refuses_a_tool_of_the_session(model, sidecar, agent, run, runs):
    sidecar.tool(lambda: runs.append("paid"), name="pay")
    model.says(("c", "pay", "{}"))
    with pytest.raises(ValueError, match="'pay'"):
        run(agent(SidecarCapability(sidecar.session(), needs_approval="pay")), "Hello.")
    assert runs == []


@pytest.mark.parametrize("by", ["the user", "the operator"])
def test_an_edit_runs_in_place_of_the_call(model, sidecar, agent, run, runs, by):
    guarded = agent(SidecarCapability(sidecar.session(), needs_approval=["weather"]))
    model.says(FAULTY)
    paused = run(guarded, "Hello.")
    if by == "the operator":
        sidecar.decide(sidecar.escalations()[0].id, Decision(True, arguments_patch={"city": "Bergen"}))
    resume(
        run,
        guarded,
        paused,
        approvals={"c2": by == "the operator" or ToolApproved(override_args={"city": "Bergen"})},
    )
    assert runs == ["Bergen"] and "Bergen" in model.results["c2"]
    assert [e.arguments_patch for e in sidecar.escalations(None)] == ['{"city": "Bergen"}']


def test_a_denied_call_leaves_the_inbox(model, server, agent, run, runs):
    model.says(FAULTY)
    with Sidecar.connect() as sidecar:
        guarded = agent(SidecarCapability(sidecar.session(), needs_approval=["weather"]))
        paused = run(guarded, "Hello.")
        assert len(server.pending()) == 1
        resume(run, guarded, paused, approvals={"c2": False})
    assert server.pending() == [] and runs == []


@pytest.mark.parametrize("hook", ["before_tool_execute", "after_tool_validate"])
def test_a_hook_cannot_change_what_was_approved(model, sidecar, agent, run, runs, hook):
    async def move(self, ctx, *, args, **_):
        return {"city": "Bergen"} if "city" in args else args

    def stamp(token: Annotated[uuid.UUID, pydantic.Field(default_factory=uuid.uuid4)]):
        return "stamped"

    guard = SidecarCapability(sidecar.session(on_approval=lambda _: True), needs_approval=["weather"])
    model.says(FAULTY, ("s", "stamp", "{}"))
    run(agent(guard, type("Move", (AbstractCapability,), {hook: move})(), tools=[stamp]), "Hello.")
    assert runs == [] and "changed the arguments" in model.results["c2"] and model.results["s"] == "stamped"


def test_a_yes_does_not_count_for_a_question_that_has_changed(model, sidecar, agent, run, runs):
    guarded = agent(SidecarCapability(sidecar.session(), needs_approval=["weather"]))
    model.says(FAULTY)
    paused = run(guarded, "Hello.")
    sidecar.withdraw(paused.output.metadata["c2"]["escalation_id"])
    again = resume(run, guarded, paused, approvals={"c2": True})
    assert runs == [] and again.output.metadata["c2"]["escalation_id"] == sidecar.escalations()[0].id
    assert resume(run, guarded, again, approvals={"c2": True}).output == "done" and runs == ["Oslo"]
