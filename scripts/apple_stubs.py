"""Writes stand-ins for the two frameworks of macOS that TLS needs, so that Linux can link for it without Apple's SDK.

A stand-in only tells the linker which library has a symbol. The names come from the crates that declare them.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from pathlib import Path

FRAMEWORKS = {"core-foundation-sys": "CoreFoundation", "security-framework-sys": "Security"}
STUB = """--- !tapi-tbd
tbd-version: 4
targets: [arm64-macos]
install-name: /System/Library/Frameworks/{name}.framework/Versions/A/{name}
exports:
  - targets: [arm64-macos]
    symbols: [{symbols}]
...
"""

asking = ["cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=aarch64-apple-darwin"]
for package in json.loads(subprocess.check_output(asking))["packages"]:
    if name := FRAMEWORKS.get(package["name"]):
        source = "".join(path.read_text() for path in Path(package["manifest_path"]).with_name("src").rglob("*.rs"))
        symbols = sorted(set(re.findall(r"pub (?:fn|static(?: mut)?) (\w+)", source)))
        folder = Path(sys.argv[1], f"{name}.framework")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.tbd").write_text(STUB.format(name=name, symbols=", ".join(f"_{each}" for each in symbols)))
