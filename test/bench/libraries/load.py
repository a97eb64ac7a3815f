"""The load driver for the Python library. It talks to Bench::Load as the one in C does.

Each task takes and releases its own lock: through the library, or with --pool by plain SQL calls.
"""

import argparse
import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from psycopg_pool import AsyncConnectionPool, ConnectionPool

import lockfence

HOLDER = "worker-7.eu-west.example:31337"
ACQUIRE = "SELECT lockfence.acquire(%s, %s)"
RELEASE = "SELECT lockfence.release(%s, %s)"


class Task:
    def __init__(self, number):
        self.name = f"jobs.billing.shard{number:032}"
        self.token = 0

    def record(self, token, started, latencies):
        assert token > self.token, f"{self.name} got token {token} after {self.token}"
        self.token = token
        latencies.append(time.monotonic() - started)


def requested_lengths():
    print("ready", flush=True)
    return map(float, sys.stdin)


def report(latencies, started):
    seconds = time.monotonic() - started
    latencies.sort()
    quantiles = (latencies[round(part * (len(latencies) - 1))] for part in (0.5, 0.99, 1))
    print(len(latencies), seconds, *quantiles, flush=True)


def serve_threads(tasks, cycle):
    def work(task, seconds, barrier, latencies):
        barrier.wait()
        while (now := time.monotonic()) < starts[-1] + seconds:
            task.record(cycle(task.name), now, latencies)

    starts = []
    with ThreadPoolExecutor(len(tasks)) as threads:
        for seconds in requested_lengths():
            # The clock starts when every thread is there.
            barrier = threading.Barrier(len(tasks), lambda: starts.append(time.monotonic()))
            latencies = []
            for each in [threads.submit(work, t, seconds, barrier, latencies) for t in tasks]:
                each.result()
            report(latencies, starts[-1])


async def serve_asyncio(tasks, cycle):
    async def work(task, end, latencies):
        while (now := time.monotonic()) < end:
            task.record(await cycle(task.name), now, latencies)

    lengths = requested_lengths()
    while (seconds := await asyncio.to_thread(next, lengths, None)) is not None:
        started, latencies = time.monotonic(), []
        await asyncio.gather(*(work(task, started + seconds, latencies) for task in tasks))
        report(latencies, started)


def threads_with_library(conninfo, tasks):
    def cycle(name):
        with locks.hold(name) as lock:
            return lock.token

    with lockfence.Client(conninfo, holder=HOLDER) as locks:
        serve_threads(tasks, cycle)


def threads_with_sql(conninfo, tasks, size):
    def call(statement, *arguments):
        with pool.connection() as connection:
            return connection.execute(statement, arguments, prepare=True).fetchone()[0]

    def cycle(name):
        token = call(ACQUIRE, name, HOLDER)
        assert call(RELEASE, name, token)
        return token

    with ConnectionPool(conninfo, min_size=size, kwargs={"autocommit": True}) as pool:
        pool.wait()
        serve_threads(tasks, cycle)


async def asyncio_with_library(conninfo, tasks):
    async def cycle(name):
        async with locks.hold(name) as lock:
            return lock.token

    async with lockfence.AsyncClient(conninfo, holder=HOLDER) as locks:
        await serve_asyncio(tasks, cycle)


async def asyncio_with_sql(conninfo, tasks, size):
    async def call(statement, *arguments):
        async with pool.connection() as connection:
            cursor = await connection.execute(statement, arguments, prepare=True)
            return (await cursor.fetchone())[0]

    async def cycle(name):
        token = await call(ACQUIRE, name, HOLDER)
        assert await call(RELEASE, name, token)
        return token

    pool = AsyncConnectionPool(conninfo, min_size=size, kwargs={"autocommit": True}, open=False)
    async with pool:
        await pool.wait()
        await serve_asyncio(tasks, cycle)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flavour", choices=["threads", "asyncio"])
    parser.add_argument("--postgres", required=True)
    parser.add_argument("--tasks", type=int, required=True)
    parser.add_argument("--pool", type=int)
    options = parser.parse_args()
    tasks = [Task(number) for number in range(options.tasks)]

    if options.flavour == "threads" and options.pool:
        threads_with_sql(options.postgres, tasks, options.pool)
    elif options.flavour == "threads":
        threads_with_library(options.postgres, tasks)
    elif options.pool:
        asyncio.run(asyncio_with_sql(options.postgres, tasks, options.pool))
    else:
        asyncio.run(asyncio_with_library(options.postgres, tasks))


main()
