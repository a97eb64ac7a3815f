"""Runs an engine on a thread of its own, and the library's rules on the caller's."""

import asyncio
import concurrent.futures
import inspect
import os
import selectors
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    nullcontext,
    suppress,
)
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from ._claim import Claim
from ._engine import Engine
from ._errors import BadValue, Closed
from ._timing import spawn

T = TypeVar("T")


def run_here(rules: Awaitable[T]) -> T:
    """Runs a coroutine that awaits nothing but a ThreadRuntime, and so is never suspended."""
    try:
        next(rules.__await__())
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("the rules awaited something other than their runtime")


class Blocking(AbstractContextManager[T]):
    def __init__(self, rules: AbstractAsyncContextManager[T]) -> None:
        self._rules = rules

    def __enter__(self) -> T:
        return run_here(self._rules.__aenter__())

    def __exit__(self, *error: Any) -> None:
        run_here(self._rules.__aexit__(*error))


def _in_daemon_thread(function: Callable[[], T]) -> concurrent.futures.Future[T]:
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, name="lockfence", daemon=True).start()
    return future


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        # A forked child would share an epoll object with us, and change it as it cleans up.
        super().__init__(selectors.PollSelector() if hasattr(os, "fork") else None)

    def run_in_executor(
        self, executor: object, func: Callable[..., T], *args: object
    ) -> asyncio.Future[T]:
        """Looks up host names. An executor stops when the main thread ends, and others may not."""
        return asyncio.wrap_future(_in_daemon_thread(lambda: func(*args)), loop=self)


class ThreadRuntime:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._pid = os.getpid()
        self._loop = _Loop()
        self._has_stopped = False
        self._thread: int | None = None
        _in_daemon_thread(self._run_engine)

    def _run_engine(self) -> None:
        self._thread = threading.get_ident()
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self.engine.has_finished.wait())
            self._has_stopped = True
            runner.run(asyncio.sleep(0))  # starts the last calls, for the runner to cancel

    def stop(self) -> None:
        """Closes the engine without waiting for it."""
        if os.getpid() == self._pid:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(lambda: spawn(self.engine.close(0)))

    async def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Does the job of run_coroutine_threadsafe, whose futures cost as much as a lock call."""
        ended: SimpleQueue[asyncio.Task[T]] = SimpleQueue()

        def report(task: asyncio.Task[T]) -> None:
            if not task.cancelled():
                task.exception()  # the caller may have been interrupted, and never look
            ended.put(task)

        def start() -> None:
            self._loop.create_task(coroutine).add_done_callback(report)

        try:
            self._loop.call_soon_threadsafe(start)
        except RuntimeError:
            coroutine.close()
            raise Closed from None

        # The garbage collector can end an abandoned block on any thread, the engine's too.
        cannot_wait = self._has_stopped or threading.get_ident() == self._thread
        if cannot_wait or (task := ended.get()).cancelled():
            raise Closed
        return task.result()

    async def resolve(self, result: Awaitable[T] | T) -> T:
        if inspect.isawaitable(result):
            if inspect.iscoroutine(result):
                result.close()
            raise BadValue("Client cannot run asynchronous work: use AsyncClient")
        return result

    async def enter(self, stack: AsyncExitStack, manager: Any) -> Any:
        return stack.enter_context(manager)

    def mutex(self) -> object:
        return threading.Lock()

    def block(self, claim: Claim) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    def start(self, coroutine: Coroutine[Any, Any, None]) -> concurrent.futures.Future[None]:
        return _in_daemon_thread(lambda: run_here(coroutine))

    async def join(self, jobs: Sequence[Any]) -> None:
        concurrent.futures.wait(jobs)
