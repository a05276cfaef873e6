"""A bank's client. As a program, it is an MCP server on standard input and output that offers the same."""

import contextlib
import http.client
import json
import os
import sys


class BankError(Exception):
    def __init__(self, status_code):
        super().__init__(f"the bank said {status_code}")
        self.status_code = status_code


def ask(method, order):
    with contextlib.closing(http.client.HTTPConnection(os.environ["BANK"], timeout=60)) as bank:
        bank.request(method, f"/{order}")
        response = bank.getresponse()
        if response.status not in (200, 504):  # A gateway's page is read as if it were the bank's answer.
            raise BankError(response.status)
        return json.loads(response.read())


def refund(order: int, note: str = "") -> str:
    """Refund an order."""
    return ask("POST", order)


def find_refund(order: int) -> dict:
    """Look a refund up."""
    return ask("GET", order)


def call_tool(params):
    try:
        value = globals()[params["name"]](**params["arguments"])
    except Exception as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    if isinstance(value, dict):
        return {"content": [], "structuredContent": value}
    return {"content": [{"type": "text", "text": value}]}


def serve():
    schema = {"type": "object", "properties": {"order": {"type": "integer"}, "note": {"default": ""}}}
    tools = [
        {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": name != "refund"}}
        for name in ("refund", "find_refund")
    ]
    about = {"serverInfo": {"name": "bank", "version": "1"}, "capabilities": {"tools": {}}}
    methods = {
        "initialize": lambda _: {"protocolVersion": "2025-06-18", **about},
        "tools/list": lambda _: {"tools": tools},
        "tools/call": call_tool,
    }
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            method = methods.get(request["method"])
            answer = (
                {"result": method(request.get("params"))}
                if method
                else {"error": {"code": -32601, "message": "unknown"}}
            )
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)


if __name__ == "__main__":
    serve()
