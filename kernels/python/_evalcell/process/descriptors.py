"""Plans descriptors for a copy of the process that has no open file in common with the original.

Two processes that shared one would move each other's position, take each other's events and data, and
keep each other's ports and locks. The native helper follows the plan, or else `Plan.apply` does.
"""

from __future__ import annotations

import os
import sys
from stat import S_ISCHR, S_ISDIR, S_ISREG, S_ISSOCK

from .. import imports, libc
from ..hint_types import Callable
from ..wire import wire
from . import mappings

KEEP, REOPEN, REPLACE, CLOSE, STREAM = range(5)
OPEN_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC | os.O_DIRECT | os.O_PATH
EPOLL_CTL_ADD = 1
EFD_SEMAPHORE = 1
MAX_COPIED_BYTES = 64 << 20
MAX_FROZEN_BYTES = 1 << 30


class Descriptor:
    def __init__(self, number: int) -> None:
        self.number = number
        self.status = os.fstat(number)
        self.identity = (self.status.st_dev, self.status.st_ino)
        self.path = os.readlink(f"/proc/self/fd/{number}")
        with open(f"/proc/self/fdinfo/{number}", "rb") as file:
            self.info = file.read()
        self.rows = [line.split() for line in self.info.splitlines() if line]
        self.flags = int(self.field(b"flags:"), 8) & OPEN_FLAGS
        self.is_inheritable = os.get_inheritable(number)
        self.is_written = S_ISREG(self.status.st_mode) and self.flags & os.O_ACCMODE != os.O_RDONLY

    def field(self, name: bytes) -> bytes:
        return next((row[1] for row in self.rows if row[0] == name), b"0")

    def is_named_and_readable(self) -> bool:
        return self.status.st_nlink > 0 and self.flags & os.O_ACCMODE != os.O_WRONLY

    def is_write_locked(self) -> bool:
        return any(row[0] == b"lock:" and b"WRITE" in row for row in self.rows)


def open_descriptors() -> list[Descriptor]:
    found = []
    for name in os.listdir("/proc/self/fd"):
        try:
            found.append(Descriptor(int(name)))
        except OSError:
            continue  # It was the listing's own, or a thread has closed it.
    return found


