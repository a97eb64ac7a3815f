"""Pauses, retries and background tasks, on the monotonic clock."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine
from time import monotonic
from typing import Any, TypeVar

from ._errors import Unavailable

T = TypeVar("T")

# Longer than the server's own lockfence.timeout, so that its error gets through.
ANSWER_TIME = 7.0

# An event loop keeps only weak references to its tasks.
_tasks: set[asyncio.Task[None]] = set()


def spawn(coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(coroutine)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def aligned(delay: float) -> float:
    """Shortens a delay to end on a tick of the clock, so that like delays share a round trip."""
    if delay <= 0:
        return 0
    tick = 2.0 ** math.floor(math.log2(delay) - 1)
    return delay - (monotonic() + delay) % tick


def retry_pause(failures: int, longest: float = 1.0) -> float:
    """The first failure is often a connection that was closed while idle, so it gets no pause."""
    return 0 if failures == 1 else aligned(min(0.05 * failures, longest))


async def persist(
    call: Callable[[], Awaitable[T]], is_too_late: Callable[[], bool], longest_pause: float = 1.0
) -> T:
    """Repeats a call while the database is away."""
    failures = 0
    while True:
        try:
            return await call()
        except Unavailable:
            failures += 1
            if failures > 1 and is_too_late():
                raise
        await asyncio.sleep(retry_pause(failures, longest_pause))
