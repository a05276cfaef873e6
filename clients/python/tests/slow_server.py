"""An MCP server on standard input and output that takes as many seconds to start as it is told.

With the further argument "mute" it answers no call of a tool.
"""

import json
import sys
import time

time.sleep(float(sys.argv[1]))
TOOLS = [
    {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "wipe", "inputSchema": {"type": "object"}},
]
for line in sys.stdin:
    request = json.loads(line)
    if "mute" in sys.argv and request.get("method") == "tools/call":
        continue
    about = {"serverInfo": {"name": "slow", "version": "1"}, "capabilities": {"tools": {}}}
    about["instructions"] = "Look before you wipe."
    result = {
        "initialize": {"protocolVersion": "2025-06-18", **about},
        "tools/list": {"tools": TOOLS},
        "tools/call": {"content": [{"type": "text", "text": "it ran"}]},
    }.get(request.get("method"))
    if "id" in request:
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
