// What only Node.js can get wrong. Connects with libpq's variables.
import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { createRequire } from "node:module";
import test from "node:test";

const require = createRequire(new URL("../../clients/node/", import.meta.url));
const { BadValue, Client, LockLost } = require("./");
const pg = require("pg");

function withClient(name, body) {
    test(name, async () => {
        const locks = new Client();
        const pool = new pg.Pool({ max: 1 });
        try {
            await body(locks, pool, name);
        } finally {
            await locks.close();
            await pool.end();
        }
    });
}

withClient("a failed block tells what it started", async (locks, _, name) => {
    let signal = await locks.hold(name, (lock) => lock.signal);
    assert.equal(signal.aborted, false);

    const work = (lock) => {
        signal = lock.signal;
        throw new RangeError();
    };
    await assert.rejects(locks.hold(name, work), RangeError);
    assert.ok(signal.reason instanceof LockLost);
});

withClient("a leader that steps down tells what it started", async (locks, _, name) => {
    const signals = [];

    await locks.lead(name, async (lock) => {
        if (signals.push(lock.signal) === 1) return;
        assert.ok(signals[0].aborted);
        await locks.close();
    });
});

withClient("a leader whose signal aborts can write no more", async (locks, pool, name) => {
    const controller = new AbortController();

    await locks.lead(name, { signal: controller.signal }, async (lock) => {
        await locks.hold("another", { signal: controller.signal }, () => {});
        controller.abort();
        await assert.rejects(
            lock.transaction(pool, () => {}),
            LockLost,
        );
    });
});

withClient("work that would not run is refused", async (locks, _, name) => {
    for (const work of [
        function* () {},
        async function* () {},
        () => (function* () {})(),
        undefined,
    ]) {
        await assert.rejects(locks.once(name, "run", work), BadValue);
    }
});

withClient("a query that comes after its transaction is refused", async (locks, pool, name) => {
    await locks.hold(name, async (lock) => {
        const db = await lock.transaction(pool, (given) => given);
        await assert.rejects(db.query("SELECT 1"), { sqlstate: "25P01" });
    });
});

withClient("work that is not awaited is not committed in part", async (locks, pool, name) => {
    const insertTwo = async (db) => {
        await db.query("INSERT INTO parts VALUES (1)");
        await db.query("INSERT INTO parts VALUES (2)");
    };

    await pool.query("CREATE TABLE parts (part int)");
    await locks.hold(name, (lock) =>
        assert.rejects(
            lock.transaction(pool, (db) => void insertTwo(db).catch(() => {})),
            { sqlstate: "25P02" },
        ),
    );
    assert.equal((await pool.query("TABLE parts")).rowCount, 0);
});

withClient("the work cannot give its connection back early", async (locks, pool, name) => {
    await locks.hold(name, (lock) =>
        lock.transaction(pool, (db) => {
            db.release();
            assert.equal(pool.idleCount, 0);
        }),
    );
    assert.equal(pool.idleCount, 1);
});

// As those of axios and the AWS SDK, these errors do not say why they were aborted.
withClient("a leader outlives any library's error for an abort", async (locks, pool, name) => {
    const errors = ["CanceledError", "AbortError", "RangeError"];
    const leading = locks.lead(name, async (lock) => {
        await pool.query("SELECT lockfence.force_release($1)", [name]);
        await assert.rejects(
            lock.transaction(pool, () => {}),
            LockLost,
        );
        throw Object.assign(new Error(), { name: errors.shift() });
    });

    await assert.rejects(leading, { name: "RangeError" });
});

withClient("listeners do not pile up", async (locks, pool, name) => {
    const { signal } = new AbortController();
    const guardAgain = (lock) =>
        lock.transaction(pool, async (db) => {
            await lock.guard(db);
            return [db.listenerCount("error"), getEventListeners(signal, "abort").length];
        });
    const tasks = Array.from({ length: 20 }, () => locks.hold(name, { signal }, guardAgain));

    assert.deepEqual(await Promise.all(tasks), Array(20).fill([1, 1]));
    assert.equal(getEventListeners(signal, "abort").length, 0);
});

withClient("a pool's options and a URL are addresses", async (_, __, name) => {
    const { options } = new pg.Pool({ user: "guarded", password: "secret" });

    for (const address of [
        options,
        new URL("postgresql:///postgres?user=guarded&password=secret"),
    ]) {
        const locks = new Client(address);
        assert.equal(await locks.leader(name), null);
        await locks.close();
    }
});
