"""Usage: worker.py threads|asyncio

Makes the calls that a scenario asks for. Lockfence::Scenarios::Worker describes the commands and
the events. Each command is written once, as a coroutine. With threads none of them ever suspends.
"""

import asyncio
import ctypes
import datetime
import itertools
import json
import logging
import os
import queue
import random
import signal
import sys
import threading
import time
import types
import warnings

import psycopg
import psycopg_pool

import lockfence

clients = {}
scopes = {}
cancellers = {}
block_numbers = itertools.count(1)
main_jobs = queue.SimpleQueue()


class WorkFailed(Exception):
    pass


def start_thread(function):
    threading.Thread(target=function, daemon=True).start()


class Threads:
    Client, Connection, Pool = lockfence.Client, psycopg.Connection, psycopg_pool.ConnectionPool
    Inbox = queue.SimpleQueue

    def run(self, coroutine):
        try:
            coroutine.send(None)
        except StopIteration as end:
            return end.value
        raise AssertionError("a command was suspended")

    def post(self, function):
        function()

    # Only the main thread can be interrupted.
    def spawn(self, coroutine, cancellable):
        (main_jobs.put if cancellable else start_thread)(lambda: self.run(coroutine))

    def canceller(self):
        return lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    async def result(self, value):
        return value

    async def within(self, manager, body):
        with manager as entered:
            return await body(entered)

    def work(self, body):
        return lambda lock: self.run(body(lock))

    def watch(self, lock, tell):
        start_thread(lambda: lock.lost.wait() and tell())

    # A call through PyDLL keeps the interpreter's lock, so that no thread runs.
    def stall(self, fifo):
        os.close(ctypes.PyDLL(None).open(fifo.encode(), os.O_RDONLY))

    def on_main_thread(self, job):
        job()


class Asyncio:
    Client, Connection = lockfence.AsyncClient, psycopg.AsyncConnection
    Pool, Inbox = psycopg_pool.AsyncConnectionPool, asyncio.Queue

    def __init__(self):
        self.loop = asyncio.new_event_loop()
        self.tasks = set()
        start_thread(self.loop.run_forever)

    def run(self, coroutine):
        return asyncio.run(coroutine)

    def post(self, function):
        self.loop.call_soon_threadsafe(function)

    def spawn(self, coroutine, cancellable):
        task = self.loop.create_task(coroutine)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def canceller(self):
        return asyncio.current_task().cancel

    async def result(self, value):
        return await value

    async def within(self, manager, body):
        async with manager as entered:
            return await body(entered)

    def work(self, body):
        return body

    # The block is told by being cancelled.
    def watch(self, lock, tell):
        pass

    def stall(self, fifo):
        os.close(os.open(fifo, os.O_RDONLY))

    def on_main_thread(self, job):
        main_jobs.put(job)


flavour = {"threads": Threads, "asyncio": Asyncio}[sys.argv[1]]()


def emit(command, event, **fields):
    line = json.dumps({"id": command["id"], "event": event, "at": time.time(), **fields})
    os.write(1, f"{line}\n".encode())


def describe(error):
    if isinstance(error, (asyncio.CancelledError, KeyboardInterrupt)):
        kind = "Cancelled"
    elif isinstance(error, (psycopg.Error, psycopg_pool.PoolTimeout)):
        kind = "DriverError"
    else:
        kind = type(error).__name__
    return {"error": kind, "sqlstate": getattr(error, "sqlstate", None), "text": str(error)[:300]}


def options(command):
    def value(given):
        if not isinstance(given, dict):
            return given
        if "timedelta" in given:
            return datetime.timedelta(seconds=given["timedelta"])
        return float(given["float"]) if "float" in given else given["verbatim"]

    return {name: value(given) for name, given in command.get("options", {}).items()}


def inner(scope, **fields):
    fields.update(number=next(block_numbers), inbox=flavour.Inbox())
    return types.SimpleNamespace(**{**vars(scope), **fields})


async def perform(scope, command):
    return await OPERATIONS[command["op"]](scope, command)


async def report(scope, command):
    """Performs a command and tells how it ended. Returns the exception, if there was one."""
    try:
        if command.get("cancellable"):
            cancellers[command["id"]] = flavour.canceller()
        if "cancel_within" in command:
            flavour.loop.call_later(random.random() * command["cancel_within"], flavour.canceller())
        value = await perform(scope, command)
    except (Exception, asyncio.CancelledError, KeyboardInterrupt) as error:
        emit(command, "ended", **describe(error))
        return error
    finally:
        cancellers.pop(command["id"], None)
    emit(command, "ended", value=value)
    return None


async def serve(scope):
    """Performs a block's commands. Unless it is obedient, it goes on when it is told to stop."""
    while True:
        try:
            command = await flavour.result(scope.inbox.get())
            if command["op"] == "leave":
                return command.get("value")
            if command["op"] == "raise":
                raise WorkFailed(command["text"])
            error = await report(scope, command)
            if error and (command.get("uncaught") or describe(error)["error"] == "Cancelled"):
                raise error
        except asyncio.CancelledError:
            if not scope.lock.lost.is_set():
                raise
            scope.tell()
            if scope.obedient:
                raise


