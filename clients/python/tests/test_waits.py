"""Waits for approval, and for a link that has died."""

import asyncio
import contextlib
import select
import socket
import threading
from pathlib import Path

import pytest
from conftest import Server
from toolsidecar import AsyncSidecar, Sidecar, SidecarError, SidecarUnavailable
from toolsidecar.v1 import sidecar_pb2 as pb


async def pending(sidecar, count):
    request = pb.ListEscalationsRequest(state=pb.ESCALATION_STATE_PENDING)
    while (
        len(
            found := sidecar.stub.ListEscalations(
                request, metadata=sidecar.metadata(operator=True)
            ).escalations
        )
        < count
    ):
        await asyncio.sleep(0.01)
    return found


@pytest.mark.parametrize("way", ["execute", "batch", "callback"])
def test_waiting_calls_hold_no_threads(way):
    async def main():
        async with AsyncSidecar.start() as sidecar:
            sidecar.tool(lambda n: str(n), name="pay", needs_approval=True)
            answer = asyncio.Event()

            async def call(n):
                session = sidecar.session(
                    on_approval=(lambda _: answer.wait()) if way == "callback" else None
                )
                if way == "batch":
                    return (await session.execute_batch([("pay", {"n": n})]))[0].text
                return (await session.execute("pay", {"n": n})).text

            before, calls = threading.active_count(), asyncio.gather(*map(call, range(60)))
            escalations = await pending(sidecar, 60)
            while threading.active_count() > before + 20:
                await asyncio.sleep(0.01)
            answer.set()
            for escalation in [] if way == "callback" else escalations:
                await sidecar.decide(escalation.id, True)
            assert await calls == list(map(str, range(60)))

    asyncio.run(asyncio.wait_for(main(), 60))


@pytest.mark.needs("shellcheck")
def test_waiting_builds_hold_no_threads():
    async def main():
        async with AsyncSidecar.start() as sidecar:

            async def build(n):
                Path(f"p{n}").mkdir()
                Path(f"p{n}/main.sh").write_text("#!/bin/sh\n")
                return [event async for event in sidecar.session().build(source_dir=f"p{n}")][-1].result

            before, builds = threading.active_count(), asyncio.gather(*map(build, range(40)))
            escalations = await pending(sidecar, 40)
            while threading.active_count() > before + 20:
                await asyncio.sleep(0.01)
            for escalation in escalations:
                await sidecar.decide(escalation.id, False)
            assert {result.status for result in await builds} == {pb.CALL_STATUS_REFUSED}

    asyncio.run(asyncio.wait_for(main(), 60))


def test_closing_the_client_ends_a_wait(server):
    async def main():
        sidecar = AsyncSidecar.connect()
        sidecar.tool(lambda: "", name="pay", needs_approval=True)
        call = asyncio.ensure_future(sidecar.session().execute("pay"))
        await asyncio.sleep(0.3)
        await sidecar.close()
        with pytest.raises(SidecarError, match="closed"):
            await call

    asyncio.run(asyncio.wait_for(main(), 60))


def test_a_call_on_a_link_that_has_died_ends():
    def relay():
        with contextlib.closing(listener.accept()[0]):  # The client's probe.
            pass
        with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            while not dead.is_set():
                for source in select.select([near, far], [], [], 0.01)[0]:
                    (far if source is near else near).sendall(source.recv(65536))
            silent.set()
            over.wait()

    dead, silent, over = threading.Event(), threading.Event(), threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = Server()
    server.start("--listen", f"127.0.0.1:{port}")
    try:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            threading.Thread(target=relay, daemon=True).start()
            with Sidecar.connect(f"127.0.0.1:{listener.getsockname()[1]}", reconnect_timeout=0) as sidecar:
                session = sidecar.session(builtins=["list_dir"])
                assert session.execute("list_dir").ok
                dead.set()
                silent.wait()
                with pytest.raises(SidecarUnavailable):
                    session.execute("list_dir")
    finally:
        over.set()
        server.kill()


def test_keys_sort_by_time(sidecar):
    keys = [sidecar.session().execute("absent").idempotency_key for _ in range(20)]
    assert keys == sorted(keys)
