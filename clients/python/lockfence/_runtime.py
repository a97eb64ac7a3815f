"""What differs between threads and asyncio.

The rules are written once, as coroutines that await nothing but a Runtime. With threads each of its
methods blocks, so such a coroutine runs to its end on the caller's thread, with no event loop.
"""

from collections.abc import Awaitable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, Protocol, TypeVar

from ._claim import Claim
from ._engine import Engine

T = TypeVar("T")


class Job(Protocol):
    def done(self) -> bool: ...


class Runtime(Protocol):
    engine: Engine

    async def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine of the engine on the engine's loop."""

    async def resolve(self, result: Awaitable[T] | T) -> T:
        """Takes what the caller's function or driver returned."""

    async def enter(self, stack: AsyncExitStack, manager: Any) -> Any:
        """Enters a context manager of the caller's driver."""

    def mutex(self) -> object:
        """A new mutex, for `enter`."""

    def block(self, claim: Claim) -> AbstractAsyncContextManager[object]:
        """Surrounds the work, and interrupts it at a loss if that can be done."""

    async def sleep(self, seconds: float) -> None: ...

    def start(self, coroutine: Coroutine[Any, Any, None]) -> Job:
        """Runs rules beside the caller's, on a new thread or task."""

    async def join(self, jobs: Sequence[Any]) -> None: ...
