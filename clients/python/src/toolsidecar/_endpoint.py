"""Finds a running sidecar, by the same rules as the `sidecar` command."""

from __future__ import annotations

import hashlib
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import grpc

from ._errors import SidecarError, SidecarUnavailable, require_known

StrPath = str | os.PathLike[str]

MAX_MESSAGE_BYTES = 32 << 20


def find_state_dir(named: StrPath | None, workspace: StrPath | None) -> Path:
    if named := named or os.environ.get("SIDECAR_STATE_DIR"):
        return Path(os.path.abspath(named))
    base = os.environ.get("XDG_STATE_HOME", "")
    root = Path(base) if os.path.isabs(base) else Path.home() / ".local" / "state"
    digest = hashlib.sha256(os.fsencode(os.path.realpath(workspace or "."))).hexdigest()
    return root / "toolsidecar" / digest[:16]


def read_line(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig").strip()
    except OSError:
        return None


@dataclass(frozen=True)
class Endpoint:
    address: str
    # None where only an address is known.
    state_dir: Path | None = None
    token: str | None = field(default=None, repr=False)
    operator_token: str | None = field(default=None, repr=False)
    # The roots, the key and the certificate, in PEM. None means no TLS.
    tls: tuple[bytes | None, ...] | None = field(default=None, repr=False)

    def open(self, api: Any = grpc) -> Any:
        """Open a channel of `grpc`, or of `grpc.aio`."""
        options: list[tuple[str, int | str]] = [
            ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
            ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 500),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
        ]
        if not self.address.startswith("unix:"):
            # A link that has died is noticed within 11 seconds. The sidecar allows a ping every 5.
            options += [
                ("grpc.keepalive_time_ms", 6000),
                ("grpc.keepalive_timeout_ms", 5000),
                ("grpc.http2.ping_timeout_ms", 5000),
                ("grpc.http2.max_pings_without_data", 0),
                ("grpc.min_reconnect_backoff_ms", 5000),  # This is the time that connecting may take.
            ]
        if self.tls is not None:
            return api.secure_channel(self.address, grpc.ssl_channel_credentials(*self.tls), options)
        if self.address.startswith("unix:"):
            options.append(("grpc.default_authority", "localhost"))
        return api.insecure_channel(self.address, options)

    def probe(self) -> None:
        """Fail unless something listens. It uses no gRPC, so that a process can still fork freely."""
        try:
            if self.address.startswith("unix:"):
                with socket.socket(socket.AF_UNIX) as s:
                    s.settimeout(5)
                    s.connect(self.address.removeprefix("unix:").removeprefix("//"))
            else:
                host, _, port = self.address.removeprefix("dns:///").rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        except OSError as error:
            raise self.unavailable(str(error)) from None
        except (ValueError, OverflowError):
            raise SidecarError(f"the address {self.address!r} is not unix://PATH or HOST:PORT") from None

    def unavailable(self, detail: str) -> SidecarUnavailable:
        return SidecarUnavailable(
            f"no sidecar answers on {self.address}; start one with `sidecar serve`, "
            f"or use Sidecar.start() ({detail})",
            grpc.StatusCode.UNAVAILABLE,
        )


class ConnectOptions(TypedDict, total=False):
    workspace: StrPath | None
    state_dir: StrPath | None
    token: str | None
    # It may be an approver's, and is sent only for the operator's methods.
    operator_token: str | None
    # Over TCP, this or any of the files turns TLS on.
    tls: bool
    tls_ca: StrPath | None
    tls_cert: StrPath | None
    tls_key: StrPath | None


def discover(address: str | None, options: ConnectOptions) -> Endpoint:
    require_known(options, ConnectOptions)
    state_dir, workspace = options.get("state_dir"), options.get("workspace")
    if not (address or state_dir or workspace):
        address = os.environ.get("SIDECAR_ADDRESS")
    folder = find_state_dir(state_dir, workspace)
    local = read_line(folder / "address")
    if not (address := address or local):
        raise SidecarUnavailable(
            f"no sidecar is running on the state folder {folder}; start one with `sidecar serve`, "
            "name one with SIDECAR_ADDRESS, or use Sidecar.start()"
        )
    token = options.get("token") or os.environ.get("SIDECAR_TOKEN")
    pems = None
    if not address.startswith("unix:"):
        token = token or read_line(folder / "agent.token")
        pems = _read_tls(options)
    endpoint = Endpoint(
        address, folder if address == local else None, token, options.get("operator_token"), pems
    )
    endpoint.probe()
    return endpoint


def _read_tls(options: Mapping[str, Any]) -> tuple[bytes | None, ...] | None:
    names = ("tls_ca", "tls_key", "tls_cert")
    ca, key, cert = (options.get(name) or os.environ.get("SIDECAR_" + name.upper()) for name in names)
    if bool(key) != bool(cert):
        raise SidecarError("a client certificate needs both tls_cert and tls_key")
    if not (options.get("tls") or ca or cert):
        return None
    try:
        return tuple(Path(path).read_bytes() if path else None for path in (ca, key, cert))
    except OSError as error:
        raise SidecarError(f"a TLS file cannot be read: {error}") from None
