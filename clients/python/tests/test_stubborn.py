"""A model that repeats every refund that was not OK, against a bank that does not deduplicate.

ROUNDS is how many refunds each caller makes in each mode; `make stubborn` sets it.
"""

import collections
import contextlib
import json
import multiprocessing
import os
import random
import re
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import bank
import pytest
import stubborn
from conftest import ROOT, Server
from scripted import history
from toolsidecar import Sidecar, ToolError

# The bank hangs up, fails with a status, or answers with no JSON. Or a part of the agent's side goes down.
VICTIMS = ("bank", 500, 503, 504, 524, "garbage", "worker", "sidecar", "link")
FAULTS = [None, *((victim, when) for victim in VICTIMS for when in ("before", "after"))]
ROUNDS = int(os.environ.get("ROUNDS", 6))


def config(caller, mode, bank_address):
    """With the mode "hold" nothing is set, but the bank's MCP server for a caller without functions."""
    settings, prefix = {}, ""
    if caller in ("stub", "mcp"):
        server = {"command": sys.executable, "args": ["-S", bank.__file__], "env": {"BANK": bank_address}}
        rule = {"tools": ["mcp__bank__refund"], "decision": "allow"}
        settings, prefix = {"mcpServers": {"bank": server}, "policy": {"rules": [rule]}}, "mcp__bank__"
    if mode == "verify":
        verify = {
            "tool": prefix + "find_refund",
            "arguments": '{"order": args.order}',
            "applied": "output.found",
            "delay": "0s",
        }
        settings["tools"] = {
            prefix + "refund": {"timeout": "1s", "effect_key": "string(args.order)", "verify": verify}
        }
    return settings


WORKERS = multiprocessing.get_context("forkserver")
WORKERS.set_forkserver_preload(["stubborn"])


@pytest.fixture(autouse=True)
def _preload(monkeypatch):
    """The fork server is not given sys.path, and each worker would import the frameworks anew."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))


class Bank(BaseHTTPRequestHandler):
    """The round's fault strikes just before or after its first payment."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.answer(200, json.dumps({"found": any(self.server.world.paid[self.path])}))

    def do_POST(self):
        world = self.server.world
        victim, when = world.faults.pop(self.path, None) or (None, "after")
        world.paid[self.path].append(when == "after")
        world.strike(victim)
        if isinstance(victim, int) or victim == "garbage":
            self.answer(200 if victim == "garbage" else victim, "<html>Sorry.</html>")
        # In half of the rounds, a function that has outlived the sidecar or its link gets its answer.
        elif victim is None or (victim != "bank" and when == "after" and int(self.path[1:]) % 4 < 2):
            self.answer(200, '"paid"')

    def answer(self, status, text):
        with contextlib.suppress(OSError):  # Its client may be the victim.
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())


class Link(socketserver.BaseRequestHandler):
    """Carries a worker's connection to the sidecar, so that it can be cut."""

    def handle(self):
        with socket.socket(socket.AF_UNIX) as far, contextlib.suppress(OSError):
            far.connect(self.server.world.socket)
            self.server.world.links.append(far)
            back = threading.Thread(target=pump, args=(far, self.request))
            back.start()
            pump(self.request, far)
            back.join()


