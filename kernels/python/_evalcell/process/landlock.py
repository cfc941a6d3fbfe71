"""Narrows the sandbox of a private fork. The host gives the rules, but only a process can confine itself."""

from __future__ import annotations

import os
import sys
from stat import S_ISDIR

from .. import libc
from ..hint_types import Any

# These calls have the same numbers on every processor.
CREATE_RULESET = 444
ADD_RULE = 445
RESTRICT_SELF = 446
RULE_PATH_BENEATH = 1


def packed(number: int, size: int = 8) -> bytes:
    return number.to_bytes(size, sys.byteorder)


def make_rules(sandbox: dict[str, Any]) -> int:
    """Returns the descriptor of the rule set."""
    attributes = packed(sandbox["handled"]) + packed(0) + packed(sandbox["scoped"])
    rules = libc.descriptor("syscall", CREATE_RULESET, attributes, len(attributes), 0)
    for path, access in sandbox["grants"]:
        try:
            handle = os.open(path, os.O_PATH)
        except OSError:
            continue  # What can't be opened is not granted.
        allowed = access if S_ISDIR(os.fstat(handle).st_mode) else access & sandbox["file_access"]
        libc.function("syscall")(ADD_RULE, rules, RULE_PATH_BENEATH, packed(allowed) + packed(handle, 4), 0)
        os.close(handle)
    return rules


def enter(rules: int) -> None:
    """It binds this thread, and those that it starts."""
    if libc.function("syscall")(RESTRICT_SELF, rules, 0):
        raise OSError("its sandbox could not be narrowed; private forks nest at most 15 deep")
