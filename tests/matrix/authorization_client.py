"""The client that the official MCP conformance suite runs: it calls each tool, and signs in when it is told to."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

BROWSER = [sys.executable, "-c", "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"]
CELL = "for (const {name} of await tools.list()) await tools.call(name, {})"
MAX_SIGN_INS = 3

context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
oauth = {key: context[key] for key in ("client_id", "client_secret") if key in context}
oauth["clientMetadataUrl"] = "https://conformance-test.local/client-metadata.json"

with tempfile.TemporaryDirectory() as home:
    file = Path(home, "servers.json")
    file.write_text(json.dumps({"mcpServers": {"s": {"url": sys.argv[-1], "oauth": oauth}}}))

    def run(*args):
        env = {**os.environ, "HOME": home, "BROWSER": shlex.join(BROWSER)}
        return subprocess.run([os.environ["EVALCELL_PROGRAM"], *args], env=env, capture_output=True, text=True)

    for _ in range(MAX_SIGN_INS):
        ran = run("eval", "--mcp-config", file, CELL)
        told = re.search(r"must run `evalcell (.*?)`", ran.stderr)
        if not told or (ran := run(*shlex.split(told[1]))).returncode:
            break
    print(ran.stdout, ran.stderr)
    sys.exit(ran.returncode)
