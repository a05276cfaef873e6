import asyncio
import contextvars
import hashlib
import hmac
import json
import shlex
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from conftest import PATIENCE, eventually
from opentelemetry.sdk.trace import TracerProvider
from toolsidecar import (
    AsyncSidecar,
    CallContext,
    Decision,
    Sidecar,
    SidecarError,
    SidecarUnavailable,
    Status,
    ToolError,
    current_call,
    verify_signature,
)
from toolsidecar.v1 import sidecar_pb2 as pb
from toolsidecar.v1 import sidecar_pb2_grpc as pb_grpc

user = contextvars.ContextVar("user")


def counting(sidecar, name="pay", **options):
    runs = []
    sidecar.tool(lambda amount=1: runs.append(amount) or "paid", name=name, **options)
    return runs


def test_credentials_are_sent_and_never_shown(sidecar: Sidecar) -> None:
    sidecar.tool(lambda: "found token-of-ann", name="look")
    session = sidecar.session(credentials={"crm": "token-of-ann"})
    assert session.execute("look").text == "found [REDACTED]"
    assert "token-of-ann" not in repr(vars(session))


def test_context_session_and_key_reach_sync_and_async_functions(sidecar):
    @sidecar.tool
    def blocking(call: CallContext):
        return [user.get(), call.session.principal, call.idempotency_key]

    @sidecar.tool
    async def awaiting():
        await asyncio.sleep(0)
        return [user.get(), current_call().session.principal, current_call().idempotency_key]

    session = sidecar.session(principal="p")
    user.set("ann")
    assert session.execute("blocking", idempotency_key="a#b").output == ["ann", "p", "a#b"]
    assert session.execute_batch([("awaiting", "")], idempotency_key="k")[0].output == ["ann", "p", "k#0"]


def test_builtins_are_offered_only_on_request_and_can_be_shadowed(sidecar):
    Path("notes").write_text("on disk")
    counting(sidecar)
    assert [t.name for t in sidecar.session().tools()] == ["pay"]
    assert "not available" in sidecar.session().execute("read_file", {"path": "notes"}).text
    assert "not available" in sidecar.session(tools="mcp__*").execute("read_file", {"path": "notes"}).text
    session = sidecar.session(builtins=["read_file"])
    assert "on disk" in session.execute("read_file", {"path": "notes"}).text
    sidecar.tool(lambda path: "mine", name="read_file")
    assert session.execute("read_file", {"path": "notes"}).text == "mine"


def test_an_exception_is_a_result_and_a_retryable_error_is_retried(sidecar):
    @sidecar.tool
    def broken():
        raise SystemExit("bad \ud800")

    @sidecar.tool
    def flaky():
        if current_call().attempt == 1:
            raise ToolError("busy", category="rate_limit", retryable=True, retry_after=0.01)

    session = sidecar.session()
    failed, retried = session.execute("broken"), session.execute("flaky")
    assert (failed.status, failed.attempts) == (Status.FAILED, 1) and "SystemExit: bad" in failed.text
    assert (retried.ok, retried.attempts) == (True, 2)
    assert retried.proto.last_error_category == pb.ERROR_CATEGORY_RATE_LIMIT


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"amount": object()},
        lambda: {"amount": float("nan")},
        lambda: '"\ud800"',
        lambda: "x" * (33 << 20),
    ],
)
def test_a_call_that_cannot_be_sent_is_refused_and_its_batch_goes_on(sidecar, make):
    runs = counting(sidecar)
    session = sidecar.session()
    assert session.execute("pay", make()).status is Status.REFUSED
    results = session.execute_batch([("pay", "{}", "a"), ("pay", make(), "b"), ("pay", {"amount": 2}, "c")])
    assert [(r.call_id, r.ok) for r in results] == [("a", True), ("b", False), ("c", True)]
    assert len(runs) == 2


def test_output_over_the_message_limit_fails_only_its_own_call(sidecar):
    sidecar.tool(lambda n: "x" * n, name="fill")
    session = sidecar.session()
    assert session.execute("fill", {"n": 33 << 20}).error.code == "output_too_large"
    assert "did take effect" in session.execute("fill", {"n": 1}).text
    assert sidecar.session().execute("fill", {"n": 1}).text == "x"


def test_a_key_replays_and_the_programs_mistakes_raise(sidecar):
    runs = counting(sidecar)
    session = sidecar.session()
    assert [session.execute("pay", idempotency_key="k").replayed for _ in "ab"] == [False, True]
    with pytest.raises(SidecarError, match="key"):
        session.execute("pay", {"amount": 2}, idempotency_key="k")
    with pytest.raises(TypeError, match="idempotency_key"):
        session.execute("pay", key="k")
    assert runs == [1]


