"""One connection to the primary, made again whenever it fails.

Each statement stands alone and nothing is prepared or set, so a transaction pooler may be between.
"""

import asyncio
import json
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg

from ._errors import (
    NO_KEEPER,
    NO_QUORUM,
    ON_STANDBY,
    Closed,
    Error,
    Unavailable,
    from_server,
    log,
)
from ._hosts import Hosts
from ._timing import ANSWER_TIME

_SERVER_MAJOR = "2"

_GREETING = """
SELECT json_build_array(pg_is_in_recovery(),
    (SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'lockfence'))"""

Connection = psycopg.AsyncConnection[tuple[Any, ...]]


def _check_version(version: str | None) -> None:
    if version is None:
        raise Error(
            "the database has no lockfence extension: have a superuser run"
            " CREATE EXTENSION lockfence",
            "3F000",
        )
    if version.split(".")[0] != _SERVER_MAJOR:
        raise Error(
            f"this library needs version {_SERVER_MAJOR} of the lockfence extension, and the"
            f" database has {version}: upgrade the older of the two. On the server, that ends with"
            " ALTER EXTENSION lockfence UPDATE",
            NO_KEEPER,
        )


def _as_json(value: object) -> str:
    """A SQL_ASCII database takes no escapes, so only what UTF-8 cannot carry is escaped."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


class Link:
    """Hold `turn` around `open` and `send`."""

    def __init__(self, hosts: Hosts) -> None:
        self.turn = asyncio.Lock()
        self.failures = 0  # since the last answer
        self.could_not_connect = False
        self._hosts = hosts
        self._host = 0
        self._connection: Connection | None = None
        self._abort: Callable[[], None] | None = None  # ends whatever is being waited for
        self._is_closed = False

    @property
    def is_connected(self) -> bool:
        return self._connection is not None and self._host == self._hosts.current

    async def query(self, statement: str, *values: object) -> Any:
        async with self.turn:
            await self.open(ANSWER_TIME)
            return await self.send(statement, values, ANSWER_TIME)

    async def open(self, patience: float) -> None:
        if self.is_connected:
            return
        reasons = []
        for host in self._hosts.in_turn():
            self.drop()
            if self._is_closed:
                raise Closed
            try:
                await self._connect(host, self._hosts.connect_time(host, patience))
            except (psycopg.Error, OSError, Unavailable) as error:
                reasons.append(_one_line(error) or "no answer in time")
            else:
                self._hosts.settle_on(host)
                self.could_not_connect = False
                return
        self.could_not_connect = True
        raise self._counted(self._hosts.failure(reasons))

    async def send(self, statement: str, values: tuple[object, ...], patience: float) -> Any:
        """Returns the one value that the statement gives."""
        try:
            result = await self._execute(statement, values, patience)
        except Error as error:
            raise self._counted(error) from error.__cause__
        self.failures = 0
        return result

    async def close(self) -> None:
        self._is_closed = True
        if self._abort is not None:
            self._abort()
        async with self.turn:
            self.drop()

    def drop(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.pgconn.finish()

    async def _connect(self, host: int, patience: float) -> None:
        options: dict[str, Any] = self._hosts.options[host]
        self._host = host
        try:
            async with asyncio.timeout(patience) as limit:
                self._abort = lambda: None if limit.expired() else limit.reschedule(0)
                self._connection = await psycopg.AsyncConnection.connect(
                    autocommit=True, prepare_threshold=None, **options
                )
            is_standby, version = await self._execute(_GREETING, (), patience)
            if is_standby:
                info = self._connection.info
                raise Unavailable(f"{info.host}:{info.port} is a standby", ON_STANDBY)
            _check_version(version)
        except BaseException:
            self._abort = None
            self.drop()
            raise

    async def _execute(self, statement: str, values: tuple[object, ...], patience: float) -> Any:
        connection = self._connection
        if connection is None or connection.closed:
            self.drop()
            raise Unavailable("the connection was lost")
        was_cut = False

        # If it were cancelled, psycopg would go on waiting for the server that is not answering.
        def cut() -> None:
            nonlocal was_cut
            was_cut = True
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=socket.dup(connection.fileno())) as copy,
            ):
                copy.shutdown(socket.SHUT_RDWR)

        self._abort = cut
        timer = asyncio.get_running_loop().call_later(patience, cut)
        try:
            cursor = await connection.execute(statement, [_as_json(value) for value in values])
            row = await cursor.fetchone()
        except psycopg.Error as cause:
            message = f"no answer in {patience:.2g} s" if was_cut else _one_line(cause)
            error = from_server(message, cause.sqlstate)
            if was_cut or error.sqlstate in (NO_QUORUM, ON_STANDBY):
                self._hosts.move_on_from(self._host)
            if isinstance(error, Unavailable):
                self.drop()
            raise error from cause
        except asyncio.CancelledError:
            self.drop()  # its answer may still come
            raise
        finally:
            timer.cancel()
            self._abort = None
        return row[0] if row else None

    def _counted(self, error: Error) -> Error:
        """A wait with no limit would otherwise keep an outage to itself."""
        if isinstance(error, Unavailable) and not self._is_closed:
            self.failures += 1
            if self.failures == 2:
                log.warning("lockfence cannot use the database: %s", error)
        return error
