"""Sessions across a Ray cluster. It needs the extra `evalcell[ray]`.

An actor only carries bytes to and from its own `evalcell serve`. So sessions here are the usual ones,
and their tools and callbacks run in the process that made the pool.
"""

from __future__ import annotations

import asyncio
import os
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any

try:
    import ray
    from ray.exceptions import ActorUnavailableError, RayError, RayTaskError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError("evalcell.ray needs Ray: pip install 'evalcell[ray]'", name="ray") from missing

from ._errors import Error, NodeLostError, ServerError, StartFailedError, StateLostError
from ._process import Process
from ._server import Server
from ._session import AsyncSession
from ._sync import Session

__all__ = ["Pool"]


class _Carrier:
    """The actor. A token names each server that it starts, so that no line reaches a later one."""

    def __init__(self) -> None:
        self.servers: dict[str, Process] = {}

    def start(self, token: str, command: Sequence[str] | None) -> None:
        for old in list(self.servers):
            self.stop(old)
        self.servers[token] = Process(command)

    def read(self, token: str) -> bytes:
        return self.servers[token].read()

    def write(self, token: str, data: bytes) -> None:
        self.servers[token].write(data)

    def stop(self, token: str) -> None:
        if server := self.servers.pop(token, None):
            server.stop()


class _Link:
    """The transport to one server. Nothing is sent again after a failure, since it may have arrived."""

    def __init__(self, actor: Any, command: Sequence[str] | None) -> None:
        self.actor = actor
        self.token = uuid.uuid4().hex
        # Starting twice is harmless, and lets Ray hold the call while the actor restarts.
        try:
            ray.get(actor.start.options(max_task_retries=-1).remote(self.token, command))
        except RayTaskError as fault:
            raise ServerError(f"an actor could not start its server: {fault.cause}") from None

    def ask(self, method: str, *args: object) -> Any:
        try:
            return ray.get(getattr(self.actor, method).remote(self.token, *args))
        except Exception as fault:
            cause = getattr(fault, "cause", None)
            raise self.failure(str(cause) if isinstance(cause, Error) else type(fault).__name__) from None

    def read(self) -> bytes:
        return bytes(self.ask("read"))

    def write(self, data: bytes) -> None:
        self.ask("write", data)

    def stop(self) -> None:
        with suppress(Error):
            self.ask("stop")

    def failure(self, cause: str) -> Error:
        return NodeLostError(f"the session's node or server was lost ({cause})")


class Pool:
    """One actor on each node that has CPUs, each with a server and a template session to fork.

    `setup` fills a template: it is a Python cell, or a function that gets the `Session`. It runs again
    wherever Ray restarts an actor. With `actors`, Ray spreads that many in place of one a node, and
    `actor_options` go to Ray. With `private`, each session has its own `TMPDIR` and random state. The
    other arguments are those of `Session`.
    """

    def __init__(
        self,
        setup: str | Callable[[Session], object] = "",
        *,
        actors: int | None = None,
        actor_options: dict[str, Any] | None = None,
        command: Sequence[str] | None = None,
        ready_timeout_ms: int = 300_000,
        private: bool = False,
        **options: Any,
    ) -> None:
        if not ray.is_initialized():
            raise ServerError("Ray is not running here; call ray.init() first")
        self._setup = setup
        self._command = command
        self._timeout = ready_timeout_ms / 1000
        self._options = options
        self._private = private
        nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]  # type: ignore[no-untyped-call,unused-ignore]
        places: list[Any] = ["SPREAD"] * (actors or 0) or [NodeAffinitySchedulingStrategy(node, True) for node in nodes]
        carrier = ray.remote(_Carrier)
        usual = {"num_cpus": 0, "max_restarts": -1, **(actor_options or {})}
        fixed = {"max_task_retries": 0, "max_concurrency": 4}
        self._actors: list[Any] = [
            carrier.options(**{"scheduling_strategy": place, **usual, **fixed}).remote()
            for place in places or ["DEFAULT"]
        ]
        self._lock = threading.Lock()
        self._turn = 0
        self._is_closed = False
        self._servers: dict[int, Server] = {}
        self._templates = [self._prepare(index) for index in range(len(self._actors))]
        try:
            if wait(self._templates, self._timeout).not_done:
                raise StartFailedError(f"the actors were not ready in {self._timeout} s; check the cluster's resources")
            for template in self._templates:
                template.result()
        except BaseException:
            self.close()
            raise

    def _prepare(self, index: int) -> Future[Session]:
        ready: Future[Session] = Future()

        def prepare() -> None:
            try:
                server = self._servers.get(index)
                if not server or server._failure:
                    server = object.__new__(Server)
                    server._begin(_Link(self._actors[index], self._command), self._timeout)
                    self._servers[index] = server
                template = Session(server=server, **self._options)
                if not isinstance(self._setup, str):
                    self._setup(template)
                elif self._setup and (error := template.eval(self._setup, timeout_ms=0).error):
                    raise server._failure or StartFailedError(f"`setup` failed:\n{error.traceback or error.message}")
                ready.set_result(template)
            except BaseException as error:
                ready.set_exception(error)

        threading.Thread(target=prepare, name="evalcell-pool", daemon=True).start()
        return ready

    def _least_used(self, lost: Session | None) -> Session:
        """Makes again each template that has gone with its node, and the one that was found `lost`."""
        deadline = time.monotonic() + self._timeout
        while True:
            with self._lock:
                if self._is_closed:
                    raise ServerError("the pool has been closed")
                for index, each in enumerate(self._templates):
                    template = each.result() if each.done() and not each.exception() else None
                    fault = template._inner._server._failure if template else each.done() and each.exception()
                    if isinstance(fault, (NodeLostError, ActorUnavailableError)) or (template and template is lost):
                        self._templates[index] = self._prepare(index)
                # Equals take turns.
                self._turn = (self._turn + 1) % len(self._templates)
                templates = self._templates[self._turn :] + self._templates[: self._turn]
            pending = [each for each in templates if not each.done()]
            if ready := [each.result() for each in templates if each not in pending and not each.exception()]:
                return min(ready, key=lambda template: len(template._inner._server._toolboxes))
            if not pending:
                raise StartFailedError(f"no actor is left: {templates[0].exception()}")
            if not wait(pending, deadline - time.monotonic(), FIRST_COMPLETED).done:
                raise StartFailedError(f"no actor was ready in {self._timeout} s; check the cluster's resources")

    def session(self, *, private: bool | None = None, cwd: str | os.PathLike[str] | None = None) -> Session:
        """A fork of the template on the actor that has the fewest. Close it when its work is done.

        The arguments are those of `Session.fork`. `private` defaults to the pool's, and `cwd` is on the node.
        """
        private = self._private if private is None else private
        template = None
        for _ in range(len(self._actors) + 1):
            template = self._least_used(template)
            # No cell has run yet, so it is safe to try again.
            with suppress(StateLostError):
                return template.fork(private=private, cwd=cwd)
        return self._least_used(template).fork(private=private, cwd=cwd)

    async def async_session(
        self, *, private: bool | None = None, cwd: str | os.PathLike[str] | None = None
    ) -> AsyncSession:
        """As `session`, for asyncio."""
        return (await asyncio.to_thread(self.session, private=private, cwd=cwd))._into_async()

    def close(self) -> None:
        """Ends the actors, and every session on them."""
        with self._lock:
            self._is_closed = True
        for server in list(self._servers.values()):
            server.close()
        for actor in self._actors:
            with suppress(RayError):
                ray.kill(actor)

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
