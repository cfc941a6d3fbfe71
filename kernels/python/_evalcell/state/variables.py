"""Requests about the user's variables. Each gives the JSON of its reply."""

from __future__ import annotations

import builtins
from time import monotonic

from ..cells import cells
from ..hint_types import Any
from ..standard import signal
from ..wire import plain, rich_link, wire

PREVIEW_CHARACTERS = 1024
# For one `repr`, and for all of them.
PREVIEW_SECONDS = 0.5
INSPECT_SECONDS = 5
NOT_THE_USERS = {"name", "doc", "package", "loader", "spec", "builtins", "annotations", "warningregistry"}
NOT_THE_USERS = {f"__{name}__" for name in (*NOT_THE_USERS, "annotate", "conditional_annotations")}

marked: dict[str, object] = {}


class SlowError(BaseException):
    pass


def users() -> dict[str, Any]:
    return {
        name: value
        for name, value in list(cells.namespace.items())
        if isinstance(name, str) and name not in NOT_THE_USERS
    }


def refusal(kind: str, message: str) -> str:
    return f'{{"error":{{"name":"{kind}","message":{wire.quote(message)}}}}}'


def perform(task: dict[str, Any]) -> str:
    verb = task["verb"]
    before = marked.copy()
    marked.clear()
    data: object = None
    if verb == "get":
        return get(task)
    if verb == "set":
        try:
            cells.namespace.update({name: rich_link.load(data["value"]) for name, data in task["values"]})
        except ValueError as fault:
            return refusal("not_transferable", str(fault))
    elif verb == "inspect":
        data = inspect()
    elif verb == "complete":
        data = complete(task["path"])
    elif verb == "mark":
        marked.update(users())
        data = list(marked)
    elif verb == "changes":
        now = users()
        rebound = [name for name in now.keys() & before.keys() if now[name] is not before[name]]
        data = {
            "added": list(now.keys() - before.keys()),
            "rebound": rebound,
            "removed": list(before.keys() - now.keys()),
        }
    elif verb == "snapshot":
        from . import snapshot

        data = snapshot.save(users(), task["file"], task["max_bytes"], task["is_whole"])
    else:
        from . import restore

        data = restore.load(task["names"], task["file"], task["context"])
    return f'{{"data":{plain.dumps(data, 1 << 62)}}}'


def complete(path: list[str]) -> list[str]:
    names = {**vars(builtins), **cells.namespace}
    if not path:
        return [name for name in names if isinstance(name, str)]
    value = names[path[0]]
    for name in path[1:]:
        value = getattr(value, name)
    return dir(value)


def get(task: dict[str, Any]) -> str:
    name, max_bytes = task["name"], task["max_bytes"]
    if name not in users():
        return refusal("unknown_variable", f"there is no variable `{name}`; `inspect` lists them")
    try:
        if task["is_rich"] and rich_link.mark:
            json = rich_link.dumps(cells.namespace[name], max_bytes, task["bulk"], False)
        else:
            json = plain.dumps(cells.namespace[name], max_bytes)
    except plain.NotPlainError as fault:
        from ..wire import arguments

        said = f"{arguments.place([name, *fault.path], False)} is {fault.what}, which can't cross"
        said = said if task["is_rich"] and fault.what else f"`{name}` is not all plain data"
        return refusal("not_transferable", f"{said}; convert it in a cell first")
    except plain.TooLargeError:
        return refusal("not_transferable", f"`{name}` has more than {max_bytes} bytes; pass it through a file")
    with open(task["file"], "w", encoding="utf-8", errors="evalcell") as out:
        out.write(json)
    return '{"data":true}'


def inspect() -> list[dict[str, str | None]]:
    from ..display import summary

    def ring(*_: object) -> None:
        if showing:
            raise SlowError

    found = []
    showing = False
    deadline = monotonic() + INSPECT_SECONDS
    timer = signal.setitimer(signal.ITIMER_REAL, 0)
    handler = signal.signal(signal.SIGALRM, ring)
    try:
        for name, value in users().items():
            size = None
            try:
                showing = True
                # It rings again, for a `repr` that swallows it.
                signal.setitimer(signal.ITIMER_REAL, PREVIEW_SECONDS if monotonic() < deadline else 0.005, 0.05)
                size = summary.size_of(value)
                text = summary.preview_of(value, PREVIEW_CHARACTERS)
                showing = False
            except BaseException as error:
                showing = False
                if isinstance(error, KeyboardInterrupt):
                    raise
                text = (
                    "<its repr took too long>"
                    if isinstance(error, SlowError)
                    else f"<its repr raised {type(error).__name__}>"
                )
            found.append({"name": name, "type": type(value).__name__, "preview": text, "size": size})
    finally:
        showing = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        if handler is not None:
            signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *timer)
    return found
