"""What respond() and tool_definitions() give is what the makers' SDKs describe."""

import json
from pathlib import Path

import anthropic
import openai
import pytest
from conftest import RECORDED
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter
from scripted import Stopped
from toolsidecar.v1 import sidecar_pb2 as pb

INPUT_ITEM = TypeAdapter(ResponseInputItemParam)


def valid(items):
    for item in items:
        INPUT_ITEM.validate_python(item)
    return items


def test_custom_and_patch_calls_get_results(sidecar):
    @sidecar.tool
    def sql(query: str) -> str:
        return "ran " + query

    def patch(call_id, **operation):
        return {"type": "apply_patch_call", "call_id": call_id, "status": "completed", "operation": operation}

    output = [
        {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "SELECT 1"},
        patch("b", type="create_file", path="f.txt", diff="+one\n+two\n"),
        patch("c", type="update_file", path="f.txt", diff="@@\n one\n-two\n+three\n"),
        patch("d", type="delete_file", path="absent.txt"),
    ]
    session = sidecar.session(builtins=["apply_patch"])
    messages = valid(session.respond(output).messages)
    assert messages[:4] == output and Path("f.txt").read_text() == "one\nthree\n"
    assert messages[4] == {"type": "custom_tool_call_output", "call_id": "a", "output": "ran SELECT 1"}
    assert [m["status"] for m in messages[5:]] == ["completed", "completed", "failed"]
    call = {"id": "e", "type": "custom", "custom": {"name": "sql", "input": "SELECT 2"}}
    assert (
        session.respond({"role": "assistant", "tool_calls": [call]}).messages[1]["content"] == "ran SELECT 2"
    )


def test_a_name_in_a_namespace_is_not_the_sessions_own(sidecar):
    runs = []
    sidecar.tool(lambda: runs.append(1), name="delete")
    item = {
        "type": "function_call",
        "call_id": "a",
        "name": "delete",
        "namespace": "crm_drafts",
        "arguments": "{}",
    }
    assert valid(sidecar.session().respond([{**item, "parsed_arguments": {}}]).messages)[0] == item
    use = {"type": "tool_use", "id": "a", "name": "delete", "toolset_name": "crm_drafts", "input": {}}
    said, answer = sidecar.session().respond({"role": "assistant", "content": [use]}).messages
    assert said["content"] == [use] and answer["content"][0]["toolset_name"] == "crm_drafts" and runs == []


def test_fields_that_only_responses_have_are_not_sent_back(sidecar):
    sidecar.tool(lambda parsed: "ok", name="f")
    function = {"name": "f", "arguments": '{"parsed": 1}'}
    call = {"id": "a", "type": "function", "function": function}
    given = {**call, "index": 0, "function": {**function, "parsed_arguments": {"parsed": 1}}}
    turn = sidecar.session().respond(
        {"role": "assistant", "annotations": [], "parsed": {}, "tool_calls": [given]}
    )
    assert turn.messages[0] == {"role": "assistant", "tool_calls": [call]}


def test_an_image_reaches_the_responses_api(sidecar):
    picture = pb.ContentPart(type="image", mime_type="image/gif", data=b"GIF89a\1\0\1\0\0\0\0")
    sidecar.tool(lambda: picture, name="snap")
    turn = sidecar.session().respond(
        [{"type": "function_call", "call_id": "a", "name": "snap", "arguments": "{}"}]
    )
    assert valid(turn.messages)[1]["output"][1]["image_url"] == "data:image/gif;base64,R0lGODlhAQABAAAAAA=="


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_alternatives_at_the_top_become_one_object_and_are_still_enforced(sidecar, keyword):
    by_id = {"properties": {"org": {}, "id": {"type": "integer"}}, "required": ["org", "id"]}
    by_tags = {"properties": {"org": {}, "tags": {"type": "array"}}, "required": ["org", "tags"]}
    sidecar.tool(
        lambda **_: "ok",
        name="find",
        schema={keyword: [{"$ref": "#/$defs/a"}, by_tags], "$defs": {"a": by_id}},
    )
    session = sidecar.session()
    schema = session.tool_definitions("anthropic")[0]["input_schema"]
    assert keyword not in schema and (schema["required"], schema["description"]) == (
        ["org"],
        "Give id, or tags.",
    )
    assert schema["properties"] == {
        "org": {},
        "id": {"type": "integer"},
        "tags": {"type": "array", "items": {}},
    }
    assert session.execute("find", {"org": 1, "id": 1}).ok and not session.execute("find", {"org": 1}).ok


