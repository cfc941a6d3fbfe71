"""Prints `typescript/src/protocol.ts`, the TypeScript client's types, from the protocol's JSON Schema."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

SCHEMA = json.loads((Path(__file__).parents[1] / "docs/protocol.schema.json").read_text())
RENAMED = {"EvalResult": "Outcome", "ToolRequest": "ToolCall", "Sandbox": "SandboxOptions"}
SCALARS = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}
# The client gives these the form that suits JavaScript.
LEFT_OUT = {"Open"}


def hint(schema: Any) -> str:
    if schema is True or not schema.keys() & {"$ref", "anyOf", "oneOf", "type", "const"}:
        return "any"
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return RENAMED.get(name, name)
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return " | ".join(map(json.dumps, values))
    kinds = schema.get("type")
    choices = [{**schema, "type": kind} for kind in kinds] if isinstance(kinds, list) else None
    if choices := choices or schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(map(hint, choices)))
    if kinds == "array":
        return f"Array<{hint(schema.get('items', True))}>"
    if kinds == "object":
        return f"Record<string, {hint(schema.get('additionalProperties', True))}>"
    return SCALARS[kinds]


def comment(schema: Any) -> str:
    text = "" if schema is True else schema.get("description", "").partition("\n\n")[0]
    text = " ".join(re.sub(r"\[(`.*?`)\](\(.*?\))?", r"\1", text).split())
    return f"/** {text} */\n" if text else ""


def define(name: str, schema: Any) -> str:
    if "properties" not in schema:
        return f"{comment(schema)}export type {RENAMED.get(name, name)} = {hint(schema)};\n"
    fields = (
        f"{comment(each)}{key}{'' if key in schema.get('required', ()) else '?'}: {hint(each)};\n"
        for key, each in schema["properties"].items()
    )
    return f"{comment(schema)}export interface {RENAMED.get(name, name)} {{\n{''.join(fields)}}}\n"


print("// The protocol's types. `scripts/generate_typescript.py` writes this file, so don't edit it.\n")
print(f"export const VERSION = {SCHEMA['x-protocol']};\n")
print("\n".join(define(name, schema) for name, schema in SCHEMA["$defs"].items() if name not in LEFT_OUT))
print("/** The result of each method. */\nexport interface Results {")
print("".join(f"{name}: {hint(method['result'])};\n" for name, method in SCHEMA["x-methods"].items()) + "}")
