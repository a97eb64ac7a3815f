// A client of the chaos run that uses the Node.js library. library_client.py describes both.
import { appendFileSync, readlinkSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import { userInfo } from "node:os";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

const require = createRequire(new URL("../../clients/node/", import.meta.url));
const lockfence = require("./");
const pg = require("pg");

const [DIRECTORY, NAME, LAUNCH, HOST, ...PORTS] = process.argv.slice(2);
const ADDRESS = { host: HOST, database: "postgres", user: userInfo().username };
const TTL = 1;
const LEASE = { ttl: `${TTL}s` };
const RUNS_PER_SECOND = 2;
const NOT_COMMITTED = "25P02";
const HELD = [0, 1, 2].map((number) => `library-held-${number}`);
const SHARDS = [0, 1, 2, 3].map((number) => `library-shard-${number}`);

const READ = "SELECT coalesce(max(count), 0) + 1 FROM guarded_counter WHERE key = $1";
const STORE = `INSERT INTO guarded_counter AS c VALUES ($1, $2, 1, $3) ON CONFLICT (key) DO UPDATE
SET count = excluded.count, fence_token = excluded.fence_token, version = c.version + 1
RETURNING version`;
const WORK = `INSERT INTO run_work AS w VALUES ($1, $2, 1)
ON CONFLICT (name, run) DO UPDATE SET times = w.times + 1 RETURNING times`;

const client = new lockfence.Client({
    ...ADDRESS,
    host: PORTS.map(() => HOST).join(),
    port: PORTS.join(),
    holder: NAME,
});
let requests = 0;

class WorkFailed extends Error {}

const now = () => (Number(process.hrtime.bigint()) / 1e9).toFixed(6);
const below = (limit) => Math.floor(Math.random() * limit);
const oneOf = (...choices) => choices[below(choices.length)];
const nap = (longest) => sleep(Math.random() * longest * 1000);

// pg has no class for a broken connection.
function allowForeseen(error) {
    const { Busy, LockLost, Unavailable } = lockfence;
    const foreseen = [Busy, LockLost, Unavailable, pg.DatabaseError, WorkFailed, Error];
    if (!foreseen.includes(error.constructor)) throw error;
}

function record(file, text) {
    appendFileSync(`${DIRECTORY}/history/library.${NAME}.${LAUNCH}.${file}`, text);
}

function callText(start, kind, names, facts) {
    const stated = Object.entries(facts).flatMap(([key, value]) =>
        value ? `${key}=${value}` : [],
    );
    return `${start} ${kind} ${names} ${stated.join(" ")} library=node by=${NAME}.${LAUNCH} =>`;
}

// Records a block, and gives its work a way of calling `check`.
async function block(kind, asked, lock, facts, work) {
    const entered = now();
    let checked;
    try {
        await work(async () => {
            const began = now();
            await lock.check();
            checked = began;
        });
    } finally {
        const request = `${NAME}.${LAUNCH}.${requests++}`;
        const call = callText(asked, kind, lock.names, { ...facts, checked, ttl: TTL, request });
        record("blocks", `${call} ${entered} ok ${lock.token}\n`);
    }
}

async function keepChecking(check, times) {
    await check();
    for (let time = 0; time < times; time++) {
        await nap(0.2);
        await check();
    }
}

// A connection of the work's own, which follows the link "primary".
class Application {
    constructor(file) {
        this.file = file;
    }

    async connect() {
        const port = PORTS["abc".indexOf(readlinkSync(`${DIRECTORY}/primary`))];
        const db = new pg.Client({ ...ADDRESS, port });
        db.on("error", () => {});
        // PostgreSQL warns of a commit that no standby has.
        db.on("notice", () => (this.isUnconfirmed = true));
        await db.connect();
        return db;
    }

    // Increments the lock's counter, or does the run's work.
    async commit(lock, run) {
        const facts = { guarded: 1, token: lock.token, run };
        let outcome;
        this.db ??= await this.connect();
        try {
            await lock.transaction(this.db, { complete: run !== undefined }, async (db) => {
                const ask = async (text, ...values) =>
                    (await db.query({ text, values, rowMode: "array" })).rows[0][0];
                if (run === undefined) {
                    facts.count = await ask(READ, lock.name);
                    await nap(oneOf(0.02, 0.02, TTL));
                    facts.version = await ask(STORE, lock.name, facts.count, lock.token);
                } else {
                    facts.times = await ask(WORK, lock.name, run);
                }
                if (Math.random() < 0.1) throw new WorkFailed();
                record(this.file, callText(now(), "transaction", [lock.name], facts));
                outcome = "unknown error";
                this.isUnconfirmed = false;
            });
            outcome = this.isUnconfirmed ? "unknown unconfirmed" : "ok -";
        } catch (error) {
            if (!(error instanceof WorkFailed)) {
                this.db.end();
                this.db = undefined;
            }
            throw error;
        } finally {
            if (outcome) record(this.file, ` ${now()} ${outcome}\n`);
        }
    }
}

async function hold() {
    const application = new Application("hold");
    for (;;) {
        const first = below(HELD.length);
        const names = [...HELD, ...HELD].slice(first, first + oneOf(1, 1, 2));
        const shared = names.length === 1 && Math.random() < 0.5;
        const maxHolders = shared ? 2 : undefined;
        const options = { ...LEASE, wait: oneOf("0s", "2s", undefined), shared, maxHolders };
        const asked = now();
        const work = (lock) =>
            block("hold", asked, lock, { shared, max_holders: maxHolders }, async (check) => {
                if (!shared) await application.commit(lock);
                await keepChecking(check, oneOf(0, 0, 1, 4));
            });
        await client.hold(names, options, work).then(() => writeSync(1, "."), allowForeseen);
        await nap(0.8);
    }
}

async function once() {
    const application = new Application("once");
    for (;;) {
        const asked = now();
        const run = String(Math.floor(asked * RUNS_PER_SECOND) - oneOf(0, 0, below(6)));
        let committedToken;
        const work = (lock) =>
            block("once", asked, lock, { run }, async (check) => {
                await application.commit(lock, run);
                committedToken = lock.token;
                await check();
            });
        // A failover can lose a commit that no standby had, so the checker judges this.
        const allow = (error) => {
            if (!committedToken || error.sqlstate !== NOT_COMMITTED) return allowForeseen(error);
            const facts = { run, token: committedToken };
            const text = callText(asked, "uncommitted", ["library-once"], facts);
            record("blocks", `${text} ${now()} no -\n`);
        };
        if ((await client.once("library-once", run, LEASE, work).catch(allow)) === false) {
            const text = callText(asked, "once", ["library-once"], { run, request: "none" });
            record("blocks", `${text} ${now()} ok done\n`);
        }
        await nap(2);
    }
}

// The work of `lead` or `shareOut`. A lock is not asked for before its last work has ended.
function serve(kind) {
    const began = now();
    const ended = new Map();
    return (lock) =>
        block(kind, ended.get(lock.name) ?? began, lock, {}, (check) =>
            keepChecking(check, below(20)),
        ).finally(() => ended.set(lock.name, now()));
}

await Promise.race([
    hold(),
    once(),
    client.lead("library-led", { ...LEASE, grace: "3s" }, serve("lead")),
    client.shareOut("library-group", SHARDS, LEASE, serve("share_out")),
]);
process.exit(1);