def test_callback_approves_and_denies(sidecar):
    runs = counting(sidecar, needs_approval=True)
    session = sidecar.session(
        on_approval=lambda e: json.loads(e.arguments)["amount"] < 9 or Decision(False, "Too much.")
    )
    assert session.execute("pay", {"amount": 5}).ok
    assert "Too much." in session.execute("pay", {"amount": 50}).text
    with pytest.raises(TypeError):
        sidecar.session(on_approval=lambda e: "no").execute("pay")
    assert runs == [5]


def test_default_wait_says_once_which_command_approves_and_rides_out_a_restart(server, capsys):
    with Sidecar.connect() as sidecar, ThreadPoolExecutor() as pool:
        runs = counting(sidecar, needs_approval=True)
        with pytest.raises(SidecarError, match="operator"):
            sidecar.session(on_approval=lambda e: True)
        waiting = pool.submit(sidecar.session().execute, "pay")
        said = eventually(lambda: capsys.readouterr().err)
        server.kill()
        server.start()
        subprocess.run(shlex.split(said.partition("it: ")[2]), check=True, cwd="/")
        assert waiting.result(PATIENCE).ok and runs == [1]
        assert capsys.readouterr().err == ""


@pytest.mark.parametrize("way", ["killed", "stopped"])
def test_a_function_outlives_a_restart_and_its_caller_gets_its_result(server, way):
    server.kill()
    server.start("--drain=10ms")
    with Sidecar.connect() as sidecar:
        cancelled = []

        @sidecar.tool
        def read_file():
            if way == "stopped":
                server.process.terminate()
                server.process.wait()
            server.kill()
            server.start()
            cancelled.append(current_call().cancelled.is_set())
            return "mine"

        assert sidecar.session().execute("read_file").text == "mine" and cancelled == [False]
        assert sidecar.history(unresolved=True) == []


def test_a_cancel_reaches_the_function_and_closes_its_key_though_the_sidecar_is_away(server):
    async def main():
        async with AsyncSidecar.connect() as sidecar:
            started, stopped = asyncio.Event(), asyncio.Event()

            @sidecar.tool
            async def hang():
                started.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    stopped.set()

            session = sidecar.session()
            task = asyncio.create_task(
                session.execute_batch([("hang", ""), ("pay", "")], idempotency_key="k")
            )
            runs = counting(sidecar)
            await started.wait()
            server.kill()
            task.cancel()
            await stopped.wait()
            server.start("--log-level=debug", stderr=subprocess.PIPE)
            await asyncio.to_thread(
                lambda: next(line for line in server.process.stderr if "Interrupt" in line)
            )
            results = await session.execute_batch([("hang", ""), ("pay", "")], idempotency_key="k")
            assert [r.status for r in results] == [Status.OUTCOME_UNKNOWN, Status.SKIPPED] and runs == []

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_a_slow_function_yields_and_wait_call_shows_its_progress(sidecar):
    release = threading.Event()

    @sidecar.tool(timeout=600)
    def export(call: CallContext):
        call.progress("half done")
        release.wait()
        return "exported"

    session = sidecar.session(yield_after=0.05)
    running = session.execute("export")
    assert running.status is Status.RUNNING and [t.name for t in session.tools()] == ["export", "wait_call"]
    waited = {"execution_id": running.execution_id}
    eventually(lambda: "half done" in session.execute("wait_call", waited).text)
    release.set()
    eventually(lambda: session.execute("wait_call", waited).text == "exported")
    assert sidecar.history(tool="export")[0].timeout.seconds == 600


def test_asyncio_calls_overlap_on_the_callers_loop_and_cancellation_reaches_the_function():
    async def main():
        async with AsyncSidecar.start() as sidecar:
            loop, arrived, everyone = asyncio.get_running_loop(), [], asyncio.Event()
            started, stopped = asyncio.Event(), asyncio.Event()

            @sidecar.tool(needs_approval=True)
            async def meet(n: int):
                arrived.append(n)
                if len(arrived) == 40:
                    everyone.set()
                await everyone.wait()
                return [user.get(), asyncio.get_running_loop() is loop]

            @sidecar.tool
            async def hang():
                started.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    stopped.set()

            async def approve(escalation):
                return True

            async def call(n):
                user.set(n)
                return (await sidecar.session(on_approval=approve).execute("meet", {"n": n})).output

            assert await asyncio.gather(*map(call, range(40))) == [[n, True] for n in range(40)]
            session = sidecar.session()
            task = asyncio.create_task(session.execute("hang", idempotency_key="k"))
            await started.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            await stopped.wait()
            assert (await session.execute("hang", idempotency_key="k")).status is Status.OUTCOME_UNKNOWN

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_a_timeout_tells_a_blocking_function(sidecar):
    told = threading.Event()
    sidecar.tool(lambda: current_call().cancelled.wait(PATIENCE) and told.set(), name="slow")
    assert sidecar.session(timeout=1).execute("slow").status is Status.OUTCOME_UNKNOWN
    assert told.wait(PATIENCE)


