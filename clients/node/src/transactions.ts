/** A transaction on pg that has a connection to itself, and either commits or throws. */
import type { ClientBase, Pool } from "pg";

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

const turnsOf = new WeakMap<ClientBase, Turns>();
const inUse = new Enclosing<ClientBase>();

function alreadyInTransaction(): LockfenceError {
    return new LockfenceError(
        "the connection is already in a transaction: end that first, or use guard",
        IN_TRANSACTION,
    );
}

/** PostgreSQL only warns of a misplaced BEGIN or COMMIT. Returns the tag and such SQLSTATEs. */
async function command(db: ClientBase, statement: string): Promise<Set<string | undefined>> {
    const outcome = new Set<string | undefined>();
    const listener = (notice: { code: string | undefined }): unknown => outcome.add(notice.code);

    db.on("notice", listener);
    try {
        return outcome.add((await db.query(statement)).command);
    } finally {
        db.off("notice", listener);
    }
}

/** A query that the work sends late would be unguarded, or land in another's transaction. */
function whileOpen(db: ClientBase, isOpen: () => boolean): ClientBase {
    const query = (...values: Parameters<ClientBase["query"]>): unknown =>
        isOpen()
            ? db.query(...values)
            : Promise.reject(new LockfenceError("the transaction has ended", NO_TRANSACTION));

    return new Proxy(db, {
        get: (target, key): unknown => (key === "query" ? query : Reflect.get(target, key)),
    });
}

async function runOn<T>(db: ClientBase, body: Body<T>, discard = (): void => {}): Promise<T> {
    let isOpen = true;
    let result;

    listenForErrors(db);
    try {
        if ((await command(db, "BEGIN")).has(IN_TRANSACTION)) throw alreadyInTransaction();
    } catch (error) {
        discard();
        throw error;
    }
    try {
        result = await inUse.within(db, () => body(whileOpen(db, () => isOpen)));
    } catch (error) {
        isOpen = false;
        await db.query("ROLLBACK").catch(discard);
        throw error;
    }
    isOpen = false;

    const outcome = await command(db, "COMMIT").catch((error: unknown) => {
        if (isAmong(sqlstateOf(error) ?? "08", ["08", "57"])) discard();
        throw error;
    });
    if (outcome.has("ROLLBACK") || outcome.has(NO_TRANSACTION)) {
        throw new LockfenceError(
            "the transaction cannot commit: the work swallowed a database error, " +
                "or ended the transaction itself",
            FAILED_TRANSACTION,
        );
    }
    return result;
}

async function runOnPool<T>(pool: Pool, body: Body<T>): Promise<T> {
    listenForErrors(pool);

    const db = await pool.connect();
    let isUnfit = false;
    try {
        return await runOn(db, body, () => (isUnfit = true));
    } finally {
        db.release(isUnfit);
    }
}

export async function inTransaction<T>(db: Pool | ClientBase, body: Body<T>): Promise<T> {
    // By shape, since the application may have its own copy of pg.
    if ("totalCount" in db) return runOnPool(db, body);
    if (!("escapeLiteral" in db)) {
        throw new BadValue("transaction takes a pool or a client of pg: for an ORM, use guard");
    }
    if (inUse.values().includes(db)) throw alreadyInTransaction();

    const turns = turnsOf.get(db) ?? new Turns();
    turnsOf.set(db, turns);
    return turns.take(() => runOn(db, body));
}
