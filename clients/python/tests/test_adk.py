"""Google's ADK, and the SDKs of Google and AWS, which share its virtualenv."""

import asyncio
import json
import sys

import botocore.session
import botocore.validate
import pytest
from conftest import PNG, RECORDED
from google import genai
from google.adk import Agent
from google.adk.apps import App, ResumabilityConfig
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.runners import InMemoryRunner, Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import AgentTool, FunctionTool
from google.genai import types
from scripted import Stopped
from test_docs import examples, run
from toolsidecar.adapters.google_adk import attach
from toolsidecar.v1 import sidecar_pb2 as pb

MODEL = "gemini-2.5-flash"


@pytest.fixture
def refund():
    def refund(order: int) -> dict:
        """Pay an order back."""
        refund.runs.append(order)
        return {"paid": order}

    refund.runs = []
    return refund


async def say(runner, part):
    """Return the confirmations that the run asks for."""
    runner.auto_create_session = True
    events = runner.run_async(user_id="u", session_id="s", new_message=types.UserContent([part]))
    calls = [call async for event in events for call in event.get_function_calls()]
    return [call for call in calls if call.name == "adk_request_confirmation"]


def confirm(asked, yes):
    answer = types.FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": yes})
    return types.Part(function_response=answer)


def test_faulty_calls_are_repaired_or_answered(model, sidecar, refund):
    @sidecar.tool
    def broken() -> str:
        raise RuntimeError("no luck")

    model.says(
        ("a", "give.money_back", "{}"),
        ("b", "functions.Refund", '{"Order": "17"}'),
        ("c", "broken", "{}"),
        Stopped("length", ("d", "refund", '{"order": 1}')),
    )
    agent = attach(Agent(name="a", model=MODEL, tools=[refund]), sidecar.session())
    asyncio.run(say(InMemoryRunner(agent), "Go."))
    assert refund.runs == [17] and model.results["b"] == {"paid": 17}
    assert "no tool named" in model.results["a"] and "no luck" in model.results["c"]


@pytest.mark.parametrize("yes", [True, False])
@pytest.mark.parametrize("asker", ["sidecar", "adk"])
def test_a_call_pauses_and_is_resumed_by_a_new_agent(model, sidecar, refund, yes, asker):
    def agent():
        tool = FunctionTool(refund, require_confirmation=asker == "adk")
        guarded = ["refund"] if asker == "sidecar" else []
        return attach(
            Agent(name="a", model=MODEL, tools=[tool]), sidecar.session("s"), needs_approval=guarded
        )

    async def main():
        first, second = InMemoryRunner(agent()), InMemoryRunner(agent())
        [asked] = await say(first, "Go.")
        assert refund.runs == []
        second.session_service = first.session_service
        assert await say(second, confirm(asked, yes)) == []

    model.says(("a", "refund", '{"order": "17"}'))
    asyncio.run(main())
    assert refund.runs == [17] * yes and len(model.requests) == 2
    pending = pb.ListEscalationsRequest(state=pb.ESCALATION_STATE_PENDING)
    assert not sidecar.stub.ListEscalations(pending, metadata=sidecar.metadata(operator=True)).escalations


def test_a_hold_that_ends_after_the_review_does_not_skip_the_tools_own_confirmation(model, sidecar):
    runs, settled = [], []

    def pay(amount: int) -> str:
        runs.append(amount)
        raise TimeoutError

    def operator(**_):
        for call in sidecar.stub.ListCalls(pb.ListCallsRequest(unresolved=True)).calls:
            settled.append(sidecar.resolve(call.result.execution_id, applied=False))

    model.says(("a", "pay", '{"amount": 1}'), ("b", "pay", '{"amount": 2}'))
    tool = FunctionTool(pay, require_confirmation=lambda amount: amount > 1)
    agent = Agent(name="a", model=MODEL, tools=[tool], before_tool_callback=operator)
    asked = asyncio.run(say(InMemoryRunner(attach(agent, sidecar.session())), "Go."))
    assert (runs, len(settled), len(asked)) == ([1], 1, 1)


def test_a_sub_agent_is_gated(model, sidecar, refund, caplog):
    billing = Agent(name="billing", model=MODEL, tools=[refund])
    root = Agent(
        name="a", model=MODEL, sub_agents=[billing], tools=[AgentTool(Agent(name="aide", model=MODEL))]
    )
    model.says(("a", "transfer_to_agent", '{"agent_name": "billing"}'), ("b", "refund", '{"order": 1}'))
    asyncio.run(say(InMemoryRunner(attach(root, sidecar.session(planning=True))), "Go."))
    assert refund.runs == [] and "planning mode" in model.results["b"]
    assert "does not pass" not in caplog.text


def test_an_agent_as_a_tool_is_gated_with_its_own_tools_by_each_session(model, sidecar, refund):
    aide = AgentTool(Agent(name="aide", model=MODEL, tools=[refund]))
    for order, disabled in enumerate(["refund", "none", "aide"]):
        inner = [] if disabled == "aide" else [("b", "refund", f'{{"order": {order}}}')]
        model.says(("a", "aide", '{"request": "Pay."}'), *inner)
        root = attach(Agent(name="a", model=MODEL, tools=[aide]), sidecar.session(disabled=[disabled]))
        asyncio.run(say(InMemoryRunner(root), "Go."))
    assert refund.runs == [1] and "not available" in model.results["a"]


