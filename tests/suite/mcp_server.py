"""An MCP server on the official SDK. Its tool list comes in pages of two."""

import os
import sys

import anyio
import mcp.types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a", "b"]}
NAMES = ["add", "greet-me", "picture", "fail", "pid", "die", "hang", "cancelled"]
cancelled = None


def text(words, **more):
    return types.CallToolResult(content=[types.TextContent(type="text", text=words)], **more)


async def list_tools(_context, params):
    start = int(params.cursor) if params and params.cursor else 0
    tools = [
        types.Tool(
            name=name,
            input_schema=NUMBERS if name == "add" else {"type": "object"},
            annotations=types.ToolAnnotations(read_only_hint=name == "pid"),
        )
        for name in NAMES[start : start + 2]
    ]
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 2) if start + 2 < len(NAMES) else None)


async def call_tool(_context, params):
    args = params.arguments
    if params.name == "add":
        return text("see the data", structured_content={"sum": args["a"] + args["b"]})
    if params.name == "picture":
        return types.CallToolResult(
            content=[types.ImageContent(type="image", data="iVBORw0KGgo=", mime_type="image/png")]
        )
    if params.name == "fail":
        return text("no such row", is_error=True)
    if params.name == "die":
        print("dying on purpose", file=sys.stderr, flush=True)
        os._exit(9)
    if params.name == "hang":
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.set()
    if params.name == "cancelled":
        await cancelled.wait()
    return text(str(os.getpid()) if params.name == "pid" else f"hello {args.get('who')}")


async def main():
    global cancelled
    cancelled = anyio.Event()
    print("server is up", file=sys.stderr, flush=True)
    server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


anyio.run(main)