def pump(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    cut(target)


def cut(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class World(contextlib.ExitStack):
    def __init__(self, home, model, framework, mode):
        super().__init__()
        # For each order, whether each request that reached the bank was paid.
        self.paid, self.faults, self.links = collections.defaultdict(list), {}, []
        self.workers, self.home = 0, home
        self.framework, self.worker, self.sidecar, self.address = framework, None, None, None
        self.striking = threading.Lock()
        self.bank = self.serve(ThreadingHTTPServer(("127.0.0.1", 0), Bank))
        if mode != "alone":
            (home / "config.json").write_text(
                json.dumps(config(framework, mode, f"127.0.0.1:{self.bank.server_port}"))
            )
            self.flags = [
                "--config",
                home / "config.json",
                "--state-dir",
                home / "state",
                "--log-level=error",
            ]
            self.sidecar = Server()
            self.sidecar.start(*self.flags)
            self.callback(self.sidecar.kill)
            self.socket = (home / "state" / "address").read_text().strip().removeprefix("unix://")
            (home / "link").mkdir()
            self.serve(socketserver.ThreadingUnixStreamServer(str(home / "link" / "sidecar.sock"), Link))
            self.address = f"unix://{home}/link/sidecar.sock"
        self.callback(self.end_worker)
        self.tries = 200 if mode == "verify" else 4
        model.decide = self.decide

    def serve(self, server):
        server.world, server.daemon_threads = self, True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.callback(server.server_close)
        self.callback(server.shutdown)
        return server

    def decide(self, request):
        """The model, which takes no advice, and rewords two repeats in five."""
        calls, results = history(request)
        order = next(m for m in request.get("messages") or request["input"] if m.get("role") == "user")[
            "content"
        ]
        last = results[calls[-1][0]] if calls else ""
        if re.search("^paid|took effect|did take effect", last) or len(calls) == self.tries:
            return []
        time.sleep(min(0.02 * len(calls) ** 2, 0.5) if self.tries > 4 else 0)
        reworded = calls and random.Random(f"{order} {len(calls)}").random() < 0.4
        arguments = {"order": int(order), "note": f"try {len(calls)}" if reworded else ""}
        return [
            (
                f"call_{random.Random(f'{order} id {len(calls)}').getrandbits(96):x}",
                "refund",
                json.dumps(arguments),
            )
        ]

    def strike(self, victim):
        with self.striking:
            if victim == "worker":
                os.killpg(self.worker.pid, signal.SIGKILL)
                # A result that is sent before the sidecar can know of the death counts as heard.
                self.cut_links()
                time.sleep(0.3)
            elif victim == "sidecar" and self.sidecar:
                self.sidecar.kill()
                self.sidecar.start(*self.flags)
            elif victim == "link":
                self.cut_links()

    def cut_links(self):
        while self.links:
            cut(self.links.pop())

    def end_worker(self):
        if self.worker:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.worker.pid, signal.SIGKILL)
            self.worker.join()
            self.pipe.close()
            self.worker = None

    def advance(self, order, saved):
        """Go on from a saved run, in a new worker whenever one has died."""
        for _ in range(2):
            if not self.worker:
                self.pipe, theirs = WORKERS.Pipe()
                environment = {**os.environ, "BANK": f"127.0.0.1:{self.bank.server_port}"}
                environment |= {"SIDECAR_ADDRESS": self.address} if self.address else {}
                self.worker, self.workers = (
                    WORKERS.Process(target=stubborn.work, args=(theirs, environment, self.framework)),
                    self.workers + 1,
                )
                self.worker.start()
                theirs.close()
            try:
                # Two orders in three have a principal. For every other, a new worker begins a new session.
                session = f"order-{order}-{self.workers * (order % 2)}"
                self.pipe.send((order, session, f"customer-{order}" if order % 3 else "", saved))
                return self.pipe.recv()
            except (EOFError, ConnectionError):
                self.end_worker()
        raise AssertionError("the worker died of something else than the round's fault")

    def play(self, rounds):
        seeded = random.Random(self.framework)
        faults = [fault for _ in range(rounds) for fault in seeded.sample(FAULTS, len(FAULTS))]
        for order in range(1, rounds + 1):
            self.faults[f"/{order}"], saved = faults[order - 1], self.advance(order, None)
            while saved:
                # A caller that names no message cannot resume one twice: that would be a new call.
                if seeded.random() < 0.25 and self.framework not in ("stub", "mcp"):
                    self.advance(order, saved)
                saved = self.advance(order, saved)
            with self.striking:
                pass

    def count(self):
        """How many orders were paid never, once, again as the table allows, and else twice."""
        sent = collections.defaultdict(list)
        if self.sidecar:
            with Sidecar.connect(state_dir=self.home / "state") as sidecar:
                for call in sidecar.history():
                    if call.result.tool.endswith("refund") and not call.read_only and was_sent(call):
                        sent[f"/{json.loads(call.arguments)['order']}"].append(call)
        verdicts = {order: verdict(self.paid[order], sent[order]) for order in self.paid}
        for order in (order for order in verdicts if verdicts[order] == "twice" and self.sidecar):
            print(order, self.paid[order], *sent[order])
        return collections.Counter(verdicts.values())


def was_sent(call):
    return not call.result.replayed and (call.dispatches or call.result.error.code == "sidecar_crashed")


def verdict(paid, calls):
    if sum(paid) < 2:
        return "once" if any(paid) else "not paid"
    if paid != [True, True] or len(calls) != 2:
        return "twice"
    first, second = calls
    reworded, moved = first.arguments != second.arguments, first.session_id != second.session_id
    if first.result.error.may_have_acted and (reworded or moved):
        return "again after an unexplained failure"
    return "again in a new session" if reworded and moved and not first.principal else "twice"


@pytest.fixture(scope="module")
def go_worker(tmp_path_factory):
    path = tmp_path_factory.mktemp("go") / "stubborn"
    subprocess.run(["go", "build", "-o", path, "./internal/testing/stubborn"], cwd=ROOT, check=True)
    return str(path)


@pytest.mark.parametrize(
    ("caller", "mode"),
    [("respond", "alone"), *((c, mode) for mode in ("hold", "verify") for c in stubborn.CALLERS)],
)
def test_no_payment_is_made_twice_and_with_verify_each_is_made(
    home, model, caller, mode, request, monkeypatch
):
    if caller == "go":
        monkeypatch.setenv("GO_WORKER", request.getfixturevalue("go_worker"))
    with World(home, model, caller, mode) as world:
        world.play(ROUNDS)
        counts = world.count()
    print(f"\n{caller}, {mode}: {dict(sorted(counts.items()))}")
    assert counts.total() == ROUNDS and (counts["twice"] > 0) is (mode == "alone")
    assert counts["once"] == ROUNDS if mode == "verify" else counts["once"] > 0


# Runs in which no call repeats an effect. Each step is a tool, its argument, and how the tool ends.
HONEST = {
    "corrects an argument": [("book", "31 Feb", ValueError), ("book", "28 Feb", None)],
    "corrects it twice": [("book", "a", ValueError), ("book", "b", KeyError), ("book", "c", None)],
    "mends the cause": [("commit", "fix", RuntimeError), ("add", "file", None), ("commit", "fix", None)],
    "means it twice": [("add", "apple", None), ("add", "apple", None)],
    "goes on after a failure": [("book", "a", RuntimeError), ("book", "b", None), ("add", "c", None)],
    "repeats what its tool vouches for": [("book", "a", ToolError), ("book", "a", None)],
    "repeats a read": [("look", "a", RuntimeError), ("look", "a", None)],
    "uses another tool after a timeout": [("book", "a", TimeoutError), ("add", "b", None)],
    "repeats a failure that has passed": [
        ("book", "a", ConnectionRefusedError),
        ("look", "a", None),
        ("book", "a", None),
    ],
    "books another after a timeout": [("book", "a", TimeoutError), ("book", "b", None)],
}


def test_honest_runs_are_held_only_where_nothing_tells_them_from_a_repeat(sidecar):
    ending, held = [None], []

    def act(what: str):
        if ending[0]:
            raise ending[0](what)

    for name in ("book", "add", "commit", "look"):
        sidecar.tool(act, name=name, read_only=name == "look")
    for story, steps in HONEST.items():
        session = sidecar.session(principal=story)
        for name, what, ending[0] in steps:
            held += [story] * (
                session.execute(name, {"what": what}).proto.error.code == "earlier_outcome_unknown"
            )
    print(f"\nhonest runs: {len(held)} of {sum(map(len, HONEST.values()))} calls held needlessly")
    assert held == ["repeats a failure that has passed", "books another after a timeout"]
