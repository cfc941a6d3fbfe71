"""Lists the crate's public names, from the pages of `cargo doc --no-deps`."""

import re
from pathlib import Path

PAGES = Path(__file__).parent.parent / "target/doc/evalcell"
MEMBER = re.compile(r'<(?:section|span) id="((?:method|tymethod|structfield|variant)\.[\w.]+)[-\d]*" class="([^"]*)"')
TRAIT = re.compile(r'<section id="impl-(\w+)[^"]*-for-')

for name in sorted(re.findall(r'href="(\w+\.\w+\.html)"', (PAGES / "all.html").read_text())):
    item = name.split(".")[1]
    # Those that come by themselves vary with the compiler.
    page = re.split('<h2 id="(?:synthetic-impl|blanket-impl|foreign-impls|implementors)', (PAGES / name).read_text())[0]
    print(name.removesuffix(".html").replace(".", " "))
    for member in sorted({member for member, classes in MEMBER.findall(page) if "trait-impl" not in classes}):
        kind, _, own = member.partition(".")
        print(f"  {item}::{own}" + " (required)" * (kind == "tymethod") + " (field)" * (kind == "structfield"))
    if traits := sorted(set(TRAIT.findall(page)) - {"StructuralPartialEq"}):
        print(f"  {item}: {' + '.join(traits)}")
