"""Tuning results in SQLite. Each is written in a transaction of its own, so processes can share the file."""

import functools
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import backend_sim
import compiler
import isa_spec
from backend_sim.native.cache import source_key
from tilelang import cache
from tilelang.errors import ArgumentError

FORMAT_VERSION = 1
"""Kept as SQLite's `user_version`."""
_APPLICATION_ID = 0x544C5455
_SCHEMA = (
    # What is known of one configuration: its bound, its time or its check.
    "CREATE TABLE facts (key TEXT, kind TEXT, value TEXT NOT NULL, PRIMARY KEY (key, kind))",
    # A finished search, as it is exported.
    "CREATE TABLE searches (key TEXT PRIMARY KEY, result TEXT NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_LOCK_SECONDS = 60


@functools.cache
def compiler_version() -> str:
    """A digest of all the code that a simulated time depends on."""
    folders = [Path(package.__path__[0]) for package in (compiler, isa_spec, backend_sim)]
    folders += (Path(__file__).parents[1] / name for name in ("engine", "ops", "tuning"))
    return source_key(*(path for folder in folders for path in sorted(folder.rglob("*.py"))))[:16]


def default_path() -> Path:
    return Path(os.environ.get("TL_TUNING_STORE") or Path(cache.get_cache_dir(), "tuning.sqlite"))


class Store:
    """With no path, it keeps nothing."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._path = Path(path).expanduser().absolute() if path else None
        if self._path:
            with self._reporting():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with closing(self._connect()) as database:
                    self._prepare(database)

    def get(self, key: str, kind: str) -> Any:
        rows = self._execute("SELECT value FROM facts WHERE key = ? AND kind = ?", key, kind)
        return rows[0] if rows else None

    def put(self, key: str, kind: str, value: Any) -> None:
        self._execute("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", key, kind, json.dumps(value))

    def put_search(self, key: str, result: Mapping[str, Any]) -> None:
        self._execute("INSERT OR REPLACE INTO searches VALUES (?, ?)", key, json.dumps(result))

    def searches(self) -> list[dict[str, Any]]:
        return self._execute("SELECT result FROM searches ORDER BY rowid")

    def _execute(self, statement: str, *values: str) -> list[Any]:
        if not self._path:
            return []
        with self._reporting(), closing(self._connect()) as database:  # no connection may be open across a fork
            return [json.loads(value) for (value,) in database.execute(statement, values)]

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(str(self._path), timeout=_LOCK_SECONDS, isolation_level=None)

    def _prepare(self, database: sqlite3.Connection) -> None:
        def is_empty() -> bool:
            return not database.execute("SELECT name FROM sqlite_master").fetchall()

        if is_empty():
            database.execute("BEGIN IMMEDIATE")
            for statement in _SCHEMA if is_empty() else ():  # another process may have been quicker
                database.execute(statement)
            database.execute("COMMIT")
        owner, version = (
            database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        )
        if owner != _APPLICATION_ID:
            raise ArgumentError(f"{self._path} is a database of something else, not a tuning store")
        if version > FORMAT_VERSION:
            raise ArgumentError(f"{self._path} has format {version}; this release reads up to {FORMAT_VERSION}")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, json.JSONDecodeError) as error:
            raise ArgumentError(f"cannot use {self._path} as a tuning store: {error}") from None
