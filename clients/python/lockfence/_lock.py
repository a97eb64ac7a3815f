"""What the work can do with the lock that it holds, for threads and asyncio alike."""

import copy
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.pq import TransactionStatus

from . import _guarding
from ._claim import Claim
from ._errors import (
    FAILED_TRANSACTION,
    IN_TRANSACTION,
    NO_TRANSACTION,
    STALE_TOKEN,
    BadValue,
    Closed,
    Error,
    LockLost,
    describe_locks,
)
from ._runtime import Runtime

_VERDICT_POLL = 0.02

# An eviction looks like any other broken connection, and the work may have swallowed its error.
_SIGNS_OF_LOSS = (STALE_TOKEN, FAILED_TRANSACTION, "57P01", "08")

# Transactions on one connection take turns.
_mutexes: WeakKeyDictionary[object, object] = WeakKeyDictionary()

# A list for each transaction around the running code. It holds the connection until that ends.
_open_transactions: ContextVar[tuple[list[object], ...]] = ContextVar("lockfence", default=())


def _already_in_transaction() -> Error:
    message = "the connection is already in a transaction: end that first, or use guard"
    return Error(message, IN_TRANSACTION)


def _status(connection: Any) -> str:
    return TransactionStatus(connection.pgconn.transaction_status).name


