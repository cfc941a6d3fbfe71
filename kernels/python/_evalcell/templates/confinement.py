"""Puts a copy into its session's sandbox, by the steps that `src/sandbox/linux/confinement.rs` takes before an exec.

The host has built the mounts, the rules and the filters. Only a process can confine itself.
"""

from __future__ import annotations

import os

from .. import libc
from ..hint_types import Any
from .sockets import array, send_descriptor

PR_SET_NO_NEW_PRIVS = 38
CAPABILITIES_VERSION = 0x20080522
LANDLOCK_RESTRICT_SELF = 446
SECCOMP_SET_MODE_FILTER = 1
FILTER_STEP_BYTES = 8

functions = {name: libc.function(name) for name in ("setns", "prctl", "capset", "syscall")}


def call(name: str, *args: object) -> int:
    result = functions[name](*args)
    if result < 0:
        raise OSError(f"`{name}` failed")
    return result


def enter(sandbox: dict[str, Any], descriptors: list[int]) -> None:
    """`descriptors` are the Landlock rules, the socket to the host's listener, and the namespaces."""
    rules, to_host, *namespaces = descriptors
    # Each step binds only this thread, and a library's fork handler may have started another.
    if len(os.listdir("/proc/self/task")) != 1:
        raise OSError("the copy has several threads")
    for namespace in namespaces:
        call("setns", namespace, 0)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    kept = sandbox["capabilities"]
    call("capset", array("I", [CAPABILITIES_VERSION, 0]).tobytes(), array("I", [kept, kept, 0, 0, 0, 0]).tobytes())
    call("syscall", LANDLOCK_RESTRICT_SELF, rules, 0)
    listener = add_filter(sandbox["seccomp"], sandbox["listener_filter"], sandbox["listener_flags"])
    send_descriptor(to_host, array("i", [os.getpid()]).tobytes(), listener)
    os.close(listener)
    for program in sandbox["filters"]:
        add_filter(sandbox["seccomp"], program, 0)


def add_filter(seccomp: int, program: str, flags: int) -> int:
    steps = array("B", bytes.fromhex(program))
    # `struct sock_fprog`, on a little-endian processor.
    header = array("Q", [len(steps) // FILTER_STEP_BYTES, steps.buffer_info()[0]])
    return call("syscall", seccomp, SECCOMP_SET_MODE_FILTER, flags, header.tobytes())
