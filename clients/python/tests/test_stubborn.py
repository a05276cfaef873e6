"""A model that repeats every refund that was not OK, against a bank that does not deduplicate.

ROUNDS is how many refunds each framework makes in each mode; `make stubborn` sets it.
"""

import collections
import contextlib
import json
import multiprocessing
import os
import random
import socket
import socketserver
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import stubborn
from conftest import Server
from scripted import history

FAULTS = [
    None,
    *((victim, when) for victim in ("bank", "worker", "sidecar", "link") for when in ("before", "after")),
]
ROUNDS = int(os.environ.get("ROUNDS", len(FAULTS)))
VERIFY = {
    "tool": "find_refund",
    "arguments": '{"order": args.order}',
    "applied": "output.found",
    "delay": "0s",
}
CONFIGS = {"hold": {}, "verify": {"tools": {"refund": {"timeout": "1s", "verify": VERIFY}}}}

WORKERS = multiprocessing.get_context("forkserver")
WORKERS.set_forkserver_preload(["stubborn"])


@pytest.fixture(autouse=True)
def _preload(monkeypatch):
    """The fork server is not given sys.path, and each worker would import the frameworks anew."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))


class Bank(BaseHTTPRequestHandler):
    """The round's fault strikes just before or after its first payment, whose answer is then lost."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.answer(str(self.server.world.paid[self.path]))

    def do_POST(self):
        world = self.server.world
        victim, when = world.faults.pop(self.path, None) or (None, "after")
        world.paid[self.path] += when == "after"
        if victim:
            world.strike(victim)
        else:
            self.answer("paid")

    def answer(self, text):
        self.send_response(200)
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
        self.paid, self.faults, self.links = collections.Counter(), {}, []
        self.framework, self.worker, self.sidecar, self.address = framework, None, None, None
        self.striking = threading.Lock()
        self.bank = self.serve(ThreadingHTTPServer(("127.0.0.1", 0), Bank))
        if mode != "alone":
            (home / "config.json").write_text(json.dumps(CONFIGS[mode]))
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
            self.serve(socketserver.ThreadingUnixStreamServer(str(home / "link"), Link))
            self.address = f"unix://{home}/link"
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
        if last.startswith(("paid", "refund took effect")) or len(calls) == self.tries:
            return []
        time.sleep(min(0.02 * len(calls) ** 2, 0.5) if self.tries > 4 else 0)
        reworded = calls and random.Random(f"{order} {len(calls)}").random() < 0.4
        arguments = {"order": int(order), "note": f"try {len(calls)}" if reworded else ""}
        return [(f"call_{len(calls)}", "refund", json.dumps(arguments))]

    def strike(self, victim):
        with self.striking:
            if victim == "worker":
                self.worker.kill()
            elif victim == "sidecar" and self.sidecar:
                self.sidecar.kill()
                self.sidecar.start(*self.flags)
            elif victim == "link":
                while self.links:
                    cut(self.links.pop())

    def end_worker(self):
        if self.worker:
            self.worker.kill()
            self.worker.join()
            self.pipe.close()
            self.worker = None

    def advance(self, order, saved):
        """Go on from a saved run, in a new worker whenever one has died."""
        for _ in range(2):
            if not self.worker:
                self.pipe, theirs = WORKERS.Pipe()
                environment = {**os.environ, "BANK": f"127.0.0.1:{self.bank.server_port}"}
                self.worker = WORKERS.Process(
                    target=stubborn.work, args=(theirs, environment, self.framework, self.address)
                )
                self.worker.start()
                theirs.close()
            try:
                self.pipe.send((order, saved))
                return self.pipe.recv()
            except (EOFError, ConnectionError):
                self.end_worker()
        raise AssertionError("the worker died of something else than the round's fault")

    def play(self, rounds):
        """Return how many orders were paid never, once, twice and so on."""
        seeded = random.Random(self.framework)
        faults = [fault for _ in range(rounds) for fault in seeded.sample(FAULTS, len(FAULTS))]
        for order in range(1, rounds + 1):
            self.faults[f"/{order}"], saved = faults[order - 1], self.advance(order, None)
            while saved:
                if seeded.random() < 0.25:
                    self.advance(order, saved)
                saved = self.advance(order, saved)
            with self.striking:
                pass
        return collections.Counter(self.paid[f"/{order}"] for order in range(1, rounds + 1))


@pytest.mark.parametrize("mode", ["alone", "hold", "verify"])
@pytest.mark.parametrize("framework", stubborn.FRAMEWORKS)
def test_no_payment_is_made_twice_and_with_verify_each_is_made(home, model, framework, mode):
    with World(home, model, framework, mode) as world:
        times = world.play(ROUNDS)
    twice = sum(n for paid, n in times.items() if paid > 1)
    print(f"\n{framework}, {mode}: {ROUNDS} refunds, {twice} paid more than once, {times[0]} not paid")
    if mode == "alone":
        assert twice > 0
    else:
        assert twice == 0 and times[1] > 0
    if mode == "verify":
        assert times[0] == 0
