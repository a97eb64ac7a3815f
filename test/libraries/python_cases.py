"""What only Python can get wrong. Connects with libpq's variables."""

import asyncio
import contextlib
import gc
import logging
import os
import threading
import time
import unittest

import psycopg

import lockfence

HOUR = 3600
PATIENCE = 90


class Case(unittest.TestCase):
    def setUp(self):
        self.db = self.enterContext(psycopg.connect(autocommit=True))
        self.locks = self.enterContext(lockfence.Client())
        self.name = self.id()

    def count(self, view):
        query = f"SELECT count(*) FROM lockfence.{view} WHERE name = %s"
        return self.db.execute(query, [self.name]).fetchone()[0]

    def await_count(self, view, expected):
        deadline = time.monotonic() + PATIENCE
        while self.count(view) != expected:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)

    def force_release(self):
        self.db.execute("SELECT lockfence.force_release(%s)", [self.name])


class Threads(Case):
    def test_a_failed_block_tells_what_it_started(self):
        with self.locks.hold(self.name) as lock:
            lost = lock.lost
        self.assertFalse(lost.is_set())
        with self.assertRaises(KeyError), self.locks.hold(self.name) as lock:
            lost = lock.lost
            raise KeyError
        self.assertTrue(lost.is_set())

    def test_a_leader_that_steps_down_tells_what_it_started(self):
        events = []

        def work(lock):
            events.append(lock.lost)
            if len(events) == 2:
                self.assertTrue(events[0].is_set())
                self.locks.close()

        self.locks.lead(self.name, work)

    def test_work_that_would_not_run_is_refused(self):
        def generator(lock):
            yield

        async def coroutine(lock):
            pass

        for work in generator, coroutine, lambda lock: generator(lock):
            self.assertRaises(lockfence.BadValue, self.locks.once, self.name, "run", work)
        self.assertEqual(self.count("runs"), 0)

    def test_psycopg_cannot_swallow_a_rollback(self):
        def work(lock):
            with lock.transaction(self.db):
                raise psycopg.Rollback

        self.assertRaisesRegex(lockfence.Error, "rolled", self.locks.once, self.name, "run", work)
        self.assertEqual(self.count("runs"), 0)

    def test_a_transaction_works_in_a_pipeline(self):
        def work(lock):
            with self.db.pipeline(), lock.transaction(self.db, complete=True):
                self.db.execute("SELECT 1")

        self.assertTrue(self.locks.once(self.name, "run", work))

    def test_a_transaction_that_a_pipeline_has_begun_is_noticed(self):
        with psycopg.connect() as db, self.locks.hold(self.name) as lock, db.pipeline():
            db.execute("SELECT 1")
            with self.assertRaisesRegex(lockfence.Error, "already"), lock.transaction(db):
                pass

    def test_a_connection_may_have_any_kind_of_cursor(self):
        class Cursor(psycopg.Cursor):
            def execute(self, *_, **__):
                raise TypeError("like RawCursor, this takes other placeholders")

        self.db.cursor_factory = Cursor
        with self.locks.hold(self.name) as lock, lock.transaction(self.db):
            lock.guard(self.db)

    def test_a_connection_that_another_thread_is_using_stays_open(self):
        blocker = self.enterContext(psycopg.connect(autocommit=True))
        blocker.execute("SELECT pg_advisory_lock(1)")
        reader = threading.Thread(target=self.db.execute, args=["SELECT pg_advisory_lock(1)"])
        transaction = self.db.transaction

        def unblock():
            blocker.execute("SELECT pg_advisory_unlock(1) FROM pg_sleep(0.2)")

        @contextlib.contextmanager
        def transaction_and_then_a_query():
            with transaction() as inner:
                yield inner
            reader.start()
            while self.db.info.transaction_status.name != "ACTIVE":
                time.sleep(0.02)
            threading.Thread(target=unblock).start()

        self.db.transaction = transaction_and_then_a_query
        with self.locks.hold(self.name) as lock, lock.transaction(self.db):
            pass
        self.assertFalse(self.db.closed)
        reader.join()

    def test_an_abandoned_block_is_collected_on_any_thread(self):
        def stream():
            with self.locks.hold(self.name, ttl=HOUR):
                yield

        gc.disable()
        self.addCleanup(gc.enable)
        cycle = [stream()]
        next(cycle[0])
        cycle.append(cycle)
        del cycle
        self.locks._runtimes[os.getpid()]._loop.call_soon_threadsafe(gc.collect)
        self.await_count("grants", 0)

    def test_an_error_shows_no_password(self):
        for text in "postgres:/app:hunter2@db", "postgresql://app:hunter2%zz@db", "a b=hunter2":
            with self.assertRaises(lockfence.BadValue) as raised:
                lockfence.Client(text)
            self.assertNotIn("hunter2", str(raised.exception))
            self.assertTrue(raised.exception.__suppress_context__)

    def test_an_address_from_a_file_may_end_in_crlf(self):
        with lockfence.Client("postgresql:///postgres\r\n") as locks:
            self.assertIsNone(locks.leader(self.name))

    def test_a_thread_may_outlive_the_client(self):
        with self.assertRaises(lockfence.LockLost), self.locks.hold(self.name) as lock:
            closer = threading.Thread(target=self.locks.close)
            closer.start()
            self.assertTrue(lock.lost.wait(PATIENCE))
        closer.join()
        self.assertEqual(self.count("grants"), 0)


