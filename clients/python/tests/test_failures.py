"""What the errors of real libraries say of a write, against servers that fail in each way."""

import asyncio
import contextlib
import socketserver
import struct
import subprocess
import threading
from http.server import BaseHTTPRequestHandler

import aiohttp
import anthropic
import asyncpg
import botocore.config
import botocore.session
import httpx
import psycopg
import pytest
import redis
import requests
import slack_sdk
import stripe
from google.api_core import exceptions as google_exceptions
from toolsidecar import Status


@contextlib.contextmanager
def serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def answering(status):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = b'{"ok": false, "error": {"message": "no"}}' if status < 500 else b"<html>Gateway</html>"
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    return serving(Handler)


def by_aws(url):
    config = botocore.config.Config(retries={"total_max_attempts": 1})
    botocore.session.get_session().create_client(
        "sqs", "r", endpoint_url=url, aws_access_key_id="a", aws_secret_access_key="b", config=config
    ).send_message(QueueUrl=url, MessageBody="pay")


def by_google(url):
    raise google_exceptions.from_http_response(requests.post(url))


async def by_aiohttp(url):
    async with aiohttp.ClientSession() as session, session.post(url) as response:
        return (await response.json())["id"]


SDKS = {
    "stripe": lambda url: stripe.StripeClient(
        "k", base_addresses={"api": url}, max_network_retries=0
    ).v1.refunds.create(),
    "aws": by_aws,
    "slack": lambda url: slack_sdk.WebClient("k", base_url=url, retry_handlers=[]).chat_postMessage(
        channel="c", text="t"
    ),
    "anthropic": lambda url: anthropic.Anthropic(
        api_key="k", base_url=url, max_retries=0
    ).messages.batches.cancel("b"),
    "google": by_google,
    "requests": lambda url: requests.post(url).json()["id"],
    "httpx": lambda url: httpx.post(url).json()["id"],
    "aiohttp": by_aiohttp,
}


def outcome(sidecar, function):
    sidecar.tool(lambda n: function(), name="pay")
    result = sidecar.session().execute("pay", {"n": len(sidecar.history())})
    assert result.may_have_acted, result
    return result.status


def test_a_server_error_is_unknown_and_any_other_may_have_acted(sidecar):
    for status, want in [(500, Status.OUTCOME_UNKNOWN), (524, Status.OUTCOME_UNKNOWN), (402, Status.FAILED)]:
        with answering(status) as port:
            got = {
                name: outcome(sidecar, lambda f=f: f(f"http://127.0.0.1:{port}/")) for name, f in SDKS.items()
            }
        assert got == dict.fromkeys(SDKS, want)


class Postgres(socketserver.BaseRequestHandler):
    """It lets a client in, and hangs up on its first statement."""

    def handle(self):
        self.request.recv(1 << 16)
        for kind, body in [
            (b"R", bytes(4)),
            (b"S", b"server_version\x0017.0\x00"),
            (b"S", b"client_encoding\x00UTF8\x00"),
            (b"Z", b"I"),
        ]:
            self.request.sendall(kind + struct.pack("!I", len(body) + 4) + body)
        self.request.recv(1 << 16)


class Redis(socketserver.BaseRequestHandler):
    def handle(self):
        while (data := self.request.recv(1 << 16)) and b"INCR" not in data:
            self.request.sendall(b"+OK\r\n" * data.count(b"*"))


def by_psycopg(port):
    url = f"postgres://u@127.0.0.1:{port}?sslmode=disable&gssencmode=disable"
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("INSERT INTO refunds VALUES (1)")


def by_asyncpg(port):
    async def insert():
        db = await asyncpg.connect(host="127.0.0.1", port=port, user="u", ssl=False)
        await db.execute("INSERT INTO refunds VALUES (1)")

    asyncio.run(insert())


def by_redis(port):
    redis.Redis("127.0.0.1", port, protocol=2, retry=redis.retry.Retry(redis.backoff.NoBackoff(), 0)).incr(
        "paid"
    )


@pytest.mark.parametrize(
    ("server", "client"), [(Postgres, by_psycopg), (Postgres, by_asyncpg), (Redis, by_redis)]
)
def test_a_connection_that_a_database_drops_is_unknown(sidecar, server, client):
    with serving(server) as port:
        assert outcome(sidecar, lambda: client(port)) is Status.OUTCOME_UNKNOWN
    assert outcome(sidecar, lambda: client(port)) is Status.FAILED


@pytest.mark.parametrize(
    ("line", "want"), [("kill -9 $$", Status.OUTCOME_UNKNOWN), ("exit 1", Status.FAILED)]
)
def test_a_child_that_is_killed_is_unknown(sidecar, line, want):
    assert outcome(sidecar, lambda: subprocess.run(["sh", "-c", line], check=True)) is want
