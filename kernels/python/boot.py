"""evalcell's Python kernel: reads the driver's source from stdin and runs it."""


def boot() -> None:
    import sys

    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit("evalcell needs Python 3.9 or later, and this is " + sys.version.split()[0])
    import os

    # The user's files must not stand in for standard modules while the driver loads.
    user_path = [entry for entry in sys.path if entry]
    sys.path[:] = [entry for entry in user_path if entry.startswith(os.path.dirname(os.__file__))] + user_path
    from marshal import loads

    try:
        # `json` is slow to import. Its scanner's hooks vary by version, and none is wanted.
        from _json import make_scanner

        settings = {"strict": True, "parse_float": float, "parse_int": int, "__getattr__": lambda *_: None}
        scan = make_scanner(type("Decoder", (), settings)())
        if scan('{"a":[1]}', 0) != ({"a": [1]}, 9):
            raise ValueError
    except Exception:
        from json import JSONDecoder

        scan = JSONDecoder().raw_decode  # type: ignore[assignment]
    chunks = [b""]
    while not chunks[-1].endswith(b"\n"):
        chunks.append(os.read(0, 1 << 20) or sys.exit())
    # The source is last in the line. It is large, and is parsed only if there is no cache.
    head, _, source = b"".join(chunks).partition(b',"modules":')
    config = scan(head.decode() + "}", 0)[0]
    cache = config["cache"] and f"{config['cache']}-{sys.implementation.name}-{sys.hexversion:x}-{sys.flags.optimize}"
    try:
        with open(cache or "", "rb") as file:
            # Another user's file could hold any code.
            compiled = loads(file.read()) if os.fstat(file.fileno()).st_uid == os.geteuid() else {}
    except (OSError, EOFError, ValueError, TypeError):
        compiled = {}
    # These globals will be the user's, so nothing that runs later may be defined here.
    embedded: dict = {"__name__": "_evalcell.embedded"}  # type: ignore[type-arg]
    sources = {} if compiled else scan(source.decode(), 0)[0]
    exec(
        loads(compiled["embedded"]) if compiled else compile(sources["embedded"], "<evalcell embedded>", "exec"),
        embedded,
    )
    embedded["Loader"](compiled or embedded["compile_all"](sources, cache))
    del chunks, source
    if "template" in config:
        from _evalcell.templates import template

        serve = template.serve
    else:
        from _evalcell import main

        serve = main.serve
    sys.path[:] = ["", *user_path]
    serve(config, scan)


boot()
