"""A client of the chaos run that uses the Python library. library_client.mjs is its twin.

Usage: library_client.py threads|asyncio DIRECTORY NAME LAUNCH HOST PORT_A PORT_B PORT_C

It holds, runs once, leads and shares out, all at one time. A block's line in the history is written
when the block ends, and Chaos::Checker::Blocks says what it means. A dot on standard output is a
round. An error that the library's manual does not foresee ends the program.

Both flavours run the same coroutines. With threads these never suspend.
"""

import asyncio
import inspect
import itertools
import logging
import os
import random
import sys
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from time import monotonic
from typing import Any

import psycopg

import lockfence

FLAVOUR, DIRECTORY, NAME, LAUNCH, HOST, *PORTS = sys.argv[1:]
IS_ASYNC = FLAVOUR == "asyncio"
TTL = 1
RUNS_PER_SECOND = 2
NOT_COMMITTED = "25P02"
HELD = [f"library-held-{number}" for number in range(3)]
SHARDS = [f"library-shard-{number}" for number in range(4)]

READ = "SELECT coalesce(max(count), 0) + 1 FROM guarded_counter WHERE key = %s"
STORE = """INSERT INTO guarded_counter AS c VALUES (%s, %s, 1, %s) ON CONFLICT (key) DO UPDATE
SET count = excluded.count, fence_token = excluded.fence_token, version = c.version + 1
RETURNING version"""
WORK = """INSERT INTO run_work AS w VALUES (%s, %s, 1)
ON CONFLICT (name, run) DO UPDATE SET times = w.times + 1 RETURNING times"""

Facts = dict[str, Any]
Check = Callable[[], Awaitable[None]]

requests = itertools.count()
client: Any = (lockfence.AsyncClient if IS_ASYNC else lockfence.Client)(
    host=",".join([HOST] * len(PORTS)), port=",".join(PORTS), dbname="postgres", holder=NAME
)


class WorkFailed(Exception):
    pass


