"""Loads a snapshot's pickles. One that fails costs only the variables that lead to what failed."""

from __future__ import annotations

from .. import imports, rebuild
from ..cells import cells, errors
from ..hint_types import Any, Callable
from . import reimport, search_path, surroundings

with imports.Standard():
    import pickle


# How many items each opcode takes from the stack, with None for all since the mark.
MAKERS = {
    "REDUCE": 2,
    "NEWOBJ": 2,
    "NEWOBJ_EX": 3,
    "STACK_GLOBAL": 2,
    "TUPLE1": 1,
    "TUPLE2": 2,
    "TUPLE3": 3,
    "TUPLE": None,
    "FROZENSET": None,
}
# These change the item beneath those.
CHANGERS = {"BUILD": 1, "APPEND": 1, "SETITEM": 2, "APPENDS": None, "SETITEMS": None, "ADDITEMS": None}


def load(names: list[str], path: str, context: dict[str, Any] | None) -> list[dict[str, str]]:
    """With the `context` of a whole session, restores that too. Returns what was skipped."""
    before = cells.namespace.copy()
    # First, since an import may depend on the folder or the environment.
    skipped = surroundings.enter(context) if context else []
    labels: list[str] = context["records"] if context else []

    def read(unpickler: Any) -> list[Any]:
        loaded = []
        for name in names:
            # At once, since a later object's `__hash__` or `__setstate__` may need it.
            cells.namespace[name] = value = unpickler.load()
            loaded.append(value)
        return loaded + [unpickler.load() for _ in labels]

    def undo(some: list[str]) -> None:
        for name in some:
            cells.namespace.pop(name, None)
        cells.namespace.update({name: before[name] for name in some if name in before})

    try:
        with open(path, "rb") as file:
            broken: dict[int, str] | None = {}
            try:
                loaded = read(Quick(file))
            except Exception:
                broken = None
            if broken is None:
                # Its memo is now out of step, so start again with the slow one.
                undo(names)
                file.seek(0)
                careful = Careful(file)
                loaded = read(careful)
                broken = careful.spread()
        failures = [(name, broken[id(value)]) for name, value in zip(names, loaded) if id(value) in broken]
        undo([name for name, _ in failures])
        for label, record in zip(labels, loaded[len(names) :]):
            if reason := broken.get(id(record)) or apply(label, record):
                failures.append((label, reason))
    except BaseException:
        undo(names)
        raise
    finally:
        search_path.forget_homes()
    return skipped + [{"name": name, "reason": reason} for name, reason in failures]


def apply(label: str, record: tuple[Any, ...]) -> str | None:
    """Applies a record that is no variable. Returns the reason if it can't."""
    from . import assignments, settings

    try:
        if record[0] == "setting":
            settings.apply(label, record[1])
        else:
            getattr(assignments, record[0])(*record[1:])
    except Exception as error:
        return errors.message(error)[:300] or type(error).__name__
    return None


class NotFromMain:
    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__":
            raise ValueError(f"it refers to `{name}` by name, which may be something else now")
        reimport.load(module)
        return super().find_class(module, name)  # type: ignore[misc]


class Quick(NotFromMain, pickle.Unpickler):
    pass


class Careful(NotFromMain, pickle._Unpickler):
    """Goes on past a failure, and keeps track of which objects hold which."""

    dispatch = dict(pickle._Unpickler.dispatch)

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.broken: dict[int, str] = {}
        self.holders: dict[int, list[int]] = {}
        # Ids mean something only while their objects live.
        self.alive: list[object] = []

    def step(self: Any, act: Callable[[Any], None], count: int | None, makes: bool) -> None:
        stack = self.metastack[-1] if count is None else self.stack
        size = len(stack) - (count or 0)
        parts = list(self.stack if count is None else stack[size:])
        # A filler changes its first argument, and gives nothing.
        filled = parts[1][0] if makes and count == 2 and any(parts[0] is each for each in rebuild.FILLERS) else None
        try:
            act(self)
        except Exception as error:
            if self.stack is not stack:
                self.pop_mark()
            stack[size:] = [object()] if makes else []
            cause = next((self.broken[id(part)] for part in flat(parts) if id(part) in self.broken), None)
            reason = cause or f"{type(error).__name__}: {errors.message(error)[:300]}"
            # An object that could not be made can't be filled either, and the first is the cause.
            self.broken.setdefault(id(stack[-1] if filled is None else filled), reason)
        whole = stack[-1] if filled is None else filled
        self.alive += (whole, parts)
        for part in parts:
            self.holders.setdefault(id(part), []).append(id(whole))

    def spread(self) -> dict[int, str]:
        """Why each object that is broken, or holds one that is, can't be used."""
        pending = list(self.broken)
        while pending:
            part = pending.pop()
            for holder in self.holders.get(part, ()):
                if holder not in self.broken and holder != id(None):
                    self.broken[holder] = self.broken[part]
                    pending.append(holder)
        return self.broken


def flat(parts: list[Any]) -> list[Any]:
    return [each for part in parts for each in (part if type(part) is tuple else [part])]


def watch(opcode: str, count: int | None) -> None:
    act = Careful.dispatch[getattr(pickle, opcode)[0]]
    Careful.dispatch[getattr(pickle, opcode)[0]] = lambda self: Careful.step(self, act, count, opcode in MAKERS)


for opcode, count in {**MAKERS, **CHANGERS}.items():
    watch(opcode, count)
