"""Puts the sidecar binary into the wheel, built for $GOOS and $GOARCH or else for this machine."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The binary is static, so it suits any C library. Go needs macOS 12.
PLATFORMS = {
    ("linux", "amd64"): "manylinux2014_x86_64.musllinux_1_1_x86_64",
    ("linux", "arm64"): "manylinux2014_aarch64.musllinux_1_1_aarch64",
    ("darwin", "amd64"): "macosx_12_0_x86_64",
    ("darwin", "arm64"): "macosx_12_0_arm64",
}


class BinaryHook(BuildHookInterface[Any]):
    _scratch: str | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        repository = Path(self.root).parents[1:2]
        if not shutil.which("go") or not repository or not (repository[0] / "cmd" / "sidecar").is_dir():
            self.app.display_warning("Without Go and the repository, the wheel has no sidecar binary.")
            return
        target = subprocess.check_output(["go", "env", "GOOS", "GOARCH"], cwd=repository[0], text=True)
        system, machine = target.split()
        if (system, machine) not in PLATFORMS:
            raise RuntimeError(
                f"the sidecar runs on Linux and macOS, amd64 and arm64, not {system}/{machine}"
            )
        binary = os.environ.get("SIDECAR_WHEEL_BINARY")  # `make dist` has built it already.
        if not binary:
            self._scratch = tempfile.mkdtemp()
            binary = os.path.join(self._scratch, "sidecar")
            command = ["go", "build", "-ldflags=-s -w", "-o", binary, "./cmd/sidecar"]
            subprocess.run(command, cwd=repository[0], env={**os.environ, "CGO_ENABLED": "0"}, check=True)
        build_data["shared_scripts"] = {binary: "sidecar"}
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + PLATFORMS[system, machine]

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._scratch:
            shutil.rmtree(self._scratch)
