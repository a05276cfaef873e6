"""The fixtures that pytest finds once the package is installed."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ._client import Sidecar
from .testing import temporary_sidecar


@pytest.fixture
def sidecar_config() -> Any:
    """The config of `sidecar`, as a dict or a file. Override or parametrize it."""
    return None


@pytest.fixture
def sidecar(sidecar_config: Any, tmp_path: Path) -> Iterator[Sidecar]:
    """A sidecar of the test's own, with `tmp_path` as its workspace. A tool's assertions fail the test."""
    failures = (AssertionError, pytest.fail.Exception)
    with temporary_sidecar(sidecar_config, workspace=tmp_path, reraise=failures) as started:
        yield started