class Asyncio(Case):
    def test_the_end_of_asyncio_run_releases(self):
        locks = lockfence.AsyncClient()
        tasks = []

        async def hold(is_in):
            async with locks.hold(self.name, ttl=HOUR):
                is_in.set()
                await asyncio.sleep(HOUR)

        async def main():
            is_in = asyncio.Event()
            tasks.extend(asyncio.create_task(hold(is_in)) for _ in range(2))
            await is_in.wait()
            while not self.count("waiters"):
                await asyncio.sleep(0.02)

        # The client serves one loop after another.
        for _ in range(2):
            asyncio.run(main())
            self.await_count("waiters", 0)
            self.await_count("grants", 0)
        asyncio.run(locks.close())

    def test_a_block_that_finds_its_loss_can_clean_up(self):
        steps = []

        async def main():
            db = await psycopg.AsyncConnection.connect()
            async with db, lockfence.AsyncClient() as locks, locks.hold(self.name) as lock:
                self.force_release()
                try:
                    async with lock.transaction(db):
                        steps.append("wrote")
                finally:
                    await asyncio.sleep(0)
                    await asyncio.sleep(0)
                    steps.append("cleaned up")

        self.assertRaises(lockfence.LockLost, asyncio.run, main())
        self.assertEqual(steps, ["cleaned up"])

    def test_a_transaction_is_refused_within_another_that_is_busy(self):
        async def inner(lock, db):
            with self.assertRaisesRegex(lockfence.Error, "already"):
                async with lock.transaction(db):
                    pass

        async def main():
            db = await psycopg.AsyncConnection.connect()
            async with db, lockfence.AsyncClient() as locks, locks.hold(self.name) as lock:
                async with lock.transaction(db):
                    await asyncio.gather(db.execute("SELECT pg_sleep(0.1)"), inner(lock, db))

        asyncio.run(main())

    def test_a_query_that_a_loss_cancels_leaves_no_transaction(self):
        async def main():
            db = await psycopg.AsyncConnection.connect()
            async with lockfence.AsyncClient() as locks:
                with self.assertRaises(lockfence.LockLost):
                    async with locks.hold(self.name, ttl=3) as lock, lock.transaction(db):
                        self.force_release()
                        await db.execute("SELECT pg_sleep(%s)", [PATIENCE])
            status = db.info.transaction_status.name
            await db.close()
            return status

        self.assertIn(asyncio.run(main()), ("IDLE", "UNKNOWN"))


# Early versions of psycopg warn of a cancelled query.
logging.getLogger("psycopg").setLevel(logging.ERROR)
unittest.main()