async def resolve(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def perform(coroutine: Coroutine[Any, Any, None]) -> Any:
    if IS_ASYNC:
        return coroutine
    with suppress(StopIteration):
        coroutine.send(None)


@asynccontextmanager
async def within(manager: Any) -> AsyncIterator[Any]:
    if IS_ASYNC:
        async with manager as value:
            yield value
    else:
        with manager as value:
            yield value


async def nap(longest: float) -> None:
    await resolve((asyncio.sleep if IS_ASYNC else time.sleep)(random.uniform(0, longest)))


@contextmanager
def foreseen_errors() -> Iterator[None]:
    try:
        yield
    except (lockfence.Busy, lockfence.LockLost, lockfence.Unavailable, psycopg.Error, WorkFailed):
        pass


def record(file: str, text: str) -> None:
    with open(f"{DIRECTORY}/history/library.{NAME}.{LAUNCH}.{file}", "ab", buffering=0) as history:
        history.write(text.encode())


def call_text(start: float, kind: str, names: list[str], facts: Facts) -> str:
    stated = " ".join(f"{key}={value}" for key, value in facts.items() if value)
    return f"{start:.6f} {kind} {','.join(names)} {stated} library={FLAVOUR} by={NAME}.{LAUNCH} =>"


@contextmanager
def block(kind: str, asked: float, lock: Any, **facts: Any) -> Iterator[Check]:
    """Records a block, and gives it its way of calling `check`."""
    entered = monotonic()

    async def check() -> None:
        began = monotonic()
        await resolve(lock.check())
        facts["checked"] = f"{began:.6f}"

    try:
        yield check
    finally:
        facts |= {"ttl": TTL, "request": f"{NAME}.{LAUNCH}.{next(requests)}"}
        call = call_text(asked, kind, lock.names, facts)
        record("blocks", f"{call} {entered:.6f} ok {lock.token}\n")


async def keep_checking(check: Check, times: int) -> None:
    await check()
    for _ in range(times):
        await nap(0.2)
        await check()


class Application:
    """A connection of the work's own, which follows the link "primary"."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.db: Any = None
        self.is_unconfirmed = False

    async def connect(self) -> None:
        port = PORTS["abc".index(os.readlink(f"{DIRECTORY}/primary"))]
        connect = (psycopg.AsyncConnection if IS_ASYNC else psycopg.Connection).connect
        self.db = await resolve(
            connect(host=HOST, port=port, dbname="postgres", prepare_threshold=None)
        )
        # PostgreSQL warns of a commit that no standby has.
        self.db.add_notice_handler(lambda _: setattr(self, "is_unconfirmed", True))

    async def ask(self, statement: str, *values: object) -> Any:
        cursor = await resolve(self.db.execute(statement, values))
        return (await resolve(cursor.fetchone()))[0]

    async def commit(self, lock: Any, run: str | None = None) -> None:
        """Increments the lock's counter, or does the run's work."""
        facts: Facts = {"guarded": 1, "token": lock.token, "run": run}
        outcome = None
        if self.db is None:
            await self.connect()
        try:
            async with within(lock.transaction(self.db, complete=run is not None)):
                if run is None:
                    facts["count"] = await self.ask(READ, lock.name)
                    await nap(random.choice([0.02, 0.02, TTL]))
                    facts["version"] = await self.ask(STORE, lock.name, facts["count"], lock.token)
                else:
                    facts["times"] = await self.ask(WORK, lock.name, run)
                if random.random() < 0.1:
                    raise WorkFailed
                record(self.file, call_text(monotonic(), "transaction", [lock.name], facts))
                outcome, self.is_unconfirmed = "unknown error", False
            outcome = "unknown unconfirmed" if self.is_unconfirmed else "ok -"
        except (psycopg.Error, lockfence.LockLost, asyncio.CancelledError):
            db, self.db = self.db, None
            await resolve(db.close())
            raise
        finally:
            if outcome:
                record(self.file, f" {monotonic():.6f} {outcome}\n")


async def hold() -> None:
    application = Application("hold")
    while True:
        names = random.sample(HELD, random.choice([1, 1, 2]))
        is_shared = len(names) == 1 and random.random() < 0.5
        sharing = {"shared": True, "max_holders": 2} if is_shared else {}
        asked, patience = monotonic(), random.choice([0, 2, None])
        with foreseen_errors():
            async with within(client.hold(names, ttl=TTL, wait=patience, **sharing)) as lock:
                with block("hold", asked, lock, **sharing) as check:
                    if not is_shared:
                        await application.commit(lock)
                    await keep_checking(check, random.choice([0, 0, 1, 4]))
            os.write(sys.stdout.fileno(), b".")
        await nap(0.8)


async def once() -> None:
    application = Application("once")

    async def work(lock: Any) -> None:
        nonlocal committed_token
        with block("once", asked, lock, run=run) as check:
            await application.commit(lock, run)
            committed_token = lock.token
            await check()

    while True:
        asked, committed_token = monotonic(), None
        run = str(int(asked * RUNS_PER_SECOND) - random.choice([0, 0, random.randrange(6)]))
        was_called = True
        try:
            with foreseen_errors():
                call = client.once("library-once", run, lambda lock: perform(work(lock)), ttl=TTL)
                was_called = await resolve(call)
        except lockfence.Error as error:
            # A failover can lose a commit that no standby had, so the checker judges this.
            if not committed_token or error.sqlstate != NOT_COMMITTED:
                raise
            facts = {"run": run, "token": committed_token}
            text = call_text(asked, "uncommitted", ["library-once"], facts)
            record("blocks", f"{text} {monotonic():.6f} no -\n")
        if not was_called:
            text = call_text(asked, "once", ["library-once"], {"run": run, "request": "none"})
            record("blocks", f"{text} {monotonic():.6f} ok done\n")
        await nap(2)


def serve(kind: str) -> Callable[[Any], Any]:
    """The work of `lead` or `share_out`. A lock is not asked for before its last work has ended."""
    began = monotonic()
    ended: dict[str, float] = {}

    async def work(lock: Any) -> None:
        try:
            with block(kind, ended.get(lock.name, began), lock) as check:
                await keep_checking(check, random.randrange(20))
        finally:
            ended[lock.name] = monotonic()

    return lambda lock: perform(work(lock))


async def lead() -> None:
    await resolve(client.lead("library-led", serve("lead"), ttl=TTL, grace=3))


async def share_out() -> None:
    await resolve(client.share_out("library-group", SHARDS, serve("share_out"), ttl=TTL))


async def persist(duty: Callable[[], Awaitable[None]]) -> None:
    try:
        await duty()
    except BaseException:
        traceback.print_exc()
    os._exit(1)


async def main() -> None:
    duties = [persist(duty) for duty in (hold, once, lead, share_out)]
    await asyncio.gather(*(d if IS_ASYNC else asyncio.to_thread(perform, d) for d in duties))


for logger in ("lockfence", "psycopg"):
    logging.getLogger(logger).setLevel(logging.ERROR)
asyncio.run(main())
