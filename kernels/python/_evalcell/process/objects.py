"""Finds objects through the garbage collector, and runs none of their code."""

from __future__ import annotations

import gc
import sys
from itertools import chain, filterfalse, starmap

from .. import hooks
from ..hint_types import Any, Iterable, Iterator

MAX_REACHED = 5000
# These lead to everything.
HUBS = (type, type(sys), type(lambda: None))

# In a fork: the inherited objects that have finalizers. They are frozen, so the collector does not list them.
inherited: list[Any] = []


def tracked(with_frozen: bool = False) -> list[Any]:
    hooks.run(hooks.before_listing_objects)
    if with_frozen:
        gc.unfreeze()
    # A tuple that another thread is building must get no second reference. No thread runs during this call.
    objects = list(filterfalse(tuple.__instancecheck__, chain.from_iterable(starmap(gc.get_objects, [()]))))
    if with_frozen:
        gc.freeze()
    return objects


def instances_of(kinds: Any, with_untracked: bool = False) -> list[Any]:
    objects = tracked()
    try:
        others = gc.get_referents(*objects) if with_untracked else []
        # A dict that holds only untracked objects is untracked itself.
        others += gc.get_referents(*(each for each in others if type(each) is dict and not gc.is_tracked(each)))
        return [each for each in chain(objects, inherited, others) if issubclass(type(each), kinds)]
    finally:
        # The list holds itself, and would keep every object alive until the collector ran.
        objects.clear()


def loaded_classes(names: Iterable[str]) -> tuple[type, ...]:
    """Those of these dotted names whose modules have been imported."""
    parts = (name.rpartition(".") for name in names)
    return tuple(kind for module, _, name in parts if (kind := getattr(sys.modules.get(module), name, None)))


def reachable(start: object) -> Iterator[object]:
    """The nearest objects that `start` leads to, itself first."""
    found = [start]
    seen = {id(start), id(vars(sys.modules["__main__"]))}
    for value in found:
        if not issubclass(type(value), HUBS):
            yield value
            more = [each for each in gc.get_referents(value)[: MAX_REACHED - len(found)] if id(each) not in seen]
            seen.update(map(id, more))
            found += more
