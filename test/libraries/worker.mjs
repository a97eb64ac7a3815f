// Makes the calls that a scenario asks for. Lockfence::Scenarios::Worker describes the commands and
// the events.
import { EventEmitter, on } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import process from "node:process";
import { createInterface } from "node:readline";

const require = createRequire(new URL("../../clients/node/", import.meta.url));
const lockfence = require("./");
const pg = require("pg");

const DURATIONS = ["ttl", "wait", "grace", "progress_timeout"];

const clients = new Map();
const scopes = new Map();
const cancellers = new Map();
let lastBlock = 0;

class WorkFailed extends Error {}
class Cancelled extends Error {}

function emit(command, event, fields) {
    const line = JSON.stringify({ id: command.id, event, at: Date.now() / 1000, ...fields });
    process.stdout.write(`${line}\n`);
}

function kindOf(error) {
    if (error.constructor === lockfence.LockfenceError) return "Error";
    if (error instanceof pg.DatabaseError || error.constructor === Error) return "DriverError";
    return error.constructor.name;
}

function options(command) {
    const entries = Object.entries(command.options ?? {}).map(([name, given]) => {
        const isSeconds = DURATIONS.includes(name) && typeof given === "number";
        const value = isSeconds ? `${given * 1000}ms` : (given?.verbatim ?? given);
        return [name.replace(/_(.)/g, (_, letter) => letter.toUpperCase()), value];
    });
    return Object.fromEntries(entries);
}

function settings({ dbname, port, ...others }) {
    return { database: dbname, port: /,/.test(port) ? port : Number(port), ...others };
}

function inner(scope, fields) {
    return { ...scope, ...fields, number: ++lastBlock, inbox: new EventEmitter() };
}

// Performs a command and tells how it ended. Returns the exception, if there was one.
async function report(outer, command) {
    let scope = outer;
    if (command.cancellable || command.cancel_within) {
        const controller = new AbortController();
        const cancel = () => controller.abort(new Cancelled());
        cancellers.set(command.id, cancel);
        if (command.cancel_within) setTimeout(cancel, Math.random() * command.cancel_within * 1000);
        scope = { ...outer, signal: controller.signal };
    }
    try {
        emit(command, "ended", { value: await operations[command.op](scope, command) });
        return undefined;
    } catch (error) {
        const sqlstate = error.sqlstate ?? error.code;
        emit(command, "ended", {
            error: kindOf(error),
            sqlstate,
            text: error.message.slice(0, 300),
        });
        return error;
    }
}

async function serve(scope) {
    try {
        for await (const [command] of on(scope.inbox, "command", { signal: scope.signal })) {
            if (command.op === "leave") return command.value;
            if (command.op === "raise") throw new WorkFailed(command.text);
            const error = await report(scope, command);
            if (error && command.uncaught) throw error;
        }
    } catch (error) {
        throw error.name === "AbortError" ? error.cause : error;
    }
}

async function block(scope, command, facts) {
    if (command.script) return operations.sequence(scope, command);
    scopes.set(scope.number, scope);
    emit(command, "entered", { block: scope.number, ...facts });
    try {
        return await serve(scope);
    } finally {
        scopes.delete(scope.number);
        emit(command, "left", { block: scope.number });
    }
}

// Unless it is obedient, the block goes on when it is told to stop.
function locked(outer, command) {
    return (lock) => {
        const scope = inner(outer, { lock });
        const tell = () => {
            emit(command, "told", { block: scope.number });
            if (command.obedient) scope.inbox.emit("command", { op: "leave" });
        };
        if (!command.script) lock.signal.addEventListener("abort", tell);
        return block(scope, command, { token: lock.token, name: lock.name, names: lock.names });
    };
}

async function closeApplication(client) {
    await client.pool?.end();
    await client.connection?.end();
}

const operations = {
    connect(_, command) {
        const address = command.url ? { connectionString: command.url } : settings(command.address);
        const locks = new lockfence.Client({ ...address, ...options(command) });
        clients.set(command.client, { locks });
    },

    // A pool's idle connections are the application's to look after. Nothing here listens for the
    // errors of a connection that the library is using.
    async open_application({ client }, command) {
        await closeApplication(client);
        client.pool = new pg.Pool({ ...settings(command.address), max: 2 }).on("error", () => {});
        client.connection = new pg.Client(settings(command.address));
        await client.connection.connect();
    },

    close: ({ client }) => client.locks.close(),

    async clean_up({ client }) {
        for (const scope of scopes.values()) {
            if (scope.client === client) scope.inbox.emit("command", { op: "leave" });
        }
        await client.locks.close();
        await closeApplication(client);
    },

    hold(scope, command) {
        const given = { ...options(command), signal: scope.signal };
        return scope.client.locks.hold(command.names, given, locked(scope, command));
    },

    once(scope, command) {
        const given = { ...options(command), signal: scope.signal };
        return scope.client.locks.once(command.name, command.run, given, locked(scope, command));
    },

    lead: (scope, command) =>
        scope.client.locks.lead(command.name, options(command), locked(scope, command)),

    share_out: (scope, command) =>
        scope.client.locks.shareOut(
            command.group,
            command.names,
            options(command),
            locked(scope, command),
        ),

    leader: ({ client }, command) => client.locks.leader(command.name),

    check: ({ lock }) => lock.check(),

    progress: ({ lock }) => lock.progress(),

    aborted: ({ lock }) => lock.signal.aborted,

    transaction: (scope, command) =>
        scope.lock.transaction(scope.client[command.on ?? "pool"], options(command), (db) =>
            block(inner(scope, { db }), command),
        ),

    async own_transaction(scope, command) {
        const db = scope.client.connection;
        await db.query("BEGIN");
        try {
            await block(inner(scope, { db }), command);
        } catch (error) {
            await db.query("ROLLBACK");
            throw error;
        }
        await db.query("COMMIT");
    },

    guard: ({ lock, client }, command) => lock.guard(client.connection, options(command)),

    // pg knows no other mode.
    autocommit() {},

    async sql({ db }, command) {
        return (await db.query({ text: command.text, rowMode: "array" })).rows[0]?.[0];
    },

    async sequence(scope, command) {
        let value;
        for (const step of command.script) value = await operations[step.op](scope, step);
        return value;
    },

    stall(_, command) {
        readFileSync(command.fifo);
    },

    cancel: (_, command) => cancellers.get(command.call)(),
};

function dispatch(command) {
    const scope =
        "in" in command ? scopes.get(command.in) : { client: clients.get(command.client) };
    if (!scope) {
        emit(command, "ended", { error: "BlockHasEnded" });
    } else if ("in" in command && !command.beside) {
        scope.inbox.emit("command", command);
    } else {
        for (let copy = 0; copy < (command.times ?? 1); copy++) void report(scope, command);
    }
}

// The library warns of the connections that the scenarios break.
process.removeAllListeners("warning").on("warning", (warning) => {
    if (warning.name !== "LockfenceWarning") console.error(warning.stack);
});
createInterface({ input: process.stdin }).on("line", (line) => JSON.parse(line).forEach(dispatch));
