"""evalcell's Python kernel: reads the driver's source from stdin and runs it."""


def boot() -> None:
    import sys

    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit("evalcell needs Python 3.9 or later, and this is " + sys.version.split()[0])
    import builtins
    import os

    # The user's files must not stand in for standard modules while the driver loads.
    user_path = [entry for entry in sys.path if entry]
    sys.path[:] = [entry for entry in user_path if entry.startswith(os.path.dirname(os.__file__))] + user_path
    from _json import make_scanner

    hooks = dict(strict=True, object_hook=None, object_pairs_hook=None, parse_float=float, parse_int=int)
    scan = make_scanner(type("Decoder", (), dict(hooks, parse_constant=None)))  # type: ignore[arg-type]
    config = scan(sys.stdin.buffer.readline().decode(), 0)[0]
    sources, private = config.pop("modules"), dict(vars(builtins))
    package = sys.modules["_evalcell"] = type(sys)("_evalcell")

    # A module is compiled at its first use, and sees the built-ins as they are now.
    def load(name: str) -> object:
        if name not in sources:
            raise AttributeError(name)
        module = type(sys)("_evalcell." + name)
        vars(module).update(__builtins__=private, __package__="_evalcell")
        run(build(sources[name], "<evalcell " + name + ">", "exec"), vars(module))
        vars(package)[name] = module
        return module

    run, build = exec, compile
    vars(package).update(__getattr__=load, __path__=[])
    main = package.main
    sys.path[:] = ["", *user_path]
    main.serve(config, scan)


boot()