class BaseLock:
    name: str
    """The lock's name, or the first of a set."""
    names: tuple[str, ...]
    token: int
    """The fencing token. Send it with everything that the work writes elsewhere."""

    def __init__(self, runtime: Runtime, claim: Claim) -> None:
        assert claim.token is not None
        self.name = claim.terms.names[0]
        self.names = claim.terms.names
        self.token = claim.token
        self._runtime = runtime
        self._claim = claim
        self._wants_complete = False
        self._has_called_complete = False
        self._has_guarded_run = False
        self._unfinished: set[AsyncExitStack] = set()  # one for each transaction
        self._is_recorded = False

    def __repr__(self) -> str:
        return f"<{describe_locks(self.names)}, token {self.token}>"

    def progress(self) -> None:
        """Says that the work is advancing. Needed only with `progress_timeout`."""
        self._claim.progressed_at = monotonic()

    def _tell(self, listener: Callable[[], object]) -> None:
        self._claim.on_problem.append(listener)
        if self._claim.problem is not None:
            listener()

    def _raise_if_lost(self) -> None:
        if problem := self._claim.find_problem():
            raise copy.copy(problem)

    async def _check(self) -> None:
        while self._claim.is_in_doubt():
            await self._runtime.sleep(_VERDICT_POLL)
        self._raise_if_lost()

    async def _guard(self, db: object, complete: bool) -> None:
        await self._begin(complete)
        try:
            await self._execute(db, _guarding.REQUIRE_TRANSACTION)
            await self._send_guard(db, complete)
            if self._claim.terms.run is not None:
                self._has_guarded_run = True
                await self._execute(db, _guarding.MARK_OPEN)
        except Exception as error:
            if _guarding.sqlstate_of(error) == NO_TRANSACTION:
                message = "guard needs an open transaction, or it would guard nothing"
                raise Error(message, NO_TRANSACTION) from error
            await self._raise_if_loss(error)
            raise

    @asynccontextmanager
    async def _transaction(self, db: Any, complete: bool) -> AsyncIterator[Any]:
        await self._begin(complete)
        try:
            async with AsyncExitStack() as stack:
                self._unfinished.add(stack)
                stack.callback(self._unfinished.discard, stack)
                connection = await self._borrow(stack, db)
                stack.push_async_callback(self._close_if_stuck, connection)

                # A query that was still on its way may have begun a transaction.
                if (await self._runtime.enter(stack, connection.transaction())).savepoint_name:
                    raise _already_in_transaction()
                start = await self._first_value(await self._send_guard(connection, complete))
                try:
                    yield connection
                except psycopg.Rollback as rollback:
                    raise Error("the work rolled back", FAILED_TRANSACTION) from rollback
                await self._require_same_transaction(connection, start)
                await self._check()
        except Exception as error:
            await self._raise_if_loss(error)
            raise

    async def _close_if_stuck(self, connection: Any) -> None:
        """Early versions of psycopg 3.1 leave a cancelled query running, in its transaction."""
        if _status(connection) == "ACTIVE":
            async with AsyncExitStack() as stack:
                await self._runtime.enter(stack, connection.lock)  # or it is another thread's query
                if _status(connection) == "ACTIVE":
                    connection.pgconn.finish()

    async def _first_value(self, cursor: Any) -> object:
        return (await self._runtime.resolve(cursor.fetchone()))[0]

    async def _require_same_transaction(self, connection: Any, start: object) -> None:
        """After the work's own ROLLBACK, psycopg begins another transaction, which has no guard."""
        if _status(connection) in ("INTRANS", "ACTIVE"):
            cursor = await self._execute(connection, _guarding.TRANSACTION_START)
            if await self._first_value(cursor) == start:
                return
        raise Error(
            "the transaction cannot commit: the work swallowed a database error,"
            " or ended the transaction itself",
            FAILED_TRANSACTION,
        )

    async def _begin(self, complete: bool) -> None:
        if complete and self._claim.terms.run is None:
            raise BadValue("complete needs a run: use it in the work of once")
        self._wants_complete |= complete
        await self._check()

    async def _borrow(self, stack: AsyncExitStack, db: Any) -> Any:
        if not isinstance(db, psycopg.BaseConnection):
            if type(db).__module__.startswith(("sqlalchemy.", "django.")):
                raise BadValue(
                    "transaction takes psycopg's connection or pool: for an ORM, use guard"
                )
            return await self._runtime.enter(stack, db.connection())

        enclosing = tuple(entry for entry in _open_transactions.get() if entry)
        if [db] in enclosing:
            raise _already_in_transaction()
        await self._runtime.enter(stack, _mutexes.setdefault(db, self._runtime.mutex()))
        entry: list[object] = [db]
        _open_transactions.set((*enclosing, entry))
        stack.callback(entry.clear)

        # psycopg would make a savepoint, and nothing would be committed under the lock.
        if _status(db) in ("INTRANS", "INERROR"):
            raise _already_in_transaction()
        return db

    async def _send_guard(self, db: object, complete: bool) -> Any:
        cursor = await self._execute(db, _guarding.COMPLETE if complete else _guarding.GUARD)
        self._has_called_complete |= complete
        return cursor

    async def _execute(self, db: object, statement: str) -> Any:
        return await self._runtime.resolve(_guarding.execute(db, statement, self._claim))

    async def _raise_if_loss(self, error: Exception) -> None:
        """Turns a refused token and an eviction into LockLost. Other errors are the caller's."""
        sqlstate = _guarding.sqlstate_of(error)
        is_swallowed = type(error) is Error and sqlstate == FAILED_TRANSACTION
        if not (_guarding.is_database_error(error) or is_swallowed):
            return
        if sqlstate is not None and not sqlstate.startswith(_SIGNS_OF_LOSS):
            return
        if self._claim.find_problem() is None:
            with suppress(Closed):
                await self._runtime.call(self._runtime.engine.verify(self._claim))
        if self._claim.problem is not None:
            raise copy.copy(self._claim.problem) from error
        if sqlstate == STALE_TOKEN:
            raise LockLost(str(error)) from error

    async def _finish(self) -> None:
        """Work that was told to stop may have returned early, so its run is not recorded."""
        await self._check()
        engine = self._runtime.engine
        if self._unfinished or (
            self._has_guarded_run
            and not await self._runtime.call(engine.have_guards_ended(self._claim))
        ):
            raise Error(
                "the run is not recorded: the work must commit the transaction that it guards",
                IN_TRANSACTION,
            )

        # The server knows only of a `complete` that has reached it.
        if self._wants_complete == self._has_called_complete:
            self._is_recorded = await self._runtime.call(engine.finish(self._claim))
        if not self._is_recorded:
            raise Error(
                "the run is not recorded: the transaction that was to complete it did not commit",
                FAILED_TRANSACTION,
            )