def test_code_that_runs_here_must_be_named_as_unguarded(sidecar):
    agent = Agent(name="a", model=MODEL, code_executor=UnsafeLocalCodeExecutor())
    with pytest.raises(ValueError, match="unguarded"):
        attach(agent, sidecar.session())
    assert attach(agent, sidecar.session(), unguarded=["a.code_executor"]) is agent


def test_the_users_callback_still_stops_a_call(model, sidecar, refund):
    agent = Agent(name="a", model=MODEL, tools=[refund], before_tool_callback=lambda **_: {"error": "no"})
    model.says(("a", "Refund", '{"order": 1}'))
    asyncio.run(say(InMemoryRunner(attach(agent, sidecar.session())), "Go."))
    assert refund.runs == [] and model.results["a"] == "no"


def test_the_example_runs(model):
    model.says(("b", "functions.Refund", "{'order': '17'}"))
    [code] = [code for code in examples("frameworks.md") if "google.adk" in code]
    assert run(sys.executable, "-c", code) == "done\n" and model.results["b"] == "Refunded."


@pytest.fixture
def camera(sidecar):
    schema = {
        "anyOf": [{"properties": {"id": {"type": "integer"}}, "required": ["id"]}, {"required": ["name"]}]
    }
    picture = pb.ContentPart(type="image", mime_type="image/png", data=PNG)
    sidecar.tool(lambda **_: picture, name="snap", schema=schema)
    return sidecar.session()


def test_geminis_sdk_takes_the_definitions_and_the_answers(model, camera):
    model.says(("a", "Snap", '{"id": 1}'))
    contents, config = [types.UserContent("Go.")], {"tools": camera.tool_definitions("gemini")}
    with genai.Client() as client:
        for _ in range(2):
            reply = client.models.generate_content(model=MODEL, contents=contents, config=config)
            contents += camera.respond(reply).messages
    assert model.shown == {"snap"} and len(contents) == 4
    answer = types.Content.model_validate(model.requests[-1]["contents"][-1]).parts[0].function_response
    assert (answer.id, answer.name, answer.parts[0].inline_data.data) == ("a", "snap", PNG)


def test_botocore_takes_the_definitions_and_the_answers(camera):
    use = {"toolUse": {"toolUseId": "a", "name": "snap", "input": {"id": 1}}}
    request = {
        "modelId": "m",
        "messages": camera.respond({"role": "assistant", "content": [use]}).messages,
        "toolConfig": {"tools": camera.tool_definitions("bedrock")},
    }
    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    botocore.validate.validate_parameters(request, service.operation_model("Converse").input_shape)
    assert "image" in request["messages"][1]["content"][0]["toolResult"]["content"][1]


def test_the_recorded_messages_suit_geminis_and_bedrocks_sdks():
    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    for row in RECORDED:
        if row["format"] == "bedrock":
            request = {"modelId": "m", "messages": row["messages"]}
            botocore.validate.validate_parameters(request, service.operation_model("Converse").input_shape)
        elif row["format"] == "gemini":
            assert all(types.Content.model_validate(message).parts for message in row["messages"])


@pytest.mark.parametrize("yes", [True, False])
def test_a_script_pauses_once_for_each_group(model, sidecar, yes):
    paid = []
    sidecar.tool(lambda order: paid.append(order), name="refund", needs_approval=True)
    group = "await Promise.all({}.map(order => tools.refund({{order}})));"
    model.says(("s", "run_script", json.dumps({"code": group.format([1, 2, 3]) + group.format([4, 5])})))
    sessions = InMemorySessionService()

    def runner():
        agent = attach(Agent(name="a", model=MODEL), sidecar.session("s", builtins=["run_script"]))
        return Runner(app_name="shop", agent=agent, session_service=sessions)

    def orders(asked):
        calls = asked.args["toolConfirmation"]["payload"]["calls"]
        return [json.loads(call["arguments"])["order"] for call in calls]

    async def main():
        [first] = await say(runner(), "Go.")
        assert orders(first) == [1, 2, 3] and paid == []
        [second] = await say(runner(), confirm(first, True))
        assert orders(second) == [4, 5] and paid == [1, 2, 3]
        assert await say(runner(), confirm(second, yes)) == []

    asyncio.run(main())
    assert paid == [1, 2, 3] + [4, 5] * yes and sidecar.escalations() == []
    assert len(model.requests) == 2 and ("denied" in str(model.results["s"])) is not yes
    assert "adk_request_confirmation" not in str(model.requests)


@pytest.mark.parametrize("resumable", [True, False])
def test_a_call_that_adk_has_confirmed_still_pauses_for_the_sidecar(model, sidecar, refund, resumable):
    agent = Agent(name="a", model=MODEL, tools=[FunctionTool(refund, require_confirmation=True)])
    attach(agent, sidecar.session(), needs_approval=["refund"])
    app = App(name="shop", root_agent=agent, resumability_config=ResumabilityConfig(is_resumable=resumable))

    async def main():
        runner = InMemoryRunner(app=app)
        [own] = await say(runner, "Go.")
        [second] = await say(runner, confirm(own, True))
        assert refund.runs == []
        assert await say(runner, confirm(second, True)) == []

    model.says(("a", "refund", '{"order": 17}'))
    asyncio.run(main())
    assert refund.runs == [17] and len(model.requests) == 2 and model.results == {"a": {"paid": 17}}