def test_a_key_that_anthropic_refuses_is_described_in_words(sidecar):
    properties = {"$filter": {"type": "string"}, "top": {"type": "integer"}}
    schema = {"properties": properties, "required": ["$filter"], "additionalProperties": False}
    sidecar.tool(lambda **_: "ok", name="find", schema=schema)
    session = sidecar.session()
    listed = session.tool_definitions("anthropic")[0]["input_schema"]
    assert listed == {
        "type": "object",
        "properties": {"top": {"type": "integer"}},
        "required": [],
        "description": 'Also give the key "$filter": {"type":"string"}.',
    }
    assert session.tool_definitions("bedrock")[0]["toolSpec"]["inputSchema"]["json"] == listed
    assert session.tool_definitions("openai")[0]["function"]["parameters"]["properties"] == properties


def test_a_tool_that_is_its_own_namespace_runs(sidecar):
    sidecar.tool(lambda: "ok", name="find")
    item = {"type": "function_call", "call_id": "a", "name": "find", "namespace": "find", "arguments": "{}"}
    said, answer = sidecar.session().respond([item]).messages
    assert (said, answer["output"]) == (item, "ok")


def test_a_schema_of_an_old_draft_is_listed_in_the_new_one(sidecar):
    properties = {
        "pair": {"type": "array", "items": [{"type": "string"}]},
        "n": {"minimum": 0, "exclusiveMinimum": True},
    }
    schema = {"$schema": "http://json-schema.org/draft-04/schema#", "properties": properties}
    sidecar.tool(lambda **_: "ok", name="f", schema=schema)
    assert sidecar.session().tool_definitions("anthropic")[0]["input_schema"] == {
        "type": "object",
        "properties": {
            "pair": {"type": "array", "items": {}, "prefixItems": [{"type": "string"}]},
            "n": {"exclusiveMinimum": 0},
        },
    }


@pytest.mark.parametrize("row", RECORDED, ids=lambda row: row["format"])
def test_recorded_responses_give_their_messages(sidecar, row):
    Path("notes.txt").write_text("Buy milk.\n")
    messages = sidecar.session(builtins=["read_file"]).respond(row["response"]).messages
    assert messages == row["messages"]
    # test_adk.py has the SDKs of the other two.
    kinds = {
        "openai": openai.types.chat.ChatCompletionMessageParam,
        "openai-responses": ResponseInputItemParam,
        "anthropic": anthropic.types.MessageParam,
    }
    if adapter := row["format"] in kinds and TypeAdapter(list[kinds[row["format"]]]):
        # Lists are validated only as they are read.
        assert json.dumps(adapter.validate_python(messages), default=list)


def test_the_message_of_a_stream_needs_its_stop_reason(sidecar, model):
    runs = []
    sidecar.tool(lambda: runs.append(1), name="wipe")
    model.says(Stopped("length", ("a", "wipe", "{}")))
    with openai.OpenAI() as client, client.chat.completions.stream(model="m", messages=[]) as stream:
        whole = stream.until_done().current_completion_snapshot
    with pytest.raises(ValueError, match="stop_reason="):
        sidecar.session().respond(whole.choices[0].message)
    assert "length" in sidecar.session().respond(whole).results[0].text and runs == []


def test_a_blank_result_has_words_and_a_name_with_a_digit_first_suits_gemini(sidecar):
    sidecar.tool(lambda: " \n", name="3d")
    session = sidecar.session()
    name = session.tool_definitions("gemini")[0]["functionDeclarations"][0]["name"]
    answer = session.respond({"role": "model", "parts": [{"functionCall": {"name": name}}]}).messages[1]
    assert answer["parts"][0]["functionResponse"] == {
        "name": "_3d",
        "response": {"output": "3d succeeded with no text output."},
    }
