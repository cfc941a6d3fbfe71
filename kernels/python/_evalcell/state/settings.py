"""The usual settings of the interpreter and of common libraries, for a snapshot of the whole session."""

from __future__ import annotations

import os
import sys

from .. import imports
from ..cells import cells
from ..hint_types import Any, Callable, Iterator

with imports.Standard():
    from importlib import import_module


def read_umask(_: object) -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def read_pandas(pandas: Any) -> dict[str, object]:
    config = sys.modules["pandas._config.config"]
    options = config._registered_options
    values = {key: pandas.get_option(key) for key in options.keys() - config._deprecated_options.keys()}
    return {key: value for key, value in values.items() if value != options[key].defval}


def read_matplotlib(matplotlib: Any) -> dict[str, object]:
    # Its own way to read `backend` would choose one.
    changed = {key: value for key, value in dict.items(matplotlib.rcParams) if key != "backend"}
    return {key: value for key, value in changed.items() if value != matplotlib.rcParamsOrig.get(key)}


def write_warnings(warnings: Any, filters: list[object]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters


def read_logging(logging: Any) -> list[tuple[Any, ...]]:
    """The root logger and those in variables. A library sets up its own again."""
    loggers = [logging.root, *(each for each in cells.namespace.values() if isinstance(each, logging.Logger))]
    streams = {id(sys.stdout): "stdout", id(sys.stderr): "stderr"}

    def describe(handler: Any) -> tuple[Any, ...]:
        if type(handler) is logging.FileHandler:
            return handler.baseFilename, handler.encoding, handler.level, handler.formatter
        if type(handler) is logging.StreamHandler and id(handler.stream) in streams:
            return None, streams[id(handler.stream)], handler.level, handler.formatter
        raise ValueError(f"its {type(handler).__name__} can't be made again")

    used = [each for each in loggers if each.handlers or each.level != logging.WARNING or each is not logging.root]
    shown = {each: [one for one in each.handlers if type(one) is not logging.NullHandler] for each in used}
    return [(each, each.level, each.propagate, list(map(describe, shown[each]))) for each in shown]


def write_logging(logging: Any, loggers: list[tuple[Any, ...]]) -> None:
    for logger, level, propagates, handlers in loggers:
        logger.setLevel(level)
        logger.propagate = propagates
        # A prelude or an import may have added them already.
        for file, detail, handler_level, formatter in [] if logger.handlers else handlers:
            # It appends whatever its mode was, since the file has the earlier lines.
            handler = logging.FileHandler(file, "a", detail) if file else logging.StreamHandler(getattr(sys, detail))
            handler.setLevel(handler_level)
            handler.setFormatter(formatter)
            logger.addHandler(handler)


def read_levels(logging: Any) -> tuple[int, dict[str, int]]:
    named = list(logging.root.manager.loggerDict.items())
    return logging.root.manager.disable, {name: each.level for name, each in named if getattr(each, "level", 0)}


def write_levels(logging: Any, levels: tuple[int, dict[str, int]]) -> None:
    logging.disable(levels[0])
    for name, level in levels[1].items():
        logging.getLogger(name).setLevel(level)


def read_dialects(csv: Any) -> dict[str, dict[str, object]]:
    dialects = {name: csv.get_dialect(name) for name in csv.list_dialects()}
    return {name: {key: getattr(each, key) for key in dir(each) if key[0] != "_"} for name, each in dialects.items()}


# By the label that a snapshot has: the module, how to read the setting, and how to write it.
SETTINGS: dict[str, tuple[str, Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    "the umask": ("os", read_umask, lambda module, mask: module.umask(mask)),
    "the recursion limit": ("sys", lambda sys: sys.getrecursionlimit(), lambda sys, n: sys.setrecursionlimit(n)),
    "the random state": ("random", lambda module: module.getstate(), lambda module, state: module.setstate(state)),
    "the decimal context": ("decimal", lambda module: module.getcontext(), lambda module, c: module.setcontext(c)),
    "the locale": ("locale", lambda it: it.setlocale(it.LC_ALL), lambda it, name: it.setlocale(it.LC_ALL, name)),
    "the warning filters": ("warnings", lambda module: list(module.filters), write_warnings),
    "the logging setup": ("logging", read_logging, write_logging),
    "the loggers' levels": ("logging", read_levels, write_levels),
    "the limit on digits": (
        "sys",
        lambda sys: getattr(sys, "get_int_max_str_digits", lambda: None)(),
        lambda sys, digits: sys.set_int_max_str_digits(digits),
    ),
    "csv's dialects": (
        "csv",
        read_dialects,
        lambda csv, all: [csv.register_dialect(name, **all[name]) for name in all],
    ),
    "the socket timeout": ("socket", lambda it: it.getdefaulttimeout(), lambda it, s: it.setdefaulttimeout(s)),
    "csv's field limit": ("csv", lambda csv: csv.field_size_limit(), lambda csv, size: csv.field_size_limit(size)),
    "NumPy's random state": ("numpy.random", lambda it: it.get_state(False), lambda it, state: it.set_state(state)),
    "NumPy's print options": ("numpy", lambda np: np.get_printoptions(), lambda np, all: np.set_printoptions(**all)),
    "NumPy's error handling": ("numpy", lambda np: np.geterr(), lambda np, modes: np.seterr(**modes)),
    "pandas' options": ("pandas", read_pandas, lambda pd, all: [pd.set_option(*each) for each in all.items()]),
    "matplotlib's rcParams": ("matplotlib", read_matplotlib, lambda module, all: module.rcParams.update(all)),
    "polars' options": ("polars", lambda pl: pl.Config.save(), lambda pl, text: pl.Config.load(text)),
    "scikit-learn's options": ("sklearn", lambda it: it.get_config(), lambda it, all: it.set_config(**all)),
    "PyTorch's random state": ("torch", lambda torch: torch.get_rng_state(), lambda it, state: it.set_rng_state(state)),
}


def records(skipped: list[dict[str, str]]) -> Iterator[tuple[str, object]]:
    """Each label with its value. What can't be read is added to `skipped`."""
    for label, (name, read, _) in SETTINGS.items():
        module = sys.modules.get(name)
        # The user's own `random.py` has none of this.
        if module and not imports.is_users(getattr(module, "__file__", None) or "<built-in>"):
            try:
                value = read(module)
            except Exception as error:
                skipped.append({"name": label, "reason": str(error)[:300]})
            else:
                if value is not None and not (isinstance(value, (dict, list)) and not value):
                    yield label, value


def apply(label: str, value: object) -> None:
    name, _, write = SETTINGS[label]
    write(import_module(name), value)
