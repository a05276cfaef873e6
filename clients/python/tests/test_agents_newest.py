"""What only the newest OpenAI Agents SDK has. `make test-python` runs it with that version."""

import asyncio

from agents import Agent, Model, OpenAIResponsesModel, RunConfig, Runner
from agents.run_internal import run_loop
from openai import AsyncOpenAI
from toolsidecar.adapters.openai_agents import attach


def test_a_streamed_run_goes_on_while_its_model_has_not_ended_the_turn(model, sidecar):
    class Talkative(OpenAIResponsesModel):
        async def stream_response(self, *args, **kwargs):
            async for event in super().stream_response(*args, **kwargs):
                goes_on = event.type == "response.completed" and len(model.requests) == 1
                yield Model.with_turn_decision(event, end_turn=False) if goes_on else event

    async def main():
        result = Runner.run_streamed(
            attach(Agent(name="a", model=Talkative("m", AsyncOpenAI())), sidecar.session()), "Go."
        )
        async for _ in result.stream_events():
            pass
        return result.final_output

    model.says("I am looking.")
    assert asyncio.run(main()) == "done"


def test_the_runner_hears_how_the_model_takes_live_input(model, sidecar):
    class Patient(OpenAIResponsesModel):
        def get_live_input_mode(self):
            return "queue"

    agent = attach(Agent(name="a", model=Patient("m", AsyncOpenAI())), sidecar.session())
    assert run_loop.get_model(agent, RunConfig()).get_live_input_mode() == "queue"


def test_the_runner_sees_the_class_of_the_model_and_charges_its_turn_itself(model, sidecar):
    agent = Agent(name="a", model="m")
    chosen = run_loop.get_model(attach(agent, sidecar.session()), RunConfig())
    assert isinstance(chosen, OpenAIResponsesModel) and not chosen._reports_dispatch(stream=False)
