"""Starts the sidecar binary as a child that cannot outlive this process."""

from __future__ import annotations

import collections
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
    """The child stops when its standard input closes, which the kernel sees to however we end."""

    def __init__(
        self,
        config: StrPath | Mapping[str, Any] | None,
        workspace: StrPath | None,
        state_dir: StrPath | None,
        binary: StrPath | None,
    ) -> None:
        self._command = [find_binary(binary), "serve", "--stop-with-stdin", "--drain=2s", "--log-level=warn"]
        self._command += ["--workspace", os.path.abspath(workspace or ".")]
        self._owner = os.getpid()
        self._lock = threading.Lock()
        self._scratch: str | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self.state_dir = find_state_dir(state_dir, workspace)
        try:
            if isinstance(config, Mapping):
                text, config = json.dumps(dict(config)), self._scratch_path("sidecar.json")
                config.write_text(text, encoding="utf-8")
            if config is not None:
                self._command += ["--config", os.path.abspath(config)]
            self._start_somewhere(may_move=state_dir is None)
        except BaseException:
            self.stop()
            raise

    def _scratch_path(self, name: str) -> Path:
        self._scratch = self._scratch or tempfile.mkdtemp(prefix="sidecar-")
        return Path(self._scratch, name)

    def _start_somewhere(self, may_move: bool) -> None:
        try:
            self._take_over()
        except SidecarUnavailable as error:
            if not may_move or LOCKED not in str(error):
                raise
            log.warning(
                "A sidecar already runs on %s, so this one keeps its journal in a temporary folder. "
                "Use Sidecar.connect() to share that one, or pass state_dir.",
                self.state_dir,
            )
            self.state_dir = self._scratch_path("state")
            self._start()

    def _take_over(self) -> None:
        """After a crash the last sidecar is still draining, and only its journal knows what was paid."""
        deadline = time.monotonic() + HANDOVER_TIMEOUT
        while True:
            try:
                self._start()
                return
            except SidecarUnavailable as error:
                if LOCKED not in str(error) or self._is_served() or time.monotonic() > deadline:
                    raise
            time.sleep(0.2)

    def _is_served(self) -> bool:
        address = read_line(self.state_dir / "address") or ""
        if not address.startswith("unix://"):
            return bool(address)
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(address.removeprefix("unix://")) == 0

    def _start(self) -> None:
        self._end_child()
        pipe = subprocess.PIPE
        try:
            # In a session of its own, Ctrl-C does not reach it, and it can still interrupt the call.
            self._child = child = subprocess.Popen(
                [*self._command, "--state-dir", str(self.state_dir)],
                stdin=pipe,
                stdout=pipe,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            raise SidecarUnavailable(f"{self._command[0]} cannot be run: {error}") from None
        output = _Output(child.stdout)
        if not output.settled.wait(START_TIMEOUT) or not output.listening:
            self._end_child()
            raise SidecarUnavailable("the sidecar did not start:\n" + "\n".join(output.last))

    def endpoint(self) -> Endpoint:
        address, operator = (read_line(self.state_dir / name) for name in ("address", "operator.token"))
        return Endpoint(address or "", self.state_dir, operator_token=operator)

    def revive(self) -> None:
        """Start the child again if it has died."""
        if os.getpid() == self._owner:
            with self._lock:
                if self._child and self._child.poll() is not None:
                    log.warning("The sidecar ended with code %s. Starting it again.", self._child.returncode)
                    self._start()

    def disown(self) -> None:
        """After a fork, let go of the pipe, which would keep the parent's sidecar alive."""
        if self._child and self._child.stdin:
            self._child.stdin.close()

    def stop(self) -> None:
        if os.getpid() == self._owner:
            with self._lock:
                self._end_child()
                if self._scratch:
                    shutil.rmtree(self._scratch, ignore_errors=True)

    def _end_child(self) -> None:
        self.disown()
        child, self._child = self._child, None
        if child:
            try:
                child.wait(15)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()


class _Output:
    """Reads what the child prints: its greeting, and warnings that go to our log."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        self.last: collections.deque[str] = collections.deque(maxlen=20)
        self.listening = False
        self.settled = threading.Event()
        threading.Thread(target=self._read, args=(pipe,), name="sidecar-output", daemon=True).start()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            for raw in pipe:
                line = raw.decode(errors="replace").rstrip()
                self.last.append(line)
                if not self.listening and line.startswith("sidecar ") and " is listening on " in line:
                    self.listening = True
                    self.settled.set()
                elif "WARN" in line or "ERROR" in line or "was left alone" in line:
                    log.warning("%s", line.strip())
        self.settled.set()
