/** A transaction on pg that has a connection to itself, and either commits or throws. */
import type { Client, ClientBase, Pool } from "pg";

import { Enclosing } from "./enclosing";
import {
    BadValue,
    FAILED_TRANSACTION,
    IN_TRANSACTION,
    isAmong,
    LockfenceError,
    NO_TRANSACTION,
} from "./errors";
import { listenForErrors, sqlstateOf } from "./guarding";
import { Turns } from "./turns";

type Body<T> = (db: ClientBase) => Promise<T>;

interface State {
    isIdle: boolean;
    /** How many BEGINs and COMMITs have run. "ROLLBACK; BEGIN" never shows as idle. */
    boundaries: number;
    turns: Turns;
}

// The server drops this mark with the transaction, but not at a rollback to a later savepoint.
const BEGIN = "BEGIN; SET LOCAL lockfence_client.began = on";
const FIND_MARK = "SELECT WHERE current_setting('lockfence_client.began', true) = 'on'";

const states = new WeakMap<ClientBase, State>();
const inUse = new Enclosing<State>();

function alreadyInTransaction(): LockfenceError {
    return new LockfenceError(
        "the connection is already in a transaction: end that first, or use guard",
        IN_TRANSACTION,
    );
}

function cannotCommit(): LockfenceError {
    return new LockfenceError(
        "the transaction cannot commit: the work swallowed a database error, " +
            "did not await a query, or ended the transaction itself",
        FAILED_TRANSACTION,
    );
}

/** The server ends each answer with the connection's state. Only recent versions of pg keep it. */
function stateOf(db: ClientBase): State {
    if (!("connection" in db)) {
        throw new BadValue(
            "transaction takes a pool or a client of pg: for an ORM or pg-native, use guard",
        );
    }
    const { connection } = db as Client;
    const state = states.get(db) ?? { isIdle: false, boundaries: 0, turns: new Turns() };

    if (!states.has(db)) {
        states.set(db, state);
        listenForErrors(db);
        connection.on("readyForQuery", ({ status }: { status: string }) => {
            state.isIdle = status === "I";
        });
        connection.on("commandComplete", ({ text }: { text: string }) => {
            if (/^(BEGIN|START|COMMIT)/.test(text)) state.boundaries++;
        });
    }
    return state;
}

async function requireIdle(db: ClientBase, state: State): Promise<void> {
    // The state may be unknown, or out of date just after an error.
    if (!state.isIdle) await db.query("");
    if (!state.isIdle) throw alreadyInTransaction();
}

/** It asks the server, since ROLLBACK AND CHAIN does not show, nor a query that is still pending. */
async function hasMark(db: ClientBase): Promise<boolean> {
    try {
        return (await db.query(FIND_MARK)).rowCount === 1;
    } catch (error) {
        if (sqlstateOf(error) === FAILED_TRANSACTION) return false;
        throw error;
    }
}

/** A query that the work sends late would be unguarded, or land in another's transaction. */
function whileOpen(db: ClientBase, isOpen: () => boolean, onRefusal: () => void): ClientBase {
    const query = (...values: Parameters<ClientBase["query"]>): unknown => {
        if (isOpen()) return db.query(...values);
        onRefusal();
        return Promise.reject(new LockfenceError("the transaction has ended", NO_TRANSACTION));
    };
    const view = new Proxy(db, {
        get: (target, key): unknown => (key === "query" ? query : Reflect.get(target, key)),
    });

    states.set(view, stateOf(db));
    return view;
}

async function runOn<T>(db: ClientBase, body: Body<T>, discard = (): void => {}): Promise<T> {
    const state = stateOf(db);
    let isWorking = true;
    let refusals = 0;
    let result;

    await requireIdle(db, state).catch((error: unknown) => {
        discard();
        throw error;
    });
    try {
        await db.query(BEGIN);

        const { boundaries } = state;
        const isOpen = (): boolean => isWorking && !state.isIdle && state.boundaries === boundaries;

        result = await inUse.within(state, () => body(whileOpen(db, isOpen, () => refusals++)));
        isWorking = false;
        if (!(await hasMark(db)) || refusals > 0) throw cannotCommit();
    } catch (error) {
        isWorking = false;
        await db.query("ROLLBACK").catch(discard);
        throw error;
    }

    const { command } = await db.query("COMMIT").catch((error: unknown) => {
        if (isAmong(sqlstateOf(error) ?? "08", ["08", "57"])) discard();
        throw error;
    });
    if (command !== "COMMIT") throw cannotCommit();
    return result;
}

async function runOnPool<T>(pool: Pool, body: Body<T>): Promise<T> {
    listenForErrors(pool);

    const db = await pool.connect();
    const release = db.release.bind(db);
    let isUnfit = false;

    // If the work released it, others' queries would land in this transaction.
    db.release = (): void => {};
    try {
        return await runOn(db, body, () => (isUnfit = true));
    } finally {
        release(isUnfit);
    }
}

export async function inTransaction<T>(db: Pool | ClientBase, body: Body<T>): Promise<T> {
    // By shape, since the application may have its own copy of pg.
    if ("totalCount" in db) return runOnPool(db, body);

    const state = stateOf(db);

    if (inUse.values().includes(state)) throw alreadyInTransaction();
    return state.turns.take(() => runOn(db, body));
}
