import copy
import json

import anthropic.types
import openai
import pytest
from test_client import counting

ENVELOPE = {
    "calls": [{"name": "pay", "arguments": {"amount": 1}}, {"name": "no.such", "arguments": {"a": 2}}]
}


@pytest.mark.parametrize("api", ["openai", "openai-responses"])
def test_a_strict_provider_takes_back_what_respond_returns(sidecar, model, api):
    runs = counting(sidecar)
    session, messages = sidecar.session(), [{"role": "user", "content": "Pay."}]
    uses = [{"recipient_name": "functions.pay", "parameters": {"amount": 3}}, {"recipient_name": "x"}]
    envelope = json.dumps({"tool_uses": uses})
    model.says(
        [
            ("a", "functions.Pay", "{'amount': 2}"),
            ("a", "pay", '{"amount": 9'),
            ("b", "multi_tool_use.parallel", envelope),
        ]
    )
    with openai.OpenAI() as client:
        for expected in (4, 0):
            request = {"model": "m", "tools": session.tool_definitions(api)}
            if api == "openai":
                turn = session.respond(
                    client.chat.completions.create(messages=messages, **request).choices[0].message
                )
            else:
                turn = session.respond(client.responses.create(input=messages, **request))
            assert len(turn.results) == expected
            messages += turn.messages
    assert runs == [2, 3] and model.shown == {"pay"}
    assert len(model.results) == 4 and model.results["a"] == model.results["b"] == "paid"
    assert '{\\"amount\\":2}' in json.dumps(messages)


def test_anthropic_envelope_becomes_a_block_for_each_call_among_untouched_thinking(sidecar):
    counting(sidecar)
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    after = {"type": "redacted_thinking", "data": "eA=="}
    use = {"type": "tool_use", "id": "toolu_1", "name": "tool_call", "input": ENVELOPE}
    message = {"role": "assistant", "content": [thinking, use, after]}
    before, session = copy.deepcopy(message), sidecar.session()
    assistant, answer = session.respond(message).messages
    child = assistant["content"][2]["id"]
    assert message == before
    assert assistant["content"] == [
        thinking,
        {**use, "name": "pay", "input": {"amount": 1}},
        {**use, "id": child, "name": "no_such", "input": {"a": 2}},
        after,
    ]
    assert [(r["tool_use_id"], r["is_error"]) for r in answer["content"]] == [
        ("toolu_1", False),
        (child, True),
    ]
    usage = {"input_tokens": 1, "output_tokens": 1}
    response = anthropic.types.Message(id="m", type="message", model="m", usage=usage, **message)
    assert session.respond(response).messages == [assistant, answer]
    assert session.tool_definitions("anthropic")[0].keys() == {"name", "description", "input_schema"}


def test_bedrock_envelope_becomes_a_block_for_each_call_after_untouched_reasoning(sidecar):
    counting(sidecar)
    reasoning = {"reasoningContent": {"redactedContent": b"\x00"}}
    use = {"toolUse": {"toolUseId": "t1", "name": "tool_call", "input": ENVELOPE}}
    session = sidecar.session()
    assistant, answer = session.respond({"role": "assistant", "content": [reasoning, use]}).messages
    first, *uses = assistant["content"]
    assert first == reasoning and [u["toolUse"]["input"] for u in uses] == [{"amount": 1}, {"a": 2}]
    results = [block["toolResult"] for block in answer["content"]]
    assert [r["toolUseId"] for r in results] == [u["toolUse"]["toolUseId"] for u in uses]
    assert results[0]["content"] == [{"text": "paid"}] and "no tool named" in results[1]["content"][0]["text"]
    assert not any("status" in result for result in results)
    assert session.tool_definitions("bedrock")[0]["toolSpec"]["inputSchema"]["json"]["type"] == "object"


def test_a_paused_message_goes_on_without_repeating_what_has_run(sidecar):
    logged, paid = counting(sidecar, "log"), counting(sidecar, needs_approval=True)
    blocks = [
        {"type": "tool_use", "id": f"t{i}", "name": n, "input": {}}
        for i, n in enumerate(["log", "pay", "log"])
    ]
    message, session = {"role": "assistant", "content": blocks}, sidecar.session(approval_wait=0)
    turn = session.respond(message, hold_repeats=False)  # The second log is meant.
    assert turn.paused and turn.messages == [] and (logged, paid) == ([1], [])
    sidecar.decide(turn.escalations[0].id, True)
    turn = session.respond(message, hold_repeats=False)
    assert not turn.paused and len(turn.messages) == 2 and (logged, paid) == ([1, 1], [1])
