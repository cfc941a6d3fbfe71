"""Importing this stops a test file unless it has no network: `unshare --map-root-user --net pytest FILE`.

Agent frameworks can report usage.
"""

import os
import socket

import pytest

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    pytest.fail("run this file in a network namespace of its own", pytrace=False)
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", LITELLM_LOCAL_MODEL_COST_MAP="True")
os.environ.update(LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1", DO_NOT_TRACK="1")
