import asyncio
import os
import socket
import subprocess
import sys
from datetime import datetime

import pytest
from conftest import BINARY, PATIENCE, ROOT
from toolsidecar import AsyncSidecar, Decision, Sidecar, SidecarError, Status
from toolsidecar.v1 import sidecar_pb2 as pb


def refund(amount: int) -> str:
    return f"Refunded {amount}."


def ask(session, amount, **options):
    return session.execute("refund", {"amount": amount}, approval_wait=0, **options)


def test_the_operators_side(sidecar):
    sidecar.tool(refund, needs_approval=True)
    ann, bob = sidecar.session(principal="ann"), sidecar.session(principal="bob")
    first, second, third = (
        ask(s, n, idempotency_key=f"k{n}").escalation.id for n, s in enumerate([ann, bob, ann])
    )
    assert [e.id for e in sidecar.escalations(session=ann.id)] == [first, third]
    sidecar.decide(first, Decision(True, scope="session"))
    sidecar.decide(second, False)
    sidecar.withdraw(third)
    sidecar.revoke(sidecar.grants()[0].id)
    sidecar.lift_denial(sidecar.denials()[0].id)
    assert sidecar.escalations() == sidecar.grants() == sidecar.denials() == []
    assert [c.idempotency_key for c in sidecar.history(principal="ann")] == ["k0", "k2"]
    assert [c.principal for c in sidecar.history(key="k1", status=Status.APPROVAL_REQUIRED)] == ["bob"]
    with pytest.raises(TypeError, match="principle"):
        sidecar.history(principle="ann")
    edits = sidecar.session(on_approval=lambda _: Decision(True, arguments={"amount": 5}))
    assert edits.execute("refund", {"amount": 500}).text.endswith("Refunded 5.")


def test_a_watch_rides_out_a_crash_with_no_gap_or_duplicate(server, home):
    with Sidecar.connect(operator_token=next(home.rglob("operator.token")).read_text().strip()) as sidecar:
        sidecar.tool(refund, needs_approval=True)
        session, watch = sidecar.session(), sidecar.watch()
        first = ask(session, 1).escalation.id
        assert next(watch).id == first
        server.kill()
        server.start()
        second = ask(session, 2).escalation.id
        server.approve(second)
        seen = [(e.id, e.state) for e in (next(watch), next(watch))]
        assert seen == [(second, pb.ESCALATION_STATE_PENDING), (second, pb.ESCALATION_STATE_APPROVED)]


def test_an_async_watch_can_be_cancelled():
    async def main():
        async with AsyncSidecar.start() as sidecar:
            sidecar.tool(refund, needs_approval=True)
            call = asyncio.create_task(sidecar.session().execute("refund", {"amount": 1}))
            watch = sidecar.watch()
            await sidecar.decide((await anext(watch)).id, True)
            assert (await call).ok and (await anext(watch)).state == pb.ESCALATION_STATE_APPROVED
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(anext(watch), 0.05)
            assert await sidecar.escalations() == [] and len(await sidecar.history(status=Status.OK)) == 1

    asyncio.run(main())


