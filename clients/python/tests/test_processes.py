import contextlib
import fcntl
import os
import pty
import signal
import subprocess
import sys
import textwrap
import threading

import pytest
from conftest import BINARY, PATIENCE, eventually
from toolsidecar import Sidecar, SidecarUnavailable
from toolsidecar.v1 import sidecar_pb2 as pb

PRELUDE = "import os, sys, time\nfrom toolsidecar import *\n"


@contextlib.contextmanager
def python(code, *before):
    command = [*before, sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(code)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def running(home):
    with open(next(home.glob("*/*/sidecar.lock"))) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(lock.read())


def test_a_started_sidecar_ends_with_its_killed_owner_though_a_fork_lives_on(home):
    with python("sidecar = Sidecar.start()\nif os.fork() == 0: print('up')\nsys.stdin.read()") as owner:
        assert owner.stdout.readline() == "up\n" and running(home)
        owner.kill()
        eventually(lambda: not running(home))


def test_a_started_sidecar_that_dies_is_started_again(sidecar, home):
    sidecar.tool(lambda: "here", name="ping")
    session = sidecar.session()
    assert session.execute("ping", idempotency_key="k").ok
    os.kill(running(home), signal.SIGKILL)
    assert session.execute("ping", idempotency_key="k").replayed
    assert session.execute("ping").text == "here"


def test_a_second_start_shares_the_sidecar_and_outlasts_the_first(home):
    code = """
        sidecar = Sidecar.start()
        sidecar.tool(lambda: "first", name="pay")
        print(sidecar.session("s").execute("pay", idempotency_key="k").text)
        input()
    """
    with python(code) as first:
        assert first.stdout.readline() == "first\n"
        with pytest.raises(SidecarUnavailable, match="another config"):
            Sidecar.start({"repair": False})
        with Sidecar.start() as second:
            shared = running(home)
            first.communicate("\n", PATIENCE)
            second.tool(lambda: "second", name="pay")
            assert second.session("s").execute("pay", idempotency_key="k").text == "first"
            assert running(home) == shared
    eventually(lambda: not running(home))


def test_a_forked_worker_starts_a_dead_sidecar_again(home):
    code = """
        sidecar = Sidecar.start({})
        if os.fork() == 0:
            print("up")
            input()
            print(sidecar.session(builtins=True).execute("list_dir").status)
        else:
            os.wait()
    """
    with python(code) as parent:
        parent.stdout.readline()
        os.kill(running(home), signal.SIGKILL)
        assert parent.communicate("\n", PATIENCE)[0] == "ok\n"


@pytest.mark.parametrize("used", [False, True], ids=["before any call", "after a call"])
def test_each_fork_runs_its_own_functions(used):
    code = f"""
        sidecar = Sidecar.start()
        sidecar.tool(os.getpid, name="pid", schema={{}})
        session = sidecar.session()
        mine = lambda: session.execute("pid").output == os.getpid()
        assert not {used} or mine()
        for _ in range(2):
            if (child := os.fork()) == 0:
                sys.exit(0 if mine() else 1)
            assert os.waitpid(child, 0)[1] == 0
        assert mine()
    """
    with python(code) as parent:
        assert parent.wait(PATIENCE) == 0, parent.stderr.read()


def test_ctrl_c_interrupts_the_call():
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
        with Sidecar.start() as sidecar:
            sidecar.tool(lambda: print("in") or current_call().cancelled.wait() and 1 / 0, name="hang")
            session = sidecar.session()
            try:
                session.execute("hang", idempotency_key="k")
            except KeyboardInterrupt:
                print(session.execute("hang", idempotency_key="k").error.code)
    """
    with python(code) as agent:
        assert agent.stdout.readline() == "in\n"
        agent.send_signal(signal.SIGINT)
        assert agent.communicate(timeout=PATIENCE) == ("interrupted\n", "")


def test_a_worker_killed_while_it_waits_leaves_its_approval_to_the_other(server):
    code = """
        sidecar = Sidecar.connect()
        sidecar.tool(lambda: print("paid by", os.getpid()), name="pay", needs_approval=True)
        input()
        print(sidecar.session("order").execute("pay", idempotency_key="k").status.name)
    """
    with python(code) as first, python(code) as second:
        print(file=first.stdin, flush=True)
        escalation = first.stderr.readline().partition("sidecar approve ")[2].split()[0]
        first.kill()
        print(file=second.stdin, flush=True)
        assert escalation in second.stderr.readline()
        server.approve(escalation)
        assert second.communicate(timeout=PATIENCE)[0] == f"paid by {second.pid}\nOK\n"
        assert first.stdout.read() == ""


def test_run_gives_the_command_a_sidecar_and_passes_on_its_exit_code(home):
    code = (
        "os.chdir('/'); sys.exit(7 if Sidecar.connect().session(builtins=True).execute('list_dir').ok else 1)"
    )
    with python(code, BINARY, "run", "--") as run:
        assert (run.communicate(timeout=PATIENCE), run.returncode) == (("", ""), 7)
    assert not running(home)
    assert subprocess.run([BINARY, "run", "no-such-command"]).returncode == 127


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_run_passes_on_signals(number):
    with python("print('up'); sys.stdin.read()", BINARY, "run", "--") as run:
        run.stdout.readline()
        run.send_signal(number)
        assert run.wait(PATIENCE) == 128 + number


def test_run_does_not_double_a_terminals_ctrl_c():
    code = (
        "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [2, 15]); print('up');"
        "print(s.sigwait([2]).name); print(s.sigwait([2, 15]).name)"
    )
    leader, terminal = pty.openpty()
    own_terminal = (
        "import os, sys; os.close(os.open(os.ttyname(0), os.O_RDWR)); os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = [sys.executable, "-c", own_terminal, BINARY, "run", sys.executable, "-uc", code]
    with subprocess.Popen(
        command, stdin=terminal, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        run.stdout.readline()
        os.write(leader, b"\x03")
        assert run.stdout.readline() == "SIGINT\n"
        run.terminate()
        assert run.stdout.readline() == "SIGTERM\n"
    os.close(leader)
    os.close(terminal)


def test_a_start_waits_for_the_journal_of_a_sidecar_that_is_stopping(home):
    with Sidecar.start() as first:
        earlier = first.session("s").execute("no_such_tool", idempotency_key="k")
        address = first.address
    (lock,) = home.rglob("sidecar.lock")
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        release = threading.Timer(0.5, fcntl.flock, (held, fcntl.LOCK_UN))
        release.start()
        with Sidecar.start() as second:
            calls = second.stub.ListCalls(pb.ListCallsRequest(), metadata=second.metadata()).calls
            assert second.address == address
        release.join()
    assert [call.result.execution_id for call in calls] == [earlier.execution_id]
