"""Turns the calls that are made at about the same time into one round trip."""

import asyncio
import copy
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from ._claim import Claim
from ._errors import Error, Unavailable
from ._link import Link
from ._timing import ANSWER_TIME, spawn

T = TypeVar("T")

_MOST_NAMES = 10_000

# A bad value, a policy or a limit. One claim can be the cause, and must not fail the others.
_OWN_FAULTS = ("22", "0A000", "42501", "54")


class Gatherer(Generic[T]):
    def __init__(
        self,
        link: Link,
        send: Callable[[list[Claim]], Awaitable[Sequence[T]]],
        patience: Callable[[], float] = lambda: ANSWER_TIME,
    ) -> None:
        self.is_sending = False
        self._link = link
        self._send = send
        self._patience = patience
        self._pending: deque[tuple[Claim, asyncio.Future[T]]] = deque()
        self._runner: asyncio.Task[None] | None = None

    def submit(self, claim: Claim) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._pending.append((claim, future))
        if self._runner is None:
            self._restart()
        return future

    def _restart(self, _ended: object = None) -> None:
        """As a callback, so that pending calls are made even if someone cancels the runner."""
        self._runner = spawn(self._run()) if self._pending else None
        if self._runner is not None:
            self._runner.add_done_callback(self._restart)

    async def _run(self) -> None:
        while self._pending:
            # The tasks that the last answer woke, and those that they wake, join this call.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            async with self._link.turn:
                await self._make_call()

    async def _make_call(self) -> None:
        try:
            await self._link.open(self._patience())
        except Exception as error:
            while self._pending:
                self._fail([self._pending.popleft()], error)
            return
        batch = self._take_batch()
        self.is_sending = True
        try:
            await self._deliver(batch)
        except asyncio.CancelledError:
            self._fail(batch, Unavailable("the call was cancelled"))
            raise
        finally:
            self.is_sending = False

    def _take_batch(self) -> list[tuple[Claim, asyncio.Future[T]]]:
        batch: list[tuple[Claim, asyncio.Future[T]]] = []
        names = 0
        while self._pending:
            names += len(self._pending[0][0].terms.names)
            if batch and names > _MOST_NAMES:
                break
            batch.append(self._pending.popleft())
        return batch

    async def _deliver(self, calls: list[tuple[Claim, asyncio.Future[T]]]) -> None:
        # A claim that has given up must not be asked for again, perhaps after its withdrawal.
        batch = [(claim, future) for claim, future in calls if not future.done()]
        if not batch:
            return
        try:
            results = await self._send([claim for claim, _ in batch])
        except Exception as error:
            sqlstate = error.sqlstate or "" if isinstance(error, Error) else ""
            if len(batch) > 1 and sqlstate.startswith(_OWN_FAULTS):
                await self._deliver(batch[: len(batch) // 2])
                await self._deliver(batch[len(batch) // 2 :])
            else:
                self._fail(batch, error)
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)

    @staticmethod
    def _fail(batch: list[tuple[Claim, asyncio.Future[T]]], error: Exception) -> None:
        for _, future in batch:
            if not future.done():
                future.set_exception(copy.copy(error))  # each gets a traceback of its own
