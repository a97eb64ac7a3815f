"""The client for threads. The work stays on the caller's thread."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol, Self, TypeVar

import psycopg

from ._claim import Claim
from ._client import BaseClient
from ._engine import Engine
from ._lock import BaseLock
from ._runtime import Runtime
from ._terms import Duration, Names, read_terms
from ._thread_runtime import Blocking, ThreadRuntime, run_here

ConnectionT = TypeVar("ConnectionT", bound=psycopg.Connection[Any])
T_co = TypeVar("T_co", covariant=True)


class _Pool(Protocol[T_co]):
    def connection(self) -> AbstractContextManager[T_co]: ...


class Lock(BaseLock):
    """A lock that is held."""

    def __init__(self, runtime: Runtime, claim: Claim) -> None:
        super().__init__(runtime, claim)
        self._lost = threading.Event()
        self._tell(self._lost.set)

    @property
    def lost(self) -> threading.Event:
        """Set before the lease can have ended; with grace, once the lock is lost for good."""
        self._claim.find_problem()
        return self._lost

    def check(self) -> None:
        """Raises LockLost. While the lock is in doubt, it waits for the verdict."""
        run_here(self._check())

    def transaction(
        self, db: ConnectionT | _Pool[ConnectionT], complete: bool = False
    ) -> AbstractContextManager[ConnectionT]:
        """A transaction that commits only under the lock. `complete` records the run in it."""
        return Blocking(self._transaction(db, complete))

    def guard(self, db: object, complete: bool = False) -> None:
        """Guards the open transaction of a connection, a cursor or an ORM's session."""
        run_here(self._guard(db, complete))


class Client(BaseClient[Lock, ThreadRuntime]):
    """Locks for any number of threads. Durations are seconds or a timedelta."""

    _lock_class = Lock

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
    ) -> AbstractContextManager[Lock]:
        """Holds a lock, or a set, until the block ends. Raises Busy after `wait`."""
        terms = read_terms(names, ttl, wait, grace, progress_timeout, shared, max_holders)
        return Blocking(self._hold(terms))

    def once(
        self,
        name: str,
        run: str,
        work: Callable[[Lock], object],
        *,
        ttl: Duration = 10,
        wait: Duration | None = None,
        grace: Duration = 0,
        progress_timeout: Duration | None = None,
    ) -> bool:
        """Calls `work` unless the run is complete, and says whether it did."""
        return run_here(self._once(read_terms(name, ttl, wait, grace, progress_timeout), run, work))

    def lead(
        self,
        name: str,
        work: Callable[[Lock], object],
        *,
        ttl: Duration = 10,
        grace: Duration = 0,
        progress_timeout: Duration | None = None,
    ) -> None:
        """Calls `work` whenever this process leads, until the client is closed."""
        run_here(self._lead(read_terms(name, ttl, None, grace, progress_timeout), work))

    def leader(self, name: str) -> str | None:
        """The holder's label, or None if nobody leads."""
        return run_here(self._leader(name))

    def share_out(
        self,
        group: str,
        names: Names,
        work: Callable[[Lock], object],
        *,
        ttl: Duration = 10,
        grace: Duration = 0,
        progress_timeout: Duration | None = None,
    ) -> None:
        """Calls `work` on a thread for each shard of this member, until the client is closed."""
        run_here(
            self._share_out(group, read_terms(names, ttl, None, grace, progress_timeout), work)
        )

    def close(self) -> None:
        """Ends all waits, tells the running blocks to stop, and disconnects."""
        run_here(self._close())

    def _find_runtime(self) -> ThreadRuntime:
        pid = os.getpid()
        if pid not in self._runtimes:
            # No mutex, which a fork could copy while it is held.
            runtime = ThreadRuntime(Engine(self._options, self._holder))
            if self._runtimes.setdefault(pid, runtime) is not runtime:
                runtime.stop()
            weakref.finalize(self, runtime.stop).atexit = False  # type: ignore[misc]
        return self._runtimes[pid]
