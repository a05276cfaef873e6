import asyncio
import json
from pathlib import Path

import grpc
import pytest
from conftest import eventually
from test_docs import examples
from toolsidecar import AsyncSidecar, Sidecar, SidecarError
from toolsidecar.v1 import sidecar_pb2 as pb

pytestmark = pytest.mark.needs("shellcheck")

ALLOW = {"policy": {"default": "allow"}}


def project(test="true"):
    Path("hello").mkdir()
    Path("hello/main.sh").write_text("#!/bin/sh\necho hello\n")
    Path("hello/test_main.sh").write_text(f"#!/bin/sh\n{test}\n")
    return Path("hello")


def until_output(events):
    return next(event for event in events if event.log.output)


def build_status(sidecar):
    calls = sidecar.stub.ListCalls(pb.ListCallsRequest(), metadata=sidecar.metadata()).calls
    return [call.result.error.code for call in calls if call.result.status]


@pytest.mark.parametrize("wait", [0, 60])
def test_a_build_is_approved_by_the_callback_and_ends_in_its_result(model, wait):
    model.says(("a", "write_file", json.dumps({"path": "main.sh", "content": "#!/bin/sh\necho 42\n"})))
    asked = []
    with Sidecar.start({"builder": {"model": "scripted", "base_url": model.url}}) as sidecar:
        session = sidecar.session(on_approval=lambda e: asked.append(e.tool) or True, approval_wait=wait)
        need = {"name": "answer", "description": "Print 42.", "software_type": "script"}
        *events, last = session.build(requirement=need, language="Bash")
    assert asked == ["build_software"]
    assert last.result.status == pb.CALL_STATUS_OK, last
    assert "echo 42" in Path(last.result.artifact_path).read_text()
    assert events[-1].log.phase == pb.BUILD_PHASE_COMPLETE


def test_the_example_in_the_manual_builds_a_script(model, capsys):
    need = {"name": "sum", "description": "Print the sum.", "software_type": "script", "language": "bash"}
    script = {"path": "main.sh", "content": '#!/bin/sh\nawk "BEGIN { print $1 + $2 }"\n'}
    model.says(json.dumps(need), ("a", "write_file", json.dumps(script)))
    with Sidecar.start({"builder": {"model": "scripted", "base_url": model.url}}) as sidecar:
        exec(examples("builder.md")[0], {"session": sidecar.session(on_approval=lambda _: True)})
    printed = capsys.readouterr().out
    assert "'examples'" in printed and "main.sh" in printed


def test_examples_decide_and_the_run_command_works():
    with Sidecar.start(ALLOW) as sidecar:
        session = sidecar.session()
        *_, last = session.build(source_dir=project(), examples=[{"args": [1], "output": {"a": 1}}])
        assert last.result.error.code == "examples_failed"
        *_, last = session.build(source_dir="hello", examples=[{"output": "hello", "hidden": True}])
        assert last.result.examples_passed == 1
        assert (
            sidecar.session(builtins=True)
            .execute("exec_command", {"cmd": last.result.run_command})
            .text.startswith("hello")
        )


def test_a_build_that_nobody_approves_says_so(sidecar):
    (event,) = sidecar.session(approval_wait=0).build(source_dir=project())
    assert event.result.status == pb.CALL_STATUS_APPROVAL_REQUIRED


def test_a_programs_mistakes_raise(sidecar):
    session = sidecar.session()
    with pytest.raises(TypeError, match="one of"):
        session.build("x", source_dir=".")
    with pytest.raises(ValueError, match="typescript"):
        session.build("x", language="cobol")
    with pytest.raises(SidecarError, match=r"builder\.model") as raised:
        list(session.build("x"))
    assert raised.value.code is grpc.StatusCode.FAILED_PRECONDITION


def test_closing_the_iterator_stops_the_build():
    with Sidecar.start(ALLOW) as sidecar:
        events = sidecar.session().build(source_dir=project("echo waiting; sleep 600"))
        until_output(events)
        events.close()
        assert eventually(lambda: build_status(sidecar)) == ["interrupted"]


def test_a_build_that_a_crash_cut_short_repeats_no_event(server):
    with Sidecar.connect() as sidecar:
        events = sidecar.session().build(source_dir=project("echo waiting; sleep 600"))
        server.approve(next(events).escalation.id)
        seen = until_output(events).sequence
        server.kill()
        server.start()
        (last,) = events
    assert (last.sequence, last.result.status) == (seen + 1, pb.CALL_STATUS_OUTCOME_UNKNOWN)
    assert last.result.build_id


def test_asyncio_follows_a_build_across_a_crash(server):
    async def main():
        async with AsyncSidecar.connect() as sidecar:
            events = sidecar.session().build(source_dir=project("echo waiting; sleep 600"))
            server.approve((await anext(events)).escalation.id)
            async for seen in events:
                if seen.log.output:
                    break
            server.kill()
            server.start()
            (last,) = [event async for event in events]
            assert (last.sequence, last.result.status) == (seen.sequence + 1, pb.CALL_STATUS_OUTCOME_UNKNOWN)

    asyncio.run(asyncio.wait_for(main(), 60))


def test_asyncio_iterates_and_cancelling_stops_the_build():
    async def main():
        async with AsyncSidecar.start(ALLOW) as sidecar:
            session = sidecar.session()
            events = [event async for event in session.build(source_dir=project())]
            assert events[-1].result.tests_passed == 1

            Path("hello/test_main.sh").write_text("#!/bin/sh\necho waiting; sleep 600\n")
            waiting = asyncio.Event()

            async def follow():
                async for event in session.build(source_dir="hello"):
                    if event.log.output:
                        waiting.set()

            task = asyncio.create_task(follow())
            await waiting.wait()
            task.cancel()
            await asyncio.wait([task])
            assert eventually(lambda: "interrupted" in build_status(sidecar))

    asyncio.run(main())
