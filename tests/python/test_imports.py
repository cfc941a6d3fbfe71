"""No source files import each other in a circle. A `pub use` is followed to the definition."""

import os
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def expand(tree):
    """The paths in one `use`, whose braces may nest."""
    while inner := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        paths = [inner[1] + name.strip() for name in inner[2].split(",") if name.strip()]
        tree = tree.replace(inner[0], ",".join(paths))
    return tree.split(",")


def rust_imports(root):
    texts = {}
    for file in root.rglob("*.rs"):
        parts = file.relative_to(root).with_suffix("").parts
        code = re.sub(r"//.*", "", file.read_text()).split("#[cfg(test)]\nmod")[0]
        texts[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = code
    use = r"(pub(?:\([^)]*\))? )?use ([^;]*);"
    uses = {
        m: [(pub, path) for pub, tree in re.findall(use, text) for path in expand(tree)] for m, text in texts.items()
    }

    def resolve(module, path):
        for place, name in enumerate(path.split(" as ")[0].split("::")):
            if name in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[name]
            elif (*module, name) in texts:
                module = (*module, name)
            elif place == 0:
                return None
            else:
                origins = [each for _, each in uses.get(module, ()) if re.split("::| as ", each)[-1] == name]
                return resolve(module, origins[0]) if origins else module
        return module

    graph = {}
    for module, text in texts.items():
        body = re.sub(r"pub\(in [^)]*\)", "", re.sub(use, "", text))
        used = [path for pub, path in uses[module] if not pub or re.search(rf"\b{path.split('::')[-1]}\b", body)]
        used += re.findall(r"\b\w+(?:::\w+)+", body)
        graph[module] = {resolve(module, path) for path in used} - {module, None}
    return graph


def python_imports(root):
    graph = {}
    for file in root.rglob("*.py"):
        graph[file] = set()
        for dots, module, names in re.findall(r"from (\.+)([\w.]*) import ([\w, ]*)", file.read_text()):
            base = file.parents[len(dots) - 1].joinpath(*module.split("."))
            graph[file] |= {Path(f"{base}.py"), *(base / f"{name.strip()}.py" for name in names.split(","))}
    return graph


def javascript_imports(root):
    pattern = r"require\('(\.[^']*)'\)"
    files = {file: re.findall(pattern, file.read_text()) for file in root.rglob("*.js")}
    return {file: {Path(os.path.normpath(file.parent / name)) for name in names} for file, names in files.items()}


@pytest.mark.parametrize(
    ("read", "folder"),
    [
        (rust_imports, "src"),
        (python_imports, "kernels/python"),
        (python_imports, "python"),
        (javascript_imports, "kernels/js"),
    ],
)
def test_there_is_no_circle(read, folder):
    graph = read(ROOT / folder)
    assert sum(len(imported & graph.keys()) for imported in graph.values()) > len(graph) / 2
    TopologicalSorter(graph).prepare()


def test_a_circle_through_a_re_export_is_found(tmp_path):
    (tmp_path / "lib.rs").write_text("mod a; mod b; pub use crate::b::B;")
    (tmp_path / "a.rs").write_text("use crate::{B}; pub struct A(B);")
    (tmp_path / "b.rs").write_text("pub struct B; fn make() -> super::a::A {}")
    with pytest.raises(CycleError):
        TopologicalSorter(rust_imports(tmp_path)).prepare()
