"""Starts the sidecar binary as a child that cannot outlive the processes that use it."""

from __future__ import annotations

import collections
import contextlib
import fcntl
import hashlib
import importlib.metadata
import json
import logging
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from ._endpoint import Endpoint, StrPath, find_state_dir, read_line
from ._errors import SidecarUnavailable

log = logging.getLogger("toolsidecar")

START_TIMEOUT = 60
# How long a start waits for a sidecar that is stopping to let go of the state folder.
HANDOVER_TIMEOUT = 15
LOCKED = "another sidecar is already running"


def find_binary(named: StrPath | None = None) -> str:
    if named := named or os.environ.get("SIDECAR_BINARY"):
        if found := shutil.which(named):
            return os.path.abspath(found)
        raise SidecarUnavailable(f"the sidecar binary {named} is missing; build it with `make build`")
    try:
        files = importlib.metadata.files("toolsidecar") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    for candidate in [*(str(file.locate()) for file in files if file.name == "sidecar"), "sidecar"]:
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    raise SidecarUnavailable(
        "the sidecar binary was not found; install a wheel from `make dist`, put the binary from "
        "`make build` on the PATH, or name it with SIDECAR_BINARY"
    )


class Process:
    """The sidecar stops when its standard input closes, which the kernel sees to however we end.

    That is a named pipe in the state folder, and each process that shares the sidecar holds it open.
    """

    def __init__(
        self,
        config: StrPath | Mapping[str, Any] | None,
        workspace: StrPath | None,
        state_dir: StrPath | None,
        binary: StrPath | None,
    ) -> None:
        self._command = [find_binary(binary), "serve", "--stop-with-stdin", "--drain=2s", "--log-level=warn"]
        self._folder = os.getcwd()
        if workspace:  # Without the flag, the sidecar decides whether the current folder is one to offer.
            self._command += ["--workspace", os.path.abspath(workspace)]
        self.state_dir = find_state_dir(state_dir, workspace)
        self._pipe = self.state_dir / "users.pipe"
        self._inline: str | None = None
        settings = b""
        if isinstance(config, Mapping):
            self._inline, settings = (
                json.dumps(dict(config)),
                json.dumps(dict(config), sort_keys=True).encode(),
            )
        elif file := config or os.environ.get("SIDECAR_CONFIG"):
            self._command += ["--config", os.path.abspath(file)]
            with contextlib.suppress(OSError):  # The sidecar says what is wrong with it.
                settings = Path(file).read_bytes()
        self._digest = hashlib.sha256(os.fsencode(os.path.realpath(workspace or ".")) + settings).hexdigest()
        self._stopped = False
        self._reset()
        try:
            self._join()
        except BaseException:
            self.stop()
            raise

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._scratch: str | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._share: int | None = None

    def _join(self) -> None:
        """Share the sidecar that runs on the state folder, or start one."""
        try:
            self.state_dir.mkdir(0o700, parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                os.mkfifo(self._pipe, 0o600)
            with (self.state_dir / "start.lock").open("a+") as record:
                fcntl.flock(record, fcntl.LOCK_EX)
                if self._share is None:
                    self._share = os.open(
                        self._pipe, os.O_RDWR
                    )  # For writing alone, it would wait for a reader.
                self._take_over(record)
        except OSError as error:
            raise SidecarUnavailable(f"no sidecar can be started on {self.state_dir}: {error}") from None

    def _take_over(self, record: IO[str]) -> None:
        """After a crash the last sidecar is still draining, and only its journal knows what was paid."""
        deadline = time.monotonic() + HANDOVER_TIMEOUT
        while not self._is_served():
            try:
                self._start()
                record.truncate(0)
                record.write(self._signature())
                return
            except SidecarUnavailable as error:
                if LOCKED not in str(error) or time.monotonic() > deadline:
                    raise
            time.sleep(0.2)
        record.seek(0)
        if record.read() != self._signature():
            raise SidecarUnavailable(
                f"{LOCKED} on {self.state_dir}, with another config or workspace, or not from start(). "
                "Use Sidecar.connect() to share it as it is, or pass another state_dir."
            )

    def _signature(self) -> str:
        """The running sidecar's process id, and our settings."""
        return f"{read_line(self.state_dir / 'sidecar.lock')} {self._digest}"

    def _is_served(self) -> bool:
        address = read_line(self.state_dir / "address") or ""
        if not address.startswith("unix://"):
            return bool(address)
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(address.removeprefix("unix://")) == 0

    def _start(self) -> None:
        command = [*self._command, "--state-dir", str(self.state_dir)]
        if self._inline is not None:
            self._scratch = self._scratch or tempfile.mkdtemp(prefix="sidecar-")
            Path(self._scratch, "sidecar.json").write_text(self._inline, encoding="utf-8")
            command += ["--config", str(Path(self._scratch, "sidecar.json"))]
        with self._pipe.open("rb") as users:
            # In a session of its own, Ctrl-C does not reach it, and it can still interrupt the call.
            self._child = subprocess.Popen(
                command,
                cwd=self._folder,
                stdin=users,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        output = _Output(self._child)
        if not output.settled.wait(START_TIMEOUT) or not output.listening:
            self._child.kill()
            raise SidecarUnavailable("the sidecar did not start:\n" + "\n".join(output.last))

    def endpoint(self) -> Endpoint:
        address, operator = (read_line(self.state_dir / name) for name in ("address", "operator.token"))
        return Endpoint(address or "", self.state_dir, operator_token=operator)

    def revive(self) -> None:
        """Start the sidecar again if it has died."""
        with self._lock:
            if not self._stopped and not self._is_served():
                log.warning("The sidecar has ended. Starting it again.")
                self._join()

    def after_fork(self) -> None:
        """Let go of the pipe, which would keep the parent's sidecar alive."""
        if self._share is not None:
            os.close(self._share)
        self._reset()

    def stop(self) -> None:
        with self._lock:
            self._stopped, share, self._share = True, self._share, None
            if share is not None:
                os.close(share)
            if self._child and not self._has_users():
                try:
                    self._child.wait(15)
                except subprocess.TimeoutExpired:
                    self._child.kill()
                    self._child.wait()
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)

    def _has_users(self) -> bool:
        """A pipe that nobody holds open for writing reads as ended."""
        with (
            contextlib.suppress(OSError),
            open(os.open(self._pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as pipe,
        ):
            return pipe.read(1) is None
        return False


class _Output:
    """Reads what the child prints: its greeting, and warnings that go to our log."""

    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        self.last: collections.deque[str] = collections.deque(maxlen=20)
        self.listening = False
        self.settled = threading.Event()
        threading.Thread(target=self._read, args=(child,), name="sidecar-output", daemon=True).start()

    def _read(self, child: subprocess.Popen[bytes]) -> None:
        with child:
            for raw in child.stdout or ():
                line = raw.decode(errors="replace").rstrip()
                self.last.append(line)
                if not self.listening and line.startswith("sidecar ") and " is listening on " in line:
                    self.listening = True
                    self.settled.set()
                elif "WARN" in line or "ERROR" in line or "was left alone" in line:
                    log.warning("%s", line.strip())
        self.settled.set()
