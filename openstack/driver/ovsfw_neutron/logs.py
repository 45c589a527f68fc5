"""Follows "openstack network log create" over the message bus."""

from __future__ import annotations

import threading
from typing import Any

from neutron.api.rpc.callbacks import resources
from neutron.api.rpc.callbacks.consumer import registry
from neutron.api.rpc.handlers import resources_rpc
from neutron_lib import context, rpc
from oslo_log import log as logging

LOG = logging.getLogger(__name__)

LOG_KEYS = ("id", "project_id", "resource_type", "resource_id", "target_id", "event", "enabled")
# Seconds until the logs are read again if no message comes, and after a failure.
SAFETY_NET = 300
RETRY = 30


def pull() -> list[dict[str, Any]]:
    """Return all of the cloud's logs."""
    logs = resources_rpc.ResourcesPullRpcApi().bulk_pull(
        context.get_admin_context(), resources.LOGGING_RESOURCE
    )
    return [{key: log[key] for key in LOG_KEYS} for log in sorted(logs, key=lambda log: log.id)]


class Follower:
    """Works in a thread of its own, so that no rule waits because logging is broken."""

    def __init__(self) -> None:
        self.logs: list[dict[str, Any]] | None = None
        self._stale = threading.Event()
        self._thread: threading.Thread | None = None
        self._connection: Any = None

    def start(self) -> None:
        """Do nothing if it has started already."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="ovsfw-logs", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        while True:
            self._stale.clear()
            pause = SAFETY_NET
            try:
                self._connection = self._connection or self._subscribe()
                self.logs = pull()
            except Exception:
                LOG.exception("Changes to the network logs are not followed for now")
                pause = RETRY
            self._stale.wait(pause)

    def _subscribe(self) -> Any:
        connection = rpc.Connection()
        topic = resources_rpc.resource_type_versioned_topic(resources.LOGGING_RESOURCE)
        connection.create_consumer(topic, [resources_rpc.ResourcesPushRpcCallback()], fanout=True)
        registry.register(self._on_message, resources.LOGGING_RESOURCE)
        connection.consume_in_threads()
        return connection

    def _on_message(self, *_message: object) -> None:
        self._stale.set()
