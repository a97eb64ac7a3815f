"""Holding, running once, leading and sharing out, for threads and asyncio alike."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from math import inf
from time import monotonic
from traceback import format_exception_only
from typing import Generic, TypeVar

from ._claim import Claim
from ._engine import CLOSE_PATIENCE
from ._errors import AlreadyHeld, BadValue, Closed, LockLost, describe_locks, log
from ._hosts import split_hosts
from ._lock import BaseLock
from ._runtime import Runtime
from ._sharing import Share
from ._terms import Terms, read_text
from ._waiting import RunComplete

L = TypeVar("L", bound=BaseLock)
R = TypeVar("R", bound=Runtime)

# Work that returns at once must not turn into a busy loop.
_SHORTEST_TERM = 1.0

# The claims of the blocks that the running code is inside.
_enclosing: ContextVar[tuple[tuple[Runtime, Claim], ...]] = ContextVar("lockfence", default=())


def _claims_around(runtime: Runtime) -> list[Claim]:
    return [claim for owner, claim in _enclosing.get() if owner is runtime and not claim.has_left]


async def _perform(work: Callable[[L], object], lock: L) -> None:
    result = await lock._runtime.resolve(work(lock))
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise BadValue("the work has returned a generator, so it has not been done")


class BaseClient(ABC, Generic[L, R]):
    _lock_class: type[L]

    def __init__(
        self, conninfo: str = "", *, holder: str | None = None, **options: str | int | None
    ) -> None:
        """Takes libpq's connection string, options and variables, and connects on first use.

        `holder` is the label that others see, by default the host's name and the process id.
        """
        self._options = split_hosts(conninfo, options)
        self._holder = None if holder is None else read_text("holder", holder)
        self._is_closed = False

        # By process id. A child leaves its parent's runtime alone, and does not even free it.
        self._runtimes: dict[int, R] = {}

    @abstractmethod
    def _find_runtime(self) -> R:
        """This process's runtime, which is started if need be."""

    def _runtime(self) -> Runtime:
        if self._is_closed:
            raise Closed
        return self._find_runtime()

    async def _close(self) -> None:
        self._is_closed = True
        if os.getpid() in self._runtimes:
            runtime = self._find_runtime()

            # A block cannot end while its own code waits here, as in a signal handler.
            patience = 0 if _claims_around(runtime) else CLOSE_PATIENCE
            with suppress(Closed):
                await runtime.call(runtime.engine.close(patience))

    @asynccontextmanager
    async def _hold(self, terms: Terms, claim: Claim | None = None) -> AsyncIterator[L]:
        runtime = self._runtime()
        for outer in _claims_around(runtime):
            if outer.is_held and (both := set(outer.terms.names).intersection(terms.names)):
                raise AlreadyHeld(f"{describe_locks([min(both)])} is held by an enclosing block")
        claim = claim or runtime.engine.new_claim(terms)
        _enclosing.set((*(e for e in _enclosing.get() if not e[1].has_left), (runtime, claim)))

        try:
            await runtime.call(runtime.engine.acquire(claim))
            lock = self._lock_class(runtime, claim)
            await lock._check()
            try:
                async with runtime.block(claim):
                    yield lock
            except Exception as error:
                await lock._raise_if_loss(error)
                raise
            if not lock._is_recorded:
                await lock._check()
        except BaseException as error:
            if terms.run is not None:
                claim.failure = "".join(format_exception_only(error)).strip()
            claim.lose("its block has failed")  # tasks that the block started may still be running
            raise
        finally:
            claim.has_left = True
            if claim.pid == os.getpid():
                with suppress(Closed):
                    await runtime.call(runtime.engine.leave(claim))

    async def _once(self, terms: Terms, run: str, work: Callable[[L], object]) -> bool:
        with suppress(RunComplete):
            async with self._hold(replace(terms, run=read_text("run", run))) as lock:
                await _perform(work, lock)
                await lock._finish()
            return True
        return False

    async def _leader(self, name: str) -> str | None:
        runtime = self._runtime()
        return await runtime.call(runtime.engine.leader(read_text("a lock's name", name)))

    async def _lead(self, terms: Terms, work: Callable[[L], object]) -> None:
        await self._stand(terms, partial(_perform, work))

    async def _share_out(self, group: str, terms: Terms, work: Callable[[L], object]) -> None:
        async def serve_shard(claim: Claim) -> None:
            await self._serve(claim.terms, partial(_perform, work), claim)

        name = read_text("group", group) + "/members"
        membership = replace(terms, names=(name,), shared=True, progress_timeout=inf)
        await self._stand(membership, lambda member: Share(member, terms, serve_shard).keep())

    async def _stand(self, terms: Terms, duty: Callable[[L], Awaitable[object]]) -> None:
        """Takes the lock again and again, until the client is closed."""
        try:
            while True:
                began = monotonic()
                await self._serve(terms, duty)
                runtime = self._runtime()
                await runtime.call(runtime.engine.rest(began + _SHORTEST_TERM - monotonic()))
        except Closed:
            if not self._is_closed:
                raise

    async def _serve(
        self, terms: Terms, duty: Callable[[L], Awaitable[object]], claim: Claim | None = None
    ) -> None:
        try:
            async with self._hold(terms, claim) as lock:
                await duty(lock)
                lock._claim.lose("its work has returned")  # tells whatever the work started
        except* LockLost as losses:
            log.info("%s", losses.exceptions[0])
