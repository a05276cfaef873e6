"""Approves refunds of up to 100 as soon as they are asked for, and leaves the rest to a person.

docs/approvals.md has the config. It needs APPROVAL_SECRET, and the bot's token in APPROVER_TOKEN.
"""

import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

from toolsidecar import Sidecar, verify_signature

sidecar = Sidecar.connect(operator_token=os.environ["APPROVER_TOKEN"])


class Bot(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(min(int(self.headers["Content-Length"]), 1 << 20))
        if not verify_signature(body, self.headers["X-Signature"], os.environ["APPROVAL_SECRET"]):
            return self.send_error(401)
        if json.loads(body)["type"] == "escalation.opened":
            # An event may come twice or late, so the bot asks what waits for it now.
            for escalation in sidecar.escalations():
                if escalation.tool == "refund" and json.loads(escalation.arguments)["amount"] <= 100:
                    sidecar.decide(escalation.id, True)
        self.send_response(204)
        self.end_headers()


HTTPServer(("127.0.0.1", int(os.environ.get("PORT", "8080"))), Bot).serve_forever()
