"""Passes descriptors over a Unix socket, and leaves no module imported that a new interpreter would lack."""

from __future__ import annotations

import sys

known = set(sys.modules)
import _socket  # noqa: E402
from array import array  # noqa: E402

for name in set(sys.modules) - known:
    del sys.modules[name]

__all__ = ["array", "receive_descriptors", "send_descriptor"]


def receive_descriptors(number: int, most: int) -> list[int]:
    """Those that come with the next byte. There are none if the other end has closed."""
    socket = _socket.socket(fileno=number)
    descriptors = array("i")
    try:
        for _, _, data in socket.recvmsg(1, _socket.CMSG_SPACE(most * descriptors.itemsize))[1]:
            descriptors.frombytes(data)
    finally:
        socket.detach()
    return list(descriptors)


def send_descriptor(number: int, message: bytes, descriptor: int) -> None:
    socket = _socket.socket(fileno=number)
    try:
        socket.sendmsg([message], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array("i", [descriptor]))])
    finally:
        socket.detach()
