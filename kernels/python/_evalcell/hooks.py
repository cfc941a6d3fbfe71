"""The moments at which the driver's optional parts act. Each part adds its functions when it is loaded."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Hooks = list[Callable[..., Any]]

# Between requests. Each returns once a request has arrived.
while_idle: Hooks = []
# With the request's `op`.
before_request: Hooks = []
before_cell: Hooks = []
after_cell: Hooks = []
# With the owner of the work that the stopped cell started.
after_stop: Hooks = []
# In a fork, before its first request.
after_fork: Hooks = []
# In a copy of the process that has only its main thread.
after_losing_threads: Hooks = []
# Before a look at all of the collector's objects.
before_listing_objects: Hooks = []
at_exit: Hooks = []
# Each returns an event loop that may run tasks between cells, or None.
busy_loops: Hooks = []


def run(hooks: Hooks, *args: object) -> None:
    for hook in hooks:
        hook(*args)