class Plan:
    """Made in the original. It holds the copy's new objects until the `with` block ends.

    A fork gives `may_write`, which is asked of each file that is open for writing. A standby has no such limits.
    `own_file` gives the path of the fork's own copy of a file, if it has one. One that `runs_cells` may read any file.
    """

    def __init__(
        self,
        pipes: wire.Wire,
        may_write: Callable[[str], bool] | None = None,
        own_file: Callable[[str], str | None] = lambda _: None,
        runs_cells: bool = False,
    ) -> None:
        self.runs_cells = runs_cells
        self.own_file = own_file
        self.pipes = pipes
        self.may_write = may_write
        # An action and its value for each descriptor, and what to add to the new epoll objects.
        self.changes: dict[int, tuple[int, int]] = {}
        self.watches: list[tuple[int, int, bytes]] = []
        # Where shared memory is to be replaced: its address and size, and a descriptor or -1, with an offset.
        self.remaps: list[tuple[int, int, int, int]] = []
        # The names of what the copy won't have, of its files, and of those that it can no longer write.
        self.cut: dict[int, str] = {}
        self.paths: dict[int, str] = {}
        self.read_only: list[str] = []

    def __enter__(self) -> Plan:
        self.found = {each.number: each for each in open_descriptors()}
        try:
            self.plan_streams()
            for step in (self.plan_files, self.plan_pipes, self.plan_sockets, self.plan_events, self.plan_epolls):
                step([each for each in self.found.values() if each.number not in self.changes])
        except BaseException:
            self.__exit__()
            raise
        for number in self.found.keys() - self.changes.keys():
            self.cut.setdefault(number, self.found[number].path)
        return self

    def __exit__(self, *_: object) -> None:
        for number in self.give_up_held():
            os.close(number)

    def give_up_held(self) -> list[int]:
        held = [number for number, (action, _) in self.changes.items() if action == CLOSE]
        for number in held:
            del self.changes[number]
        return held

    def losses(self) -> list[str]:
        """The names of what was cut. A pipe that is open across an exec has leaked in from the host's own parent."""
        leaked = {each.number for each in self.found.values() if each.is_inheritable and each.path.startswith("pipe:")}
        return [name for number, name in self.cut.items() if number not in leaked]

    def streams(self) -> dict[int, int]:
        """The descriptors that lead to the host, each with the number of its standard stream."""
        return {number: value for number, (action, value) in self.changes.items() if action == STREAM}

    def hold(self, number: int) -> int:
        """Takes charge of a descriptor that only the making of the copy needs."""
        self.changes[number] = (CLOSE, 0)
        return number

    def replace(self, old: list[Descriptor], new: int) -> None:
        os.set_blocking(new, not old[0].flags & os.O_NONBLOCK)
        for each in old:
            self.changes.setdefault(each.number, (REPLACE, new))

    def plan_streams(self) -> None:
        own = (self.pipes.stdin, self.pipes.stdout, self.pipes.stderr)
        streams = {self.found[number].identity: stream for stream, number in enumerate(own)}
        for each in self.found.values():
            if each.number in (1, 2):
                self.changes[each.number] = (STREAM, each.number)
            elif each.identity in streams:
                self.changes[each.number] = (STREAM, streams[each.identity])

    def plan_files(self, descriptors: list[Descriptor]) -> None:
        # The original is in the middle of changing these, as with a database and the journal beside it.
        locked = tuple(each.path.removesuffix("-shm") for each in descriptors if each.is_write_locked())
        # Of files with no name, by their inodes and last paths.
        copies: dict[tuple[int, str], int] = {}
        for each in descriptors:
            mode = each.status.st_mode
            flags = each.flags
            if S_ISCHR(mode) or flags & os.O_PATH or each.path.endswith(("[signalfd]", "[pidfd]")):
                self.changes[each.number] = (KEEP, 0)
            elif S_ISREG(mode) and (own := self.own_file(each.path)):
                new = self.hold(os.open(own, flags & ~os.O_DIRECT | os.O_NOFOLLOW))
                os.lseek(new, int(each.field(b"pos:")), os.SEEK_SET)
                self.replace([each], new)
            elif self.runs_cells and each.is_written and each.is_named_and_readable() and each.path.startswith(locked):
                self.freeze(each)
            elif S_ISDIR(mode) or S_ISREG(mode) and each.path.startswith("/"):
                self.paths[each.number] = each.path
                if self.may_write and each.is_written:
                    has_name = each.status.st_nlink > 0
                    if not has_name and each.status.st_size <= MAX_COPIED_BYTES:
                        self.copy_file(each, copies)
                        continue
                    if not has_name or each.path.startswith(locked) or not self.may_write(each.path):
                        flags &= ~os.O_ACCMODE
                        self.read_only.append(each.path)
                self.changes[each.number] = (REOPEN, flags)
        for shared in mappings.writable() if self.may_write else []:
            is_parents = shared.path.startswith(locked) or not (self.may_write and self.may_write(shared.path))
            if shared.has_name and (own := self.own_file(shared.path)):
                self.copy_mapping(shared, self.hold(os.open(own, os.O_RDWR | os.O_NOFOLLOW)))
            elif shared.is_memory or not shared.has_name or is_parents:
                self.copy_mapping(shared, copies.get((shared.inode, shared.path)))

    def freeze(self, old: Descriptor) -> None:
        """The lock's holder trusts its cache, and would take the original's later writes for the old data.

        So the copy reads the file as it is now. If it can't have that, the descriptor is cut.
        """
        if old.status.st_size > MAX_FROZEN_BYTES:
            return
        try:
            frozen = self.hold(unnamed_file(os.path.dirname(old.path)))
            done = 0
            while count := os.sendfile(frozen, old.number, done, MAX_FROZEN_BYTES):
                done += count
            new = self.hold(os.open(f"/proc/self/fd/{frozen}", os.O_RDONLY))
        except OSError:
            return
        os.lseek(new, int(old.field(b"pos:")), os.SEEK_SET)
        self.replace([old], new)
        self.read_only.append(old.path)

    def copy_mapping(self, old: mappings.Mapping, copy: int | None) -> None:
        """`copy` is that of its file, if there is one."""
        if copy is not None:
            self.remaps.append((old.start, old.size, copy, old.offset))
        elif old.size <= MAX_COPIED_BYTES:
            copy = self.hold(libc.memory_file())
            os.ftruncate(copy, old.size)
            if old.write_to(copy):
                self.remaps.append((old.start, old.size, copy, 0))
        else:
            self.remaps.append((old.start, old.size, -1, 0))
            self.read_only.append("shared memory" if old.is_memory else old.path)

    def copy_file(self, old: Descriptor, copies: dict[tuple[int, str], int]) -> None:
        """A file with no name is as private as memory."""
        key = (old.status.st_ino, old.path.removesuffix(" (deleted)"))
        if key not in copies:
            copies[key] = self.hold(libc.memory_file())
            os.sendfile(copies[key], old.number, 0, MAX_COPIED_BYTES)
        new = self.hold(os.open(f"/proc/self/fd/{copies[key]}", old.flags & ~os.O_DIRECT))
        os.lseek(new, int(old.field(b"pos:")), os.SEEK_SET)
        self.replace([old], new)

    def plan_pipes(self, descriptors: list[Descriptor]) -> None:
        """One with both ends here is made anew, with its contents."""
        for ends in grouped(descriptors, lambda each: each.path.startswith("pipe:") and each.path):
            readers = [each for each in ends if each.flags & os.O_ACCMODE == os.O_RDONLY]
            writers = [each for each in ends if each not in readers]
            if readers and writers:
                reader, writer = map(self.hold, os.pipe())
                libc.function("tee")(readers[0].number, writer, 1 << 20, libc.SPLICE_F_NONBLOCK)
                self.replace(readers, reader)
                self.replace(writers, writer)

    def plan_sockets(self, descriptors: list[Descriptor]) -> None:
        """A pair with both ends here is made anew, with its contents."""
        sockets = grouped(descriptors, lambda each: S_ISSOCK(each.status.st_mode) and each.identity)
        if not sockets:
            return
        with imports.Standard():
            import socket
        # For each end of a pair, by its inode: its descriptors, its type, and what it has yet to read.
        ends: dict[int, tuple[list[Descriptor], int, bytes]] = {}
        for same in sockets:
            try:
                # With this flag, making the object changes nothing.
                probe = socket.socket(-1, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, -1, same[0].number)
            except OSError:
                continue
            try:
                address = probe.getsockname()
                name = f"{address[0]}:{address[1]}" if isinstance(address, tuple) else str(address)
                self.cut.update((each.number, f"socket {name}".strip()) for each in same)
                if address == "" and probe.getpeername() == "":
                    kind = probe.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE)
                    ends[same[0].status.st_ino] = (same, kind, b"")
                    ends[same[0].status.st_ino] = (same, kind, probe.recv(65536, socket.MSG_PEEK | socket.MSG_DONTWAIT))
            except OSError:
                continue  # It has no peer, or nothing to read.
            finally:
                probe.detach()
        # Only netlink would name an end's peer, and a sandbox has none. But the two are numbered in a row.
        for inode in sorted(ends):
            if inode in ends and inode + 1 in ends:
                old = (ends.pop(inode), ends.pop(inode + 1))
                new = [self.hold(end.detach()) for end in socket.socketpair(socket.AF_UNIX, old[0][1])]
                for (same, _, unread), own, peer in zip(old, new, reversed(new)):
                    if unread:
                        os.write(peer, unread)
                    self.replace(same, own)
                    for each in same:
                        del self.cut[each.number]

    def plan_events(self, descriptors: list[Descriptor]) -> None:
        for same in grouped(
            descriptors, lambda each: each.path.endswith("[eventfd]") and (each.field(b"eventfd-id:"),)
        ):
            flags = os.O_CLOEXEC | (EFD_SEMAPHORE if int(same[0].field(b"eventfd-semaphore:")) else 0)
            new = self.hold(libc.descriptor("eventfd", 0, flags))
            os.write(new, int(same[0].field(b"eventfd-count:"), 16).to_bytes(8, sys.byteorder))
            self.replace(same, new)

    def plan_epolls(self, descriptors: list[Descriptor]) -> None:
        epolls = [each for each in descriptors if each.path.endswith("[eventpoll]")]
        originals = []
        for each in epolls:
            if each.number not in self.changes:
                originals.append(each)
                self.replace(duplicates(each, epolls), self.hold(libc.descriptor("epoll_create1", os.O_CLOEXEC)))
        for each in originals:
            # Each such row begins `tfd: 5 events: 19 data: 7f0c00000005`.
            for row in each.rows:
                if row[0] == b"tfd:":
                    self.watches.append((each.number, int(row[1]), epoll_event(int(row[3], 16), int(row[5], 16))))

    def share_databases(self) -> None:
        """In a fork, which inherits no locks. Without SQLite's, the parent would delete the log of a WAL database."""
        files = {path: self.found[number] for number, path in self.paths.items() if number not in self.cut}
        shared = [path for path in files if f"{path}-shm" in files and path not in self.read_only]
        used = [files[path + ending] for path in shared for ending in ("", "-shm")]
        if used:
            from . import open_files

            open_files.restore_locks(
                [open_files.OpenFile(it.number, it.path, it.flags, 0, b"", it.info) for it in used]
            )

    def apply(self) -> None:
        """In a copy that has one thread, while the original waits."""
        for number, (action, value) in self.changes.items():
            try:
                if action == REOPEN:
                    reopen(number, value)
                elif action == REPLACE:
                    os.dup2(value, number, os.get_inheritable(number))
            except OSError:
                self.cut[number] = self.paths.pop(number, "a descriptor")
        for number in self.cut:
            cut(number, self.found[number].path.startswith(("socket:", "pipe:")))
        for remap in self.remaps:
            mappings.remap(*remap)
        for epoll, number, event in self.watches:
            if number not in self.cut:
                libc.function("epoll_ctl")(epoll, EPOLL_CTL_ADD, number, event)


