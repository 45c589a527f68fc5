"""Version 1 of the protocol on fwctl's driver socket."""

from __future__ import annotations

import http.client
import json
import socket
from collections.abc import Mapping


class DaemonError(RuntimeError):
    """The daemon has not confirmed the policy."""


class _Connection(http.client.HTTPConnection):
    def __init__(self, path: str, timeout: float) -> None:
        super().__init__("fwctl", timeout=timeout)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._path)


def _plain(value: object) -> object:
    """Encode the sets and netaddr objects that the agent's data holds."""
    return list(value) if isinstance(value, (set, frozenset)) else str(value)


def encode(state: Mapping[str, object]) -> bytes:
    return json.dumps(state, default=_plain, separators=(",", ":")).encode()


def _ask(path: str, timeout: float, method: str, route: str, body: bytes | None) -> tuple[int, str]:
    connection = _Connection(path, timeout)
    try:
        connection.request(method, route, body, {"Content-Type": "application/json"})
        reply = connection.getresponse()
        return reply.status, reply.read(4096).decode(errors="replace").strip()
    except (OSError, http.client.HTTPException) as error:
        raise DaemonError(f"cannot reach fwctl daemon on {path}: {error}") from error
    finally:
        connection.close()


def sync(path: str, timeout: float, state: Mapping[str, object]) -> None:
    """Return when the switch has confirmed the flows for state."""
    status, reason = _ask(path, timeout, "POST", "/v1/sync", encode(state))
    if status != http.client.NO_CONTENT:
        raise DaemonError(f"fwctl daemon has not enforced the policy: {reason}")


def health(path: str, timeout: float) -> dict[str, object]:
    """Return the daemon's version, whether it is healthy, and its first problem."""
    status, text = _ask(path, timeout, "GET", "/v1/health", None)
    if status != http.client.OK:
        return {"healthy": False, "problem": text}
    return dict(json.loads(text))
