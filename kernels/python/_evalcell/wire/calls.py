"""Carries tool calls over the wire, from any thread and from asyncio."""

from __future__ import annotations

import sys
from _thread import allocate_lock, start_new_thread
from itertools import count
from os import getpid

from .. import hooks, owners
from ..hint_types import Any, Callable
from . import arguments, interrupt, rich_link, tool_error, wire

pipes = wire.current
ids = count(1)
# The calls that a coroutine awaits. While there are any, one thread reads the wire for them.
awaited: set[int] = set()
awaiting = allocate_lock()
reader_is_running = False


def send(via: str, name: str, fields: str, take: Callable[[Any], None]) -> int:
    """`take` gets the answer, or None if the cell is stopped first."""
    if owners.is_stopped():
        raise tool_error.ToolError(owners.REFUSAL, "denied")
    if not pipes.is_in_cell or pipes.stopped:
        raise tool_error.ToolError("tools can only be called while a cell runs, and the cell has ended", "denied")
    # Last, since a thread that a rollback brought back runs before the driver has noted its new process.
    if getpid() != pipes.owner[0]:
        raise tool_error.ToolError("a forked process can't call tools; use threads", "denied")
    number = next(ids)
    pipes.takers[number] = take
    pipes.send(f'{{"call":{{"id":{number},"via":"{via}","name":{wire.quote(name[:300])},{fields}}}}}')
    return number


def result(answer: dict[str, Any] | None) -> Any:
    if answer is None:
        raise tool_error.ToolError("the cell was stopped during the call")
    if "error" in answer:
        said = answer["error"]
        error = tool_error.ToolError(said["message"], said["kind"], said["code"])
        error.limit = said.get("limit")
        raise error
    try:
        return rich_link.load(answer["data"]["value"])
    except ValueError as fault:
        raise tool_error.ToolError(f"the tool ran, but {fault}") from None


def call(via: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    answers: list[Any] = []
    fields = arguments.write(via, name, args, kwargs)
    with interrupt.Deferred(pipes):
        send(via, name, fields, answers.append)
        pipes.wait(lambda: answers or pipes.stopped)
    return result(answers[0] if answers else None)


async def call_async(via: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    global reader_is_running
    loop = sys.modules["asyncio"].get_running_loop()
    # Between cells there is no ledger for it. Only the kernel's own loop can wait for one.
    while not pipes.is_in_cell and hasattr(loop, "next_cell") and pipes.is_owner() and not owners.is_stopped():
        await loop.next_cell()
    future = loop.create_future()

    def settle(answer: Any) -> None:
        # A stopped cell must not get an error that it could catch and go on from.
        if answer is None:
            future.cancel()
        elif not future.done():
            future.set_result(answer)

    def take(answer: Any) -> None:
        try:
            loop.call_soon_threadsafe(settle, answer)
        except RuntimeError:
            return  # The loop has closed.

    fields = arguments.write(via, name, args, kwargs)
    with interrupt.Deferred(pipes), awaiting:
        awaited.add(send(via, name, fields, take))
        if not reader_is_running:
            start_new_thread(read_for_coroutines, ())
            reader_is_running = True
    return result(await future)


def read_for_coroutines() -> None:
    global reader_is_running
    while True:
        with awaiting:
            if not awaited or pipes.closed:
                reader_is_running = False
                return
            number = awaited.pop()
        pipes.wait(lambda: number not in pipes.takers)  # noqa: B023


def after_fork() -> None:
    global awaiting, reader_is_running
    awaiting = allocate_lock()
    reader_is_running = False
    awaited.clear()


hooks.after_losing_threads.append(after_fork)