def unnamed_file(folder: str) -> int:
    """It is on that folder's disk, where the file system allows that."""
    try:
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o600)
    except OSError:
        return libc.memory_file()


def grouped(descriptors: list[Descriptor], key: Callable[[Descriptor], object]) -> list[list[Descriptor]]:
    """Those with a true key, by that key."""
    groups: dict[object, list[Descriptor]] = {}
    for each in descriptors:
        if name := key(each):
            groups.setdefault(name, []).append(each)
    return list(groups.values())


def duplicates(epoll: Descriptor, epolls: list[Descriptor]) -> list[Descriptor]:
    """Epoll objects have no id. But duplicates share their flags, and this one means nothing to them."""
    others = [each for each in epolls if each.flags == epoll.flags]
    blocks = os.get_blocking(epoll.number)
    os.set_blocking(epoll.number, not blocks)
    try:
        return [each for each in others if os.get_blocking(each.number) != blocks]
    finally:
        os.set_blocking(epoll.number, blocks)


def epoll_event(events: int, data: int) -> bytes:
    padding = bytes(0 if os.uname().machine == "x86_64" else 4)
    return events.to_bytes(4, sys.byteorder) + padding + data.to_bytes(8, sys.byteorder)


def move(source: int, number: int) -> None:
    try:
        os.dup2(source, number, os.get_inheritable(number))
    finally:
        os.close(source)


def reopen(number: int, flags: int) -> None:
    position = os.lseek(number, 0, os.SEEK_CUR)
    move(os.open(f"/proc/self/fd/{number}", flags), number)
    os.lseek(number, position, os.SEEK_SET)


def cut(number: int, is_channel: bool) -> None:
    """As the helper's `cut`."""
    try:
        if is_channel:
            from _socket import socketpair  # `socket` is slow to import, and is built on this.

            end, peer = socketpair()
            peer.close()
            move(end.detach(), number)
        else:
            move(os.open("/", os.O_PATH), number)
    except OSError:
        return  # A fork handler has closed it.
