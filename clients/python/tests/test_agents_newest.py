"""What only the newest OpenAI Agents SDK has. `make test-python` runs it with that version."""

import asyncio

from agents import Agent, Model, OpenAIResponsesModel, Runner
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
