"""Prints one page of the reference from what the code says of itself. `scripts/generate` writes them all."""

from __future__ import annotations

import ast
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
SCHEMA = json.loads((ROOT / "docs/protocol.schema.json").read_text())
TYPES = SCHEMA["$defs"]
# The folders whose files' opening comments may have a section for users, in the order of the page.
DETAILS = {
    "Cells": ["src/lang", "src/calls/gate.rs", "src/kernel/driver", "src/session/guard.rs"],
    "Rollbacks and forks": ["kernels/python/_evalcell/process"],
    "Saved state": ["kernels/python/_evalcell/state", "src/session", "src/snapshot", "src/store", "src/history"],
    "The sandbox": ["src/sandbox"],
    "MCP": ["src/cli/commands/mcp", "src/cli/mcp_file", "src/calls"],
    "Programs that use evalcell": ["src", "kernels/python"],
}


def prose(schema: Any) -> str:
    """Its description, without examples and with Rust's links as plain code."""
    text = "" if schema is True else schema.get("description", "").partition("\n\n")[0]
    if text.startswith("One JSON value"):
        return ""  # It describes the Rust type that holds any JSON.
    return " ".join(re.sub(r"\[(`.*?`)\](\(.*?\))?", r"\1", text).split()).replace("|", "\\|")


def type_of(schema: Any) -> str:
    if schema is True or not schema.keys() & {"$ref", "anyOf", "oneOf", "type"}:
        return "any"
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return f"[{name}](options.md)" if name == "Options" else f"[{name}](protocol.md#{name.lower()})"
    kinds = schema.get("type")
    choices = [{**schema, "type": kind} for kind in kinds] if isinstance(kinds, list) else None
    if choices := choices or schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(text for text in map(type_of, choices) if text != "null"))
    if kinds == "array":
        return f"list of {type_of(schema['items'])}"
    values = schema.get("additionalProperties", True)
    return f"map to {type_of(values)}" if kinds == "object" and isinstance(values, dict) else str(kinds)


def table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def default_of(name: str, schema: Any) -> str:
    value = schema.get("default")
    if type(value) is not int:
        return json.dumps(value) if value is False or value else "none"
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if name.endswith("_bytes") and value and value % (1 << shift) == 0:
            return f"{value >> shift} {unit}"
    return f"{value:,}"


def options() -> Iterator[str]:
    yield "# Options"
    yield (
        "Options belong to a session, and have one name everywhere: `max_stdout_bytes` in Python, TypeScript, `open`\n"
        "and a `--config` file, `Options::max_stdout_bytes` in Rust, and `--max-stdout-bytes` as a flag. An unknown\n"
        "name or a bad value is `invalid_params`. For a time, and for memory, 0 means no limit."
    )
    every = TYPES["Options"]["properties"].items()
    rows = [[f"`{name}`", default_of(name, each), type_of(each), prose(each)] for name, each in every]
    yield table(["Option", "Default", "Type", "Meaning"], rows)
    yield (
        "`max_kernels` (1,024) is the registry's: how many kernels may run at once, in all sessions. Set it with\n"
        "`Registry::max_kernels`, the flag or the file. [`mcp` has other defaults](../guides/agent.md#defaults)."
    )


def protocol() -> Iterator[str]:
    yield "# Methods and types"
    yield (
        "These are the methods of [`evalcell serve`](../guides/serve.md), and the types that every client returns.\n"
        "[A JSON Schema](../protocol.schema.json) has the same. Ignore fields and values that you don't know."
    )
    methods = SCHEMA["x-methods"].items()
    rows = [[f"`{name}`", type_of(it["params"]), type_of(it["result"]), prose(it)] for name, it in methods]
    yield table(["Method", "Parameters", "Result", "What it does"], rows)
    for name, schema in sorted(TYPES.items()):
        if name == "Options":
            continue
        yield f"## {name}"
        yield prose(schema)
        own = {key: each for key, each in schema.get("properties", {}).items() if name != "Open" or is_own(key)}
        if own:
            marks = {key: "" if key in schema.get("required", ()) else "?" for key in own}
            rows = [[f"`{key}`{marks[key]}", type_of(each), prose(each)] for key, each in own.items()]
            yield table(["Field (? if optional)", "Type", "Meaning"], rows)
        elif all("const" in each for each in schema.get("oneOf", [{}])):
            yield table(["Value", "Meaning"], [[f"`{each['const']}`", prose(each)] for each in schema["oneOf"]])
        else:
            yield "It has no fields." if schema.get("type") == "object" else f"Its type is {type_of(schema)}."


def is_own(parameter: str) -> bool:
    return parameter not in TYPES["Options"]["properties"]


def help_of(*words: str) -> str:
    return subprocess.check_output([ROOT / "target/debug/evalcell", *words, "--help"], text=True, env={}).strip()


def commands_in(text: str) -> list[str]:
    listing = text.partition("Commands:\n")[2].partition("\n\n")[0]
    return [name for name in re.findall(r"^  ([a-z-]+)", listing, re.M) if name != "help"]


def flags() -> Iterator[str]:
    yield "# Commands and flags"
    yield "This is each command's `--help`. The session's options are listed once, at the end."
    session_options = re.compile(r"^Session options.*?(?=^Examples:|\Z)", re.M | re.S)
    pending: list[tuple[str, ...]] = [()]
    while pending:
        words = pending.pop(0)
        text = help_of(*words)
        pending[:0] = [(*words, name) for name in commands_in(text)]
        yield f"## {' '.join(['evalcell', *words])}"
        shown = session_options.sub("Session options: see below.\n\n", text).strip()
        yield f"```text\n{shown}\n```"
    yield "## Session options"
    yield f"```text\n{session_options.findall(help_of('eval'))[0].strip()}\n```"