def test_errors_of_set_up_say_what_to_do(server, monkeypatch):
    with Sidecar.connect(reconnect_timeout=0.1) as sidecar:
        server.kill()
        with pytest.raises(SidecarUnavailable, match="sidecar serve"):
            sidecar.session().execute("x")
    for where in ({}, {"state_dir": "nowhere"}):
        with pytest.raises(SidecarUnavailable, match="sidecar serve"):
            Sidecar.connect(**where)
    with pytest.raises(SidecarUnavailable, match='unknown key "limts"'):
        Sidecar.start({"limts": {}})
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SidecarUnavailable, match="make build"):
        Sidecar.start()


def test_tcp_uses_the_state_folders_token(server):
    server.kill()
    server.start("--listen", "127.0.0.1:0")
    address = server.greeting.split()[-1]
    with Sidecar.connect(address) as sidecar:
        counting(sidecar)
        assert sidecar.session().execute("pay").ok
    with (
        Sidecar.connect(address, token="wrong") as sidecar,
        pytest.raises(SidecarError, match="token is wrong"),
    ):
        sidecar.session().execute("pay")


@pytest.mark.needs("openssl")
def test_tls_settings_and_the_current_trace_reach_the_server(server, monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=t"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), check=True, capture_output=True)
    key, cert, seen = Path("key").read_bytes(), Path("cert").read_bytes(), {}

    class Recorder(pb_grpc.SidecarServiceServicer):
        def Interrupt(self, request, context):
            seen.update(context.invocation_metadata())
            return pb.InterruptResponse()

    recorder = grpc.server(ThreadPoolExecutor())
    pb_grpc.add_SidecarServiceServicer_to_server(Recorder(), recorder)
    port = recorder.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, cert)], cert, True))
    recorder.start()
    monkeypatch.setenv("SIDECAR_TLS_CERT", "cert")
    monkeypatch.setenv("SIDECAR_TLS_KEY", "key")
    tracer = TracerProvider().get_tracer("test")
    with (
        Sidecar.connect(f"127.0.0.1:{port}", tls_ca="cert") as sidecar,
        tracer.start_as_current_span("s") as span,
    ):
        sidecar.session().interrupt()
    recorder.stop(None).wait()
    server.kill()
    server.start("--listen=127.0.0.1:0", "--tls-cert=cert", "--tls-key=key", "--tls-client-ca=cert")
    monkeypatch.setenv("SIDECAR_ADDRESS", server.greeting.split()[-1])
    monkeypatch.setenv("SIDECAR_TLS_CA", "cert")
    with Sidecar.connect() as sidecar:
        counting(sidecar)
        assert sidecar.session().execute("pay").ok
    subprocess.run(["sidecar", "call", "list_dir"], check=True)
    assert seen["traceparent"].startswith(f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}")


def test_verify_signature_takes_only_the_right_digest():
    digest = hmac.new(b"secret", b"body", hashlib.sha256).hexdigest()
    assert verify_signature(b"body", digest, "secret") and verify_signature(
        "body", "sha256=" + digest, b"secret"
    )
    for wrong in (None, "", "é", digest[:-1], "sha1=" + hmac.new(b"secret", b"body", "sha1").hexdigest()):
        assert not verify_signature(b"body", wrong, "secret")
    assert not verify_signature(b"body ", digest, "secret")


def test_a_generator_is_run_to_its_end_and_may_fail(sidecar):
    @sidecar.tool
    def rows(fail: bool):
        yield 1
        if fail:
            raise ValueError("bad row")

    @sidecar.tool
    async def pages(call: CallContext | None = None):
        yield call.tool

    session = sidecar.session()
    assert session.execute("rows", {"fail": False}).output == [1]
    failed = session.execute("rows", {"fail": True})
    assert f"{failed.status}: {failed.text}".startswith("failed: rows failed: ValueError: bad row\n")
    assert failed.may_have_acted
    assert session.execute("pages").output == ["pages"]


def test_a_tool_can_pass_on_the_category_of_another_result(sidecar):
    session = sidecar.session()

    @sidecar.tool
    def outer():
        raise ToolError("the inner call failed", category=session.execute("invented").error.category)

    assert session.execute("outer").error.category == pb.ERROR_CATEGORY_TOOL_NOT_FOUND


def test_a_wrong_shape_is_the_programs_mistake_and_runs_nothing(sidecar):
    runs = []
    sidecar.tool(lambda: runs.append(1), name="pay")
    session = sidecar.session()
    with pytest.raises(TypeError, match="name="):
        sidecar.tool("pay")
    with pytest.raises(TypeError, match="not a dict"):
        session.execute_batch([{"tool": "pay", "arguments": "{}"}])
    for part in [
        {"type": "text", "text": "Hello."},
        {"type": "tool_use", "id": "c", "name": "pay", "input": {}},
        {"id": "c", "function": {"name": "pay", "arguments": "{}"}},
    ]:
        with pytest.raises(ValueError, match="whole assistant message"):
            session.respond([part])
    assert runs == []
