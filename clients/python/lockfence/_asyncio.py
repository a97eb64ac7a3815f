"""The client for asyncio. It runs on the caller's loop, so a blocked loop loses its locks."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, Self, TypeVar

import psycopg

from ._claim import Claim
from ._client import BaseClient
from ._engine import Engine
from ._errors import Error
from ._lock import BaseLock
from ._runtime import Runtime
from ._task_runtime import TaskRuntime
from ._terms import Duration, Names, read_terms

ConnectionT = TypeVar("ConnectionT", bound=psycopg.AsyncConnection[Any])
T_co = TypeVar("T_co", covariant=True)


class _Pool(Protocol[T_co]):
    def connection(self) -> AbstractAsyncContextManager[T_co]: ...


class AsyncLock(BaseLock):
    """A lock that is held."""

    def __init__(self, runtime: Runtime, claim: Claim) -> None:
        super().__init__(runtime, claim)
        self._lost = asyncio.Event()
        self._tell(self._lost.set)

    @property
    def lost(self) -> asyncio.Event:
        """Set before the lease can have ended; with grace, once the lock is lost for good."""
        self._claim.find_problem()
        return self._lost

    def check(self) -> Coroutine[Any, Any, None]:
        """Raises LockLost. While the lock is in doubt, it waits for the verdict."""
        self._raise_if_lost()  # even if the caller forgets to await
        return self._check()

    def transaction(
        self, db: ConnectionT | _Pool[ConnectionT], complete: bool = False
    ) -> AbstractAsyncContextManager[ConnectionT]:
        """A transaction that commits only under the lock. `complete` records the run in it."""
        return self._transaction(db, complete)

    async def guard(self, db: object, complete: bool = False) -> None:
        """Guards the open transaction of a connection, a cursor or an ORM's session."""
        await self._guard(db, complete)


class AsyncClient(BaseClient[AsyncLock, TaskRuntime]):
    """Locks for the tasks of one event loop. Durations are seconds or a timedelta."""

    _lock_class = AsyncLock

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def hold(
        self,
        names: Names,
        *,
        ttl: Duration = 10,
        wait: Duration | None = None,
        grace: Duration = 0,
        shared: bool = False,
        max_holders: int | None = None,
        progress_timeout: Duration | None = None,
    ) -> AbstractAsyncContextManager[AsyncLock]:
        """Holds a lock, or a set, until the block ends. A loss cancels the block."""
        terms = read_terms(names, ttl, wait, grace, progress_timeout, shared, max_holders)
        return self._hold(terms)

    async def once(
        self,
        name: str,
        run: str,
        work: Callable[[AsyncLock], Awaitable[object]],
        *,
        ttl: Duration = 10,
        wait: Duration | None = None,
        grace: Duration = 0,
        progress_timeout: Duration | None = None,
    ) -> bool:
        """Calls `work` unless the run is complete, and says whether it did."""
        return await self._once(read_terms(name, ttl, wait, grace, progress_timeout), run, work)

    async def lead(
        self,
        name: str,
        work: Callable[[AsyncLock], Awaitable[object]],
        *,
        ttl: Duration = 10,
        grace: Duration = 0,
        progress_timeout: Duration | None = None,
    ) -> None:
        """Calls `work` whenever this process leads, until the client is closed."""
        await self._lead(read_terms(name, ttl, None, grace, progress_timeout), work)

    async def leader(self, name: str) -> str | None:
        """The holder's label, or None if nobody leads."""
        return await self._leader(name)

    async def share_out(
        self,
        group: str,
        names: Names,
        work: Callable[[AsyncLock], Awaitable[object]],
        *,
        ttl: Duration = 10,
        grace: Duration = 0,
        progress_timeout: Duration | None = None,
    ) -> None:
        """Calls `work` in a task for each shard of this member, until the client is closed."""
        await self._share_out(group, read_terms(names, ttl, None, grace, progress_timeout), work)

    async def close(self) -> None:
        """Ends all waits, tells the running blocks to stop, and disconnects."""
        await self._close()

    def _find_runtime(self) -> TaskRuntime:
        runtime = self._runtimes.get(os.getpid())
        if runtime is not None and runtime.loop.is_closed():
            runtime.engine.abandon()
            runtime = None
        if runtime is None:
            runtime = self._runtimes[os.getpid()] = TaskRuntime(Engine(self._options, self._holder))
        if runtime.loop is not asyncio.get_running_loop():
            raise Error("the client is in use by another event loop", "55006")
        return runtime
