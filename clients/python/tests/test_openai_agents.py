import asyncio
import json
import threading

import pytest
from agents import Agent, ModelBehaviorError, OpenAIChatCompletionsModel, Runner, RunState, function_tool
from conftest import eventually
from openai import AsyncOpenAI
from toolsidecar import Decision, Sidecar
from toolsidecar.adapters.openai_agents import attach

INVENTED = ("c1", "get.forecast", '{"city": "Oslo"}')
FAULTY = ("c2", "functions.Weather", "{'City': 'Oslo'}")


@pytest.fixture(params=["responses", "responses streamed", "chat", "chat streamed"])
def way(request, model):
    class Way:
        runs = []  # noqa: RUF012

        def agent(self, name="main", approval=False, **options):
            @function_tool(needs_approval=approval)
            def weather(city: str, days: int = 1) -> str:
                """The weather in a city."""
                self.runs.append(city)
                return "rain"

            llm = OpenAIChatCompletionsModel("m", AsyncOpenAI()) if "chat" in request.param else "m"
            return Agent(name=name, model=llm, tools=[weather], **options)

        async def run(self, agent, given="Hello."):
            if "streamed" not in request.param:
                return await Runner.run(agent, given)
            result = Runner.run_streamed(agent, given)
            async for _ in result.stream_events():
                pass
            return result

    return Way()


@pytest.mark.parametrize(
    "script", [[INVENTED], [FAULTY], [("c", "weather", f'{{"city": "{c}"}}') for c in "ab"]]
)
def test_control_the_sdk_alone_raises(way, model, script):
    model.says(*script)
    with pytest.raises(ModelBehaviorError):
        asyncio.run(way.run(way.agent()))


def test_invented_name_is_answered_and_faulty_call_runs(way, model, sidecar):
    sidecar.tool(lambda: "noon", name="clock", schema={"type": "object"})
    truncated, builtin = ("c3", "weather", '{"city": "Os'), ("c4", "read_file", '{"path": "x"}')
    model.says(
        INVENTED, FAULTY, [truncated, builtin, ("c5", "Clock", "")], ("c2", "weather", '{"city": "Bergen"}')
    )
    assert asyncio.run(way.run(attach(way.agent(), sidecar.session()))).final_output == "done"
    results = model.results
    assert '"get.forecast"' in results["c1"] and "Did you mean weather" in results["c1"]
    assert "cut off" in results["c3"] and "not available" in results["c4"]
    assert (results["c2"], results["c5"], len(results)) == ("rain", "noon", 6)
    assert way.runs == ["Oslo", "Bergen"] and model.shown == {"weather", "clock"}


def test_approval_pauses_and_resumes_with_a_new_agent(way, model, sidecar):
    def agent():
        return attach(way.agent(), sidecar.session("s"), needs_approval=["weather"])

    async def main():
        paused = await way.run(agent())
        assert len(paused.interruptions) == 1 and way.runs == []
        again = agent()
        state = await RunState.from_string(again, paused.to_state().to_string())
        state.approve(state.get_interruptions()[0])
        assert (await way.run(again, state)).final_output == "done"

    model.says(FAULTY)
    asyncio.run(main())
    assert way.runs == ["Oslo"] and model.results == {"c2": "rain"}


def test_without_the_operators_token_the_sdks_approval_is_not_enough(way, model, server, capsys):
    def operator():
        said = eventually(lambda: capsys.readouterr().err)
        way.runs.append("approved")
        server.approve(said.partition("sidecar approve ")[2].split()[0])

    async def main(agent):
        state = (await way.run(agent)).to_state()
        state.approve(state.get_interruptions()[0])
        threading.Thread(target=operator).start()
        await way.run(agent, state)

    model.says(FAULTY)
    with Sidecar.connect() as sidecar:
        asyncio.run(main(attach(way.agent(), sidecar.session(), needs_approval=["weather"])))
    assert way.runs == ["approved", "Oslo"]


def test_the_tools_own_approval_sees_repaired_arguments(way, model, sidecar):
    async def in_oslo(context, arguments, call_id):
        return arguments.get("city") == "Oslo"

    model.says(FAULTY)
    result = asyncio.run(way.run(attach(way.agent(approval=in_oslo), sidecar.session())))
    assert json.loads(result.interruptions[0].arguments) == {"city": "Oslo"} and way.runs == []


def test_handoffs_pass_through_and_a_disabled_tool_is_out_of_scope(way, model, sidecar):
    main = way.agent(handoffs=[way.agent("billing")])
    main.tools[0].is_enabled = False
    model.says(FAULTY, ("h", "transfer_to_billing", "{}"))
    result = asyncio.run(way.run(attach(main, sidecar.session())))
    assert result.last_agent.name == "billing" and way.runs == []
    assert "no tool named" in model.results["c2"] and "Did you mean" not in model.results["c2"]


@pytest.mark.parametrize("name", ["wether", "clock"])
def test_needs_approval_refuses_a_name_that_it_cannot_guard(sidecar, name):
    sidecar.tool(lambda: "noon", name="clock")
    with pytest.raises(ValueError, match=name):
        attach(Agent(name="main"), sidecar.session(), needs_approval=[name])


def test_an_exception_that_the_sdk_lets_through_is_a_failed_call(model, sidecar):
    @function_tool(failure_error_function=None)
    def pay() -> str:
        raise RuntimeError("no funds")

    model.says(("c", "pay", "{}"))
    asyncio.run(Runner.run(attach(Agent(name="main", model="m", tools=[pay]), sidecar.session()), "Hello."))
    assert model.results["c"].startswith("pay failed: RuntimeError: no funds\n")


@pytest.mark.parametrize("edit", [False, True])
def test_a_rejected_call_leaves_the_inbox_and_an_operators_edit_runs(way, model, sidecar, edit):
    def agent():
        return attach(way.agent(), sidecar.session("s"), needs_approval=["weather"])

    async def main():
        paused, again = await way.run(agent()), agent()
        (asked,) = sidecar.escalations()
        state = await RunState.from_string(again, paused.to_state().to_string())
        if edit:
            sidecar.decide(asked.id, Decision(True, arguments={"city": "Bergen"}))
        (state.approve if edit else state.reject)(state.get_interruptions()[0])
        await way.run(again, state)

    model.says(FAULTY)
    asyncio.run(main())
    assert sidecar.escalations() == [] and way.runs == (["Bergen"] if edit else [])
