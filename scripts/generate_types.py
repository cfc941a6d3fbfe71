"""Prints `python/evalcell/_protocol.py`, the client's types, from the protocol's JSON Schema."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

SCHEMA = json.loads((Path(__file__).parents[1] / "docs/protocol.schema.json").read_text())
# The results that the client returns, each after those that it contains.
RECORDS = [
    "Value",
    "CellError",
    "Restarted",
    "Omitted",
    "CallRecord",
    "Finish",
    "Changes",
    "Spill",
    "FileChanges",
    "ModelImage",
    "EvalResult",
    "CommandOutcome",
    "ToolRequest",
    "KernelInfo",
    "Variable",
    "Skipped",
    "Saved",
    "Restored",
    "HistoryCell",
    "Undone",
    "Merged",
]
# What users write.
INPUTS = ["Sandbox", "KernelOptions", "Options"]
RENAMED = {"EvalResult": "Outcome", "ToolRequest": "ToolCall", "Sandbox": "SandboxOptions"}
SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
HEAD = '''"""The protocol's types. `scripts/generate_types.py` writes this file, so don't edit it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, TypedDict
'''


def hint(schema: Any, is_input: bool) -> str:
    if schema is True or not schema.keys() & {"$ref", "anyOf", "oneOf", "type"}:
        return "Any"
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return RENAMED.get(name, name) if name in RECORDS + INPUTS else hint(SCHEMA["$defs"][name], is_input)
    kinds = schema.get("type")
    choices = [{**schema, "type": kind} for kind in kinds] if isinstance(kinds, list) else None
    if choices := choices or schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(hint(each, is_input) for each in choices))
    if kinds == "array":
        item = hint(schema["items"], is_input)
        # A `str` is a `Sequence` too, and must not pass for a list of names.
        return f"list[Any] | tuple[{item}, ...]" if is_input else f"list[{item}]"
    if kinds == "object":
        return f"{'Mapping' if is_input else 'dict'}[str, {hint(schema.get('additionalProperties', True), is_input)}]"
    # The client turns a path into text wherever it is.
    return "str | PathLike[str]" if is_input and kinds == "string" else SCALARS[kinds]


def is_optional(kind: str) -> bool:
    return kind.endswith("None")


def default(kind: str) -> str:
    if is_optional(kind) or kind == "Any":
        return "None"
    return {"str": '""', "int": "0", "float": "0.0", "bool": "False"}.get(kind) or (
        f"field(default_factory={kind.partition('[')[0]})"
    )


def define(name: str) -> str:
    schema = SCHEMA["$defs"][name]
    summary = re.sub(r"\[(`.*?`)\](\(.*?\))?", r"\1", schema["description"])
    summary = " ".join(summary.split()).split(". ")[0].rstrip(".")
    kinds = {key: hint(each, name in INPUTS) for key, each in schema["properties"].items()}
    if name in INPUTS:
        head = f"class {RENAMED.get(name, name)}(TypedDict, total=False):"
        fields = [f"{key}: {kind}" for key, kind in kinds.items()]
    else:
        head = f"@dataclass\nclass {RENAMED.get(name, name)}:"
        # Only the first few fields must be given, so that a program can build a record with little effort.
        needed = [key for key in schema.get("required", []) if name != "Omitted" and not is_optional(kinds[key])]
        needed = needed[:4] if name == "EvalResult" else needed
        fields = [f"{key}: {kinds[key]}" for key in needed]
        fields += [f"{key}: {kind} = {default(kind)}" for key, kind in kinds.items() if key not in needed]
        # Python can't tell a `json` that is null from one that is absent.
        fields += ["has_json: bool = False"] if name == "Value" else []
    return f'\n\n{head}\n    """{summary}."""\n\n' + "".join(f"    {line}\n" for line in fields)


print(f"{HEAD}\nVERSION = {SCHEMA['x-protocol']}\n" + "".join(map(define, RECORDS + INPUTS)), end="")
