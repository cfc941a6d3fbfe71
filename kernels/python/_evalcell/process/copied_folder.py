"""Points a fork that has its own copy of the folder at that copy: its open files, databases and modules.

# A fork's copy of the folder

- Python's open files, mapped files and imported modules are the copy's. An SQLite connection is opened again there. One
  with an open transaction, and DuckDB's, stay the parent's and are read-only, so connect again.
- Environments are links to the parent's, and read-only in a sandbox. With no sandbox, a write to one, or to a full path
  into the parent's folder, reaches the parent.
- `node_modules` has a link for each package that the parent had at the fork, and caches of its own.
"""

from __future__ import annotations

import os
import sys

from ..hint_types import Any
from ..modules import watch
from . import objects, open_files

# Each keeps an old connection from being closed, which would remove the journal of the parent's database.
pins: list[Any] = []


class CopiedFolder:
    def __init__(self, parents: str, own: str) -> None:
        self.parents = os.path.join(parents, "")
        self.own = os.path.join(own, "")
        # Each connection that can move, with its database's path and its setting for foreign keys.
        self.connections: list[tuple[Any, str, int]] = []

    def moved(self, path: Any) -> Any:
        """The same path in the copy. An environment is a link there, and stays where it is."""
        if not isinstance(path, str) or not os.path.join(path, "").startswith(self.parents):
            return path
        own = os.path.normpath(self.own + path[len(self.parents) :])
        return own if os.path.realpath(own) == own else path

    def own_file(self, path: str) -> str | None:
        """For an open file. A database finds its journal by its path, so another descriptor would not move it."""
        own = self.moved(path)
        if own == path or path.endswith((*open_files.JOURNALS, "-shm")) or not os.path.isfile(own):
            return None
        with open(own, "rb") as file:
            start = file.read(12)
        return None if start.startswith(b"SQLite form") or start.endswith(b"DUCK") else str(own)

    def find_connections(self) -> None:
        """In the parent. One that is in a transaction has changes which the copy lacks."""
        sqlite = sys.modules.get("_sqlite3")
        for connection in objects.instances_of(sqlite.Connection, with_untracked=True) if sqlite else ():
            try:
                cursor = sqlite.Cursor(connection) if sqlite else connection
                paths = [row[2] for row in cursor.execute("pragma database_list") if row[1] != "temp"]
                if len(paths) == 1 and self.moved(paths[0]) != paths[0] and not connection.in_transaction:
                    [(has_keys,)] = cursor.execute("pragma foreign_keys")
                    if not any(connection is known for known, _, _ in self.connections):
                        self.connections.append((connection, paths[0], has_keys))
            except Exception:
                continue  # It is closed, or another thread's. The fork has it read-only, and says so.

    def move_connections(self) -> list[str]:
        """In the fork. Returns the parent's paths of the databases that are now the copy's."""
        sqlite: Any = sys.modules.get("_sqlite3")
        for connection, path, has_keys in self.connections:
            settings = {name: getattr(connection, name) for name in ("isolation_level", "row_factory", "text_factory")}
            pins.append(sqlite.Cursor(connection).execute("select 1 union all select 2 union all select 3"))
            sqlite.Connection.__init__(connection, self.moved(path), check_same_thread=False)
            for name, value in settings.items():
                setattr(connection, name, value)
            sqlite.Cursor(connection).execute(f"pragma foreign_keys = {has_keys:d}")
        return [path for _, path, _ in self.connections]

    def move_modules(self) -> None:
        """In the fork, so that it sees its own edits and not its parent's."""
        sys.path[:] = map(self.moved, sys.path)
        sys.path_importer_cache.clear()
        for name, source in watch.sources.items():
            old, source.path = source.path, self.moved(source.path)
            if watch.is_loaded(name, old):
                fields = vars(sys.modules[name])
                fields["__file__"] = source.path
                if isinstance(fields.get("__path__"), list):
                    fields["__path__"][:] = map(self.moved, fields["__path__"])
                for holder, field in (fields.get("__spec__"), "origin"), (fields.get("__loader__"), "path"):
                    if getattr(holder, field, None) == old:
                        setattr(holder, field, source.path)