def python_api(node: ast.stmt, indent: str = "") -> Iterator[str]:
    """A public definition as a stub."""
    if isinstance(node, ast.AnnAssign) and not ast.unparse(node.target).startswith("_"):
        yield f"{indent}{ast.unparse(node.target)}: {ast.unparse(node.annotation)}"
    if not isinstance(node, (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)):
        return
    if node.name.startswith("_") and node.name != "__init__":
        return
    if isinstance(node, ast.ClassDef):
        bases = ", ".join(map(ast.unparse, node.bases))
        yield f"{indent}class {node.name}{f'({bases})' if bases else ''}:"
    else:
        yield from (f"{indent}@{ast.unparse(each)}" for each in node.decorator_list)
        keyword = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
        yield f"{indent}{keyword} {node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns or node)}:"
    if text := ast.get_docstring(node):
        yield "\n".join(f"{indent}    {line}".rstrip() for line in f'"""{text}"""'.split("\n"))
    members = node.body if isinstance(node, ast.ClassDef) else []
    lines = [line for member in members for line in python_api(member, indent + "    ")]
    yield from lines or ([] if text else [f"{indent}    ..."])


def python() -> Iterator[str]:
    yield "# Python API"
    yield (
        "[The guide](../guides/python.md) shows these in use. `Session` is `AsyncSession`, but blocks.\n"
        "The fields of results are explained in [Methods and types](protocol.md), where `Outcome` is `EvalResult`."
    )
    package = ROOT / "python/evalcell"
    exports = [
        node for node in ast.parse((package / "__init__.py").read_text()).body if isinstance(node, ast.ImportFrom)
    ]
    exports.sort(key=lambda node: node.module in ("_errors", "_protocol"))
    modules = [("evalcell", f"{node.module}.py", {each.name for each in node.names}) for node in exports]
    modules += [(f"evalcell.{file.stem}", file.name, set()) for file in sorted(package.glob("[a-z]*.py"))]
    stubs: dict[str, list[str]] = {}
    for title, file, names in modules:
        for node in ast.parse((package / file).read_text()).body:
            is_definition = isinstance(node, (ast.ClassDef, ast.FunctionDef))
            if is_definition and (node.name in names if names else ast.get_docstring(node)):  # type: ignore[attr-defined,arg-type]
                stubs.setdefault(title, []).append("\n".join(python_api(node)))
    for title, parts in stubs.items():
        stub = subprocess.check_output(
            ["ruff", "format", "--stdin-filename", ROOT / "a.pyi"], input="\n\n".join(parts), text=True
        )
        yield f"## {title}\n\n```python\n{stub}```"


def typescript() -> Iterator[str]:
    yield "# TypeScript API"
    yield (
        "[The guide](../guides/typescript.md) shows these in use. The types of `protocol` are those of\n"
        "[Methods and types](protocol.md), where `Outcome` is `EvalResult`."
    )
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--emitDeclarationOnly", "--stripInternal", "--outDir", folder]
        subprocess.run(["tsc", "--project", ROOT / "typescript", *flags], check=True)
        texts = {file.name.partition(".")[0]: file.read_text() for file in Path(folder).glob("*.d.ts")}
    public = set(re.findall(r"\w+", texts["index"]))
    declaration = re.compile(
        r"(?:^/\*\*(?:(?!\*/).)*\*/\n)?^export (?:declare )?\w+ (\w+)(?:[^\n]*[;}]$|.*?^}[^\n]*)", re.M | re.S
    )
    for title, files in {
        "evalcell": ["session", "request", "tools", "server", "errors"],
        "evalcell/ai": ["ai"],
    }.items():
        found = [match for file in files for match in declaration.finditer(texts[file])]
        code = "\n\n".join(match[0] for match in found if match[1] in public or files == ["ai"])
        code = re.sub(r"^ +(#private|private ).*\n", "", code.replace("export declare", "export"), flags=re.M)
        yield f"## {title}\n\n```ts\n{code}\n```"


def opening_comment(file: Path) -> str:
    text = file.read_text()
    if file.suffix == ".py":
        return ast.get_docstring(ast.parse(text)) or ""
    return "\n".join(line[4:] for line in text.partition("\n\n")[0].split("\n") if line.startswith("//!"))


def details() -> Iterator[str]:
    yield "# Details and formats"
    yield "These are the rare cases and the stored formats. Each is described beside its code."
    seen = set()
    for title, places in DETAILS.items():
        yield f"## {title}"
        for place in map(ROOT.joinpath, places):
            for file in sorted(place.rglob("*.[rp][sy]")) if place.is_dir() else [place]:
                heading, _, body = opening_comment(file).partition("\n# ")[2].partition("\n")
                if heading and file not in seen:
                    seen.add(file)
                    path = file.relative_to(ROOT)
                    yield f"### {heading}\n{body}\n\nSource: [{path}](../../{path})."


PAGES = {page.__name__: page for page in (options, protocol, flags, python, typescript, details)}
print("<!-- generated by scripts/generate. Edit the code's comments, and not this page. -->")
print(*filter(None, PAGES[sys.argv[1]]()), sep="\n\n")