async def block(scope, command, **facts):
    if "script" in command:
        return await sequence(scope, command)
    scopes[scope.number] = scope
    emit(command, "entered", block=scope.number, **facts)
    try:
        return await serve(scope)
    finally:
        del scopes[scope.number]
        emit(command, "left", block=scope.number)


def locked(outer, command):
    async def body(lock):
        scope = inner(outer, lock=lock, obedient=command.get("obedient"))

        def tell():
            emit(command, "told", block=scope.number)
            if scope.obedient:
                scope.inbox.put_nowait({"op": "leave"})

        scope.tell = tell
        if "script" not in command:
            flavour.watch(lock, tell)
        return await block(scope, command, token=lock.token, name=lock.name, names=list(lock.names))

    return body


async def sequence(scope, command):
    value = None
    for step in command["script"]:
        value = await perform(scope, step)
    return value


async def connect(_, command):
    address = command.get("url") or psycopg.conninfo.make_conninfo(**command["address"])
    client = types.SimpleNamespace(pool=None, connection=None)
    client.locks = flavour.Client(address, **options(command))
    clients[command["client"]] = client


async def open_application(scope, command):
    await close_application(scope.client)
    address = psycopg.conninfo.make_conninfo(**command["address"])
    scope.client.pool = flavour.Pool(address, min_size=2, timeout=600, open=False)
    await flavour.result(scope.client.pool.open())
    scope.client.connection = await flavour.result(flavour.Connection.connect(address))


async def close_application(client):
    for resource in client.pool, client.connection:
        if resource is not None:
            await flavour.result(resource.close())


async def close(scope, _):
    await flavour.result(scope.client.locks.close())


async def clean_up(scope, command):
    for other in list(scopes.values()):
        if other.client is scope.client:
            other.inbox.put_nowait({"op": "leave"})
    await close(scope, command)
    await close_application(scope.client)


async def hold(scope, command):
    manager = scope.client.locks.hold(command["names"], **options(command))
    return await flavour.within(manager, locked(scope, command))


def with_work(method, *arguments):
    async def operation(scope, command):
        work = flavour.work(locked(scope, command))
        call = getattr(scope.client.locks, method)
        given = [command[name] for name in arguments]
        return await flavour.result(call(*given, work, **options(command)))

    return operation


async def leader(scope, command):
    return await flavour.result(scope.client.locks.leader(command["name"]))


async def check(scope, _):
    await flavour.result(scope.lock.check())


async def progress(scope, _):
    scope.lock.progress()


async def transaction(scope, command):
    source = getattr(scope.client, command.get("on", "pool"))
    manager = scope.lock.transaction(source, **options(command))
    return await flavour.within(manager, lambda db: block(inner(scope, db=db), command))


async def own_transaction(scope, command):
    db = scope.client.connection
    body = inner(scope, db=db)
    return await flavour.within(db.transaction(), lambda _: block(body, command))


async def guard(scope, command):
    await flavour.result(scope.lock.guard(scope.client.connection, **options(command)))


async def autocommit(scope, _):
    if isinstance(flavour, Threads):
        scope.client.connection.autocommit = True
    else:
        await scope.client.connection.set_autocommit(True)


async def sql(scope, command):
    cursor = await flavour.result(scope.db.execute(command["text"], prepare=False))
    return (await flavour.result(cursor.fetchone()))[0] if cursor.description else None


async def stall(_, command):
    flavour.stall(command["fifo"])


async def cancel(_, command):
    cancellers[command["call"]]()


async def fork(scope, command):
    """The child reports on each step, and then exits as programs do, through any open block."""

    async def steps():
        for step in command["script"]:
            await report(scope, {**step, "id": command["child"]})

    def job():
        child = os.fork()
        if child == 0:
            flavour.run(steps())
            sys.exit(0)
        emit({"id": command["child"]}, "exited", status=os.waitpid(child, 0)[1])

    flavour.on_main_thread(job)


OPERATIONS = {
    "once": with_work("once", "name", "run"),
    "lead": with_work("lead", "name"),
    "share_out": with_work("share_out", "group", "names"),
    **{
        operation.__name__: operation
        for operation in (
            connect,
            open_application,
            close,
            clean_up,
            hold,
            leader,
            check,
            progress,
            transaction,
            own_transaction,
            guard,
            autocommit,
            sql,
            sequence,
            stall,
            cancel,
            fork,
        )
    },
}


def dispatch(command):
    if "in" not in command:
        scope = types.SimpleNamespace(client=clients.get(command["client"]))
    elif (scope := scopes.get(command["in"])) is None:
        emit(command, "ended", error="BlockHasEnded")
        return
    elif not command.get("beside"):
        scope.inbox.put_nowait(command)
        return
    for _ in range(command.get("times", 1)):
        flavour.spawn(report(scope, command), command.get("cancellable"))


def read_commands():
    for line in open(0, closefd=False, encoding="utf-8"):
        flavour.post(lambda line=line: [dispatch(command) for command in json.loads(line)])
    main_jobs.put(None)


# The driver and the library warn of the connections that the scenarios break.
for logger in "psycopg", "lockfence":
    logging.getLogger(logger).setLevel(logging.ERROR)

# From 3.12, Python warns of any fork beside threads, which one scenario is about.
warnings.filterwarnings("ignore", ".*is multi-threaded, use of fork")
signal.signal(signal.SIGINT, signal.default_int_handler)
start_thread(read_commands)
for job in iter(main_jobs.get, None):
    job()