def test_the_example_bot_approves_what_is_its_own(home, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    token = home / "bot"
    token.write_text("token-of-the-bot")
    monkeypatch.setenv("APPROVAL_SECRET", "the-signing-secret")
    config = {
        "approvers": {"bot": {"token_file": str(token), "tools": ["refund"], "when": "args.amount <= 1000"}},
        "approval": {"webhook": {"url": f"http://127.0.0.1:{port}/", "secret_env": "APPROVAL_SECRET"}},
    }
    with Sidecar.start(config, state_dir=home / "state") as sidecar:
        monkeypatch.setenv("SIDECAR_STATE_DIR", str(home / "state"))
        sidecar.tool(refund, needs_approval=True)
        session = sidecar.session()
        medium, large = ask(session, 500).escalation.id, ask(session, 5000).escalation.id
        env = {**os.environ, "PORT": str(port), "APPROVER_TOKEN": "token-of-the-bot"}
        with subprocess.Popen([sys.executable, ROOT / "examples" / "approval_bot.py"], env=env) as bot:
            try:
                result = session.execute("refund", {"amount": 20}, approval_wait=PATIENCE)
            finally:
                bot.kill()
        assert result.ok and result.proto.escalation.decided_by == "bot"

        with (
            Sidecar.connect(operator_token="token-of-the-bot") as approver,
            pytest.raises(SidecarError, match="not for bot"),
        ):
            approver.decide(large, True)
        as_bot = ["--token-file", token]
        listed = subprocess.check_output([BINARY, "approvals", *as_bot], text=True)
        assert medium in listed and large not in listed
        subprocess.run([BINARY, "approve", medium, "--edit", '{"amount": 50}', *as_bot], check=True)
        assert ask(session, 500).text.endswith("Refunded 50.")
        subprocess.run([BINARY, "deny", large], check=True)
        assert large in subprocess.check_output([BINARY, "denials"], text=True)
        subprocess.run([BINARY, "denials", "lift", large], check=True)
        assert ask(session, 5000, idempotency_key="again").status is Status.APPROVAL_REQUIRED
        found = subprocess.check_output([BINARY, "history", "--json", "--key", "again"], text=True)
        assert len(found.splitlines()) == 1


def test_the_operator_reads_quotas_and_accepts_a_loss(tmp_path):
    config = {"quotas": [{"name": "refunds", "amount": "args.amount", "max": 500, "window": "24h"}]}
    with Sidecar.start(config, state_dir=tmp_path) as sidecar:
        sidecar.tool(refund)
        ask(sidecar.session(), 80)
        assert [(q.name, q.used, q.max) for q in sidecar.quotas()] == [("refunds", "80", "500")]
        assert not sidecar.accept_loss()
    (tmp_path / "sidecar.db").write_bytes(b"")

    async def after_the_loss():
        async with AsyncSidecar.start(config, state_dir=tmp_path) as sidecar:
            sidecar.tool(refund)
            session = sidecar.session()
            assert (await ask(session, 5, idempotency_key="k")).error.code == "journal_damaged"
            assert await sidecar.accept_loss()
            assert (await ask(session, 5, idempotency_key="k")).status is Status.OK
            assert [q.used for q in await sidecar.quotas()] == ["5"]

    asyncio.run(after_the_loss())


def test_undo_takes_a_write_back(tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    with Sidecar.start(workspace=workspace, state_dir=tmp_path / "state") as sidecar:
        sidecar.session(tools=["write_file"]).execute("write_file", {"path": "a", "content": "x"})
        assert sidecar.undo(dry_run=True).restored == ["a"] and (workspace / "a").exists()
        assert sidecar.undo().restored == ["a"] and not (workspace / "a").exists()
        with pytest.raises(SidecarError, match="nothing to undo"):
            sidecar.undo()


def test_the_home_folder_is_no_workspace_unless_it_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with Sidecar.start(state_dir=tmp_path / "state") as sidecar:
        assert "--workspace" in sidecar.session(tools=["list_dir"]).execute("list_dir", {}).text


def test_a_customers_calls_are_found_and_erased(sidecar):
    sidecar.tool(lambda note: "kept", name="keep")
    for name in ("ann", "bob"):
        sidecar.session(principal=name, labels={"team": name}).execute("keep", {"note": f"from {name}"})
    for only in ({"query": "FROM ANN"}, {"labels": {"team": "ann"}}):
        assert [call.principal for call in sidecar.history(**only)] == ["ann"]
    assert sidecar.history(until=datetime(2020, 1, 1)) == []
    assert sidecar.erase(principal="ann", dry_run=True) == sidecar.erase(principal="ann") == 1
    assert sidecar.history(query="from ann") == [] and len(sidecar.history(query="from bob")) == 1
