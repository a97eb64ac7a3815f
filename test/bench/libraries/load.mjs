// The load driver for the Node.js library. It talks to Bench::Load as the one in C does.
// Each task takes and releases its own lock: through the library, or with --pool by plain SQL calls.
import assert from "node:assert";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";

const require = createRequire(new URL("../../../clients/node/", import.meta.url));
const { Client } = require("./dist");
const { Pool } = require("pg");

const HOLDER = "worker-7.eu-west.example:31337";
const ACQUIRE = { name: "acquire", text: "SELECT lockfence.acquire($1, $2) AS value" };
const RELEASE = { name: "release", text: "SELECT lockfence.release($1, $2) AS value" };

const now = () => performance.now() / 1000;

function withLibrary(server) {
    const locks = new Client({ ...server, holder: HOLDER });
    return {
        cycle: (name) => locks.hold(name, async (lock) => lock.token),
        close: () => locks.close(),
    };
}

function withSql(server, size) {
    const pool = new Pool({ ...server, max: size, idleTimeoutMillis: 0 });
    const call = async (statement, ...values) =>
        (await pool.query({ ...statement, values })).rows[0].value;
    return {
        async cycle(name) {
            const token = await call(ACQUIRE, name, HOLDER);
            assert(await call(RELEASE, name, token));
            return Number(token);
        },
        close: () => pool.end(),
    };
}

async function measure(side, tasks, seconds) {
    const started = now();
    const latencies = [];

    await Promise.all(
        tasks.map(async (task) => {
            for (let begun = now(); begun < started + seconds; begun = now()) {
                const token = await side.cycle(task.name);
                assert(token > task.token);
                task.token = token;
                latencies.push(now() - begun);
            }
        }),
    );
    const elapsed = now() - started;
    latencies.sort((a, b) => a - b);
    const quantile = (part) => latencies[Math.round(part * (latencies.length - 1))];
    return [latencies.length, elapsed, ...[0.5, 0.99, 1].map(quantile)].join(" ");
}

const text = { type: "string" };
const options = parseArgs({ options: { postgres: text, tasks: text, pool: text } }).values;
const { dbname, ...address } = Object.fromEntries(
    options.postgres.split(" ").map((setting) => setting.split("=")),
);
const server = { ...address, database: dbname };
const side = options.pool ? withSql(server, Number(options.pool)) : withLibrary(server);
const tasks = Array.from({ length: Number(options.tasks) }, (_, number) => ({
    name: `jobs.billing.shard${String(number).padStart(32, "0")}`,
    token: 0,
}));

console.log("ready");
for await (const seconds of createInterface({ input: process.stdin })) {
    console.log(await measure(side, tasks, Number(seconds)));
}
await side.close();
