"""Three standard modules that every start needs. Their private twins have the same names, and load much sooner.

# Private APIs of the interpreters

The drivers use some, mostly because they load faster. None of them is needed for a kernel to start.

In Python:

- **`_json.make_scanner`, `_json.encode_basestring`:** For: The wire. Without it: `json`.
- **`_ast`, `_codecs`, `_signal`:** For: A quick start. Without it: `ast`, `codecs`, `signal`.
- **`_ctypes.call_function`, `dlopen`, `dlsym`:** For: Calls into the C library. Without it: `ctypes`.
- **`multiprocessing.context._default_context`:** For: `fork` as the default start method. Without it:
  `set_start_method`.
- **`threading._shutdown`:** For: No wait for threads at the exit. Without it: The host kills the kernel after a second.
- **`_multiprocessing.SemLock`, `heap.Arena._dir_candidates`:** For: Locks and shared values in a sandbox with no
  `/dev/shm`. Without it: They need `--allow-write /dev/shm`.
- **`atexit._clear`, `_run_exitfuncs`; `weakref.finalize._registry`:** For: A fork runs only its own handlers. Without
  it: It runs no exit handlers. A `finalize` runs if the fork drops its object.
- **Attributes of `threading`, `concurrent.futures`, `multiprocessing` and `logging`:** For: Repairing them in a standby
  or a fork. Without it: That library is left as it is.
- **`asyncio`'s `_ready` and `_set_running_loop`:** For: A thread's event loop in a copy, up to 3.11. Without it: Later
  versions need nothing.
- **Attributes of `enum`, `typing` and `abc`:** For: Their classes in snapshots. Without it: That variable is skipped,
  and named.

In Node:

- **`module._compile`:** For: `import` from the working folder. Without it: `vm`'s default loader, which warns that it
  is experimental.
- **`process._fatalException`:** For: Leaving async contexts at an interrupt, on Node 20. Without it: It is skipped.
"""

from . import imports

__all__ = ["ast", "codecs", "signal"]

TYPE_CHECKING = False
if not TYPE_CHECKING:
    try:
        import _ast as ast
        import _codecs as codecs
        import _signal as signal

        has_twins = bool(ast.PyCF_ONLY_AST and codecs.register_error and signal.pthread_sigmask)
    except (ImportError, AttributeError):
        has_twins = False
if TYPE_CHECKING or not has_twins:
    with imports.Standard():
        import ast
        import codecs
        import signal
