"""Runs an engine and the library's rules on the caller's event loop."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from ._claim import Claim
from ._engine import Engine
from ._timing import spawn

T = TypeVar("T")

_CLEANUP_TIME = 1.0


class TaskRuntime:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.loop = asyncio.get_running_loop()

    async def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return await coroutine

    async def resolve(self, result: Awaitable[T] | T) -> T:
        return await result if inspect.isawaitable(result) else result

    async def enter(self, stack: AsyncExitStack, manager: Any) -> Any:
        return await stack.enter_async_context(manager)

    def mutex(self) -> object:
        return asyncio.Lock()

    @asynccontextmanager
    async def block(self, claim: Claim) -> AsyncIterator[None]:
        """Cancels through asyncio.timeout, which tells its own cancellation from others."""
        scope = asyncio.timeout(None)
        task = asyncio.current_task()

        # A block that finds the loss by itself gets LockLost, and time to clean up.
        def cancel() -> None:
            is_told = asyncio.current_task(self.loop) is task
            scope.reschedule(self.loop.time() + (_CLEANUP_TIME if is_told else 0))

        try:
            async with scope:
                claim.on_problem.append(cancel)
                try:
                    yield
                finally:
                    claim.on_problem.remove(cancel)
        except TimeoutError as error:
            if claim.problem is None or not scope.expired():
                raise
            raise claim.problem from error.__cause__

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def start(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return spawn(coroutine)

    async def join(self, jobs: Sequence[Any]) -> None:
        """Like a TaskGroup, it lets no cancellation leave the jobs running."""
        if jobs:
            try:
                await asyncio.wait(jobs)
            except asyncio.CancelledError:
                await self.join([job for job in jobs if not job.done()])
                raise
