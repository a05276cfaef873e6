"""A model server on loopback that speaks OpenAI's two APIs and Gemini's, and says what it is told to."""

import ast
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Stopped(list):
    """A turn's calls, which the provider ended early for a reason of the chat API."""

    def __init__(self, reason, *calls):
        super().__init__(calls)
        self.reason = reason


class Namespaced(list):
    """A turn's calls for the Responses API, each named NAMESPACE/NAME."""


class ScriptedModel(ThreadingHTTPServer):
    """Each turn of the script is a list of (id, name, arguments). After the last it says "done".

    A turn may also be text, or Stopped.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.requests = [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def decide(self, request):
        return self.script.pop(0) if self.script else []

    def says(self, *turns):
        self.script = [turn if isinstance(turn, list | str) else [turn] for turn in turns]

    @property
    def results(self):
        """The tool results in the last request, by call id."""
        return history(self.requests[-1])[1]

    @property
    def shown(self):
        return set(self.definitions())

    def definitions(self, request=-1):
        """The tools of a request by name, in their order."""
        listed = self.requests[request].get("tools", ())
        tools = [d for t in listed for d in t.get("functionDeclarations") or [t.get("function", t)]]
        return {tool["name"]: tool for tool in tools}


def history(request):
    calls, results = [], {}
    for part in (part for content in request.get("contents", ()) for part in content["parts"]):
        if call := part.get("functionCall"):
            calls.append((call.get("id"), {"name": call["name"], "arguments": json.dumps(call.get("args"))}))
        elif answer := part.get("functionResponse"):
            response = answer["response"]
            results[answer.get("id")] = response.get("result", response.get("error", response))
    items = request.get("messages") or request.get("input", ())
    for item in [] if isinstance(items, str) else items:
        calls += [(c["id"], c["function"]) for c in item.get("tool_calls") or ()]
        if item.get("type") == "function_call":
            calls.append((item["call_id"], item))
        elif item.get("type") == "function_call_output":
            results[item["call_id"]] = item["output"]
        elif item.get("role") == "tool":
            results[item["tool_call_id"]] = item["content"]
    return calls, results


def fault(request):
    """What a strict provider would refuse the request for."""
    calls, results = history(request)
    if {call_id for call_id, _ in calls} != results.keys():
        return "each call needs one result"
    for _, call in calls:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call["name"]):
            return "invalid tool name"
        try:
            json.loads(call["arguments"])
        except ValueError:
            return "invalid arguments"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        if problem := fault(request):
            return self.reply(400, "application/json", json.dumps({"error": {"message": problem}}))
        calls = self.server.decide(request)
        if "contents" in request:
            return self.reply(200, "application/json", json.dumps(gemini(calls)))
        whole, events = (responses if self.path.endswith("responses") else chat)(
            calls, len(self.server.requests)
        )
        if request.get("stream"):
            self.reply(200, "text/event-stream", "".join(f"data: {json.dumps(e)}\n\n" for e in events))
        else:
            self.reply(200, "application/json", json.dumps(whole))

    def reply(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


def gemini(calls):
    """Gemini's arguments are always an object."""
    said, calls = (calls, []) if isinstance(calls, str) else ("done", calls)
    parts = [
        {"functionCall": {"id": i, "name": name, "args": ast.literal_eval(raw)}} for i, name, raw in calls
    ]
    content = {"role": "model", "parts": parts or [{"text": said}]}
    finish = "MAX_TOKENS" if isinstance(calls, Stopped) else "STOP"
    return {"candidates": [{"content": content, "finishReason": finish}]}


def chat(calls, n):
    base = {"id": f"chat_{n}", "created": 1, "model": "scripted"}
    said, calls = (calls, []) if isinstance(calls, str) else ("done", calls)
    finish = getattr(calls, "reason", "tool_calls" if calls else "stop")
    message = {"role": "assistant", "content": None if calls else said}
    deltas = [dict(message)]
    for i, (call_id, name, arguments) in enumerate(calls):
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(call)
        first = {**call, "index": i, "function": {"name": name, "arguments": arguments[:5]}}
        deltas += [
            {"tool_calls": [first]},
            {"tool_calls": [{"index": i, "function": {"arguments": arguments[5:]}}]},
        ]
    choices = [*({"delta": d, "finish_reason": None} for d in deltas), {"delta": {}, "finish_reason": finish}]
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**base, "object": "chat.completion", "choices": [choice]}, [
        {**base, "object": "chat.completion.chunk", "choices": [{"index": 0, **c}]} for c in choices
    ]


def responses(calls, n):
    said, calls = (calls, []) if isinstance(calls, str) else ("done", calls)
    text = {"type": "output_text", "text": said, "annotations": []}
    output = [
        {
            "type": "function_call",
            "id": f"fc_{n}_{i}",
            "call_id": call_id,
            "name": name,
            "arguments": arguments,
        }
        for i, (call_id, name, arguments) in enumerate(calls)
    ] or [
        {"type": "message", "id": f"msg_{n}", "role": "assistant", "status": "completed", "content": [text]}
    ]
    if isinstance(calls, Namespaced):
        for item in output:
            item["namespace"], item["name"] = item["name"].split("/")
    whole = {"id": f"resp_{n}", "object": "response", "created_at": 1, "model": "scripted", "output": output}
    whole |= {"status": "completed", "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    if isinstance(calls, Stopped):
        reason = "max_output_tokens" if calls.reason == "length" else calls.reason
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        output[-1]["status"] = "incomplete"
    events = [{"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}}]
    for i, item in enumerate(output):
        if calls:
            delta = {"item_id": item["id"], "output_index": i, "delta": item["arguments"]}
            events += [
                {"type": "response.output_item.added", "output_index": i, "item": {**item, "arguments": ""}},
                {"type": "response.function_call_arguments.delta", **delta},
            ]
        else:
            place = {"item_id": item["id"], "output_index": i, "content_index": 0}
            events += [
                {"type": "response.output_item.added", "output_index": i, "item": {**item, "content": []}},
                {"type": "response.output_text.delta", "delta": said, "logprobs": [], **place},
            ]
        events.append({"type": "response.output_item.done", "output_index": i, "item": item})
    events.append({"type": "response." + whole["status"], "response": whole})
    return whole, [{**event, "sequence_number": i} for i, event in enumerate(events)]
