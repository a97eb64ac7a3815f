/** What the work can do with the lock that it holds. */
import { setTimeout as sleep } from "node:timers/promises";

import type { ClientBase, Pool, PoolClient } from "pg";

import type { Claim } from "./claim";
import type { Engine } from "./engine";
import {
    BadValue,
    FAILED_TRANSACTION,
    IN_TRANSACTION,
    isAmong,
    LockfenceError,
    LockLost,
    messageOf,
    NO_TRANSACTION,
    STALE_TOKEN,
} from "./errors";
import { execute, type Guardable, isDatabaseError, sqlstateOf } from "./guarding";
import { checkOptions, perform, splitArguments } from "./terms";
import { now } from "./timing";
import { inTransaction } from "./transactions";

export interface GuardOptions {
    /** In the work of `once`: records the run in this transaction. */
    complete?: boolean | undefined;
}

type Database = Pool | ClientBase;

type TransactionWork<T, D = ClientBase> = (
    db: D extends Pool ? PoolClient : D,
) => T | PromiseLike<T>;

/** A lock that is held. */
export interface Lock {
    /** The lock's name, or the first of a set. */
    readonly name: string;
    readonly names: readonly string[];
    /** The fencing token. Send it with everything that the work writes elsewhere. */
    readonly token: number;
    /** Aborts before the lease can have ended. If grace then saves the lock, it is replaced. */
    readonly signal: AbortSignal;

    /** Throws LockLost. While the lock is in doubt, it waits for the verdict. */
    check(): Promise<void>;
    /** Says that the work is advancing. Needed only with `progressTimeout`. */
    progress(): void;
    /** Runs the work in a transaction that commits only under the lock. */
    transaction<T, D extends Database = Database>(db: D, work: TransactionWork<T, D>): Promise<T>;
    transaction<T, D extends Database = Database>(
        db: D,
        options: GuardOptions,
        work: TransactionWork<T, D>,
    ): Promise<T>;
    /** Guards a transaction that is open, such as an ORM's. */
    guard(db: Guardable, options?: GuardOptions): Promise<void>;
}

// A guard under autocommit would end with its statement. This fails there, whatever the driver.
const REQUIRE_TRANSACTION = "LOCK pg_catalog.pg_am IN ACCESS SHARE MODE";

const GUARD = "SELECT count(lockfence.guard(name, $2::bigint)) FROM unnest($1::text[]) AS name";
const COMPLETE = "SELECT lockfence.complete($1::text, $2::text, $3::bigint)";

// An ORM does not say when its transaction ends, but the server then drops this lock.
const MARK_OPEN = "SELECT pg_advisory_xact_lock_shared(hashtextextended('lockfence', $1::bigint))";

const VERDICT_POLL = 20;

// An eviction looks like any other broken connection, and the work may have swallowed its error.
const SIGNS_OF_LOSS = [STALE_TOKEN, FAILED_TRANSACTION, "57P01", "08"];

export class HeldLock implements Lock {
    readonly name: string;
    readonly names: readonly string[];
    readonly token: number;
    readonly #engine: Engine;
    readonly #claim: Claim;
    #wantsComplete = false;
    #hasCalledComplete = false;
    #hasGuardedRun = false;
    #openTransactions = 0;
    #isRecorded = false;

    constructor(engine: Engine, claim: Claim) {
        this.name = claim.terms.names[0];
        this.names = [...claim.terms.names];
        this.token = Number(claim.token);
        this.#engine = engine;
        this.#claim = claim;
    }

    get signal(): AbortSignal {
        return this.#claim.signal;
    }

    async check(): Promise<void> {
        while (this.#claim.look() === "in doubt") await sleep(VERDICT_POLL);
        if (this.#claim.problem !== undefined) throw new LockLost(this.#claim.problem.message);
    }

    progress(): void {
        this.#claim.progressedAt = now();
    }

    async transaction<T, D extends Database>(
        db: D,
        ...rest: [TransactionWork<T, D>] | [GuardOptions, TransactionWork<T, D>]
    ): Promise<T> {
        const [options, work] = splitArguments(rest);

        this.#openTransactions++;
        try {
            const complete = await this.#begin(options);
            return await inTransaction(db, async (connection) => {
                await this.#sendGuard(connection, complete);
                const result = await perform(work, connection as Parameters<typeof work>[0]);
                await this.check();
                return result;
            });
        } catch (error) {
            throw await this.explain(error);
        } finally {
            this.#openTransactions--;
        }
    }

    async guard(db: Guardable, options: GuardOptions = {}): Promise<void> {
        const complete = await this.#begin(options);

        try {
            await execute(db, REQUIRE_TRANSACTION, []);
            await this.#sendGuard(db, complete);
            if (this.#claim.terms.run !== undefined) {
                this.#hasGuardedRun = true;
                await execute(db, MARK_OPEN, [this.token]);
            }
        } catch (cause) {
            if (sqlstateOf(cause) !== NO_TRANSACTION) throw await this.explain(cause);
            const message = "guard needs an open transaction, or it would guard nothing";
            throw new LockfenceError(message, NO_TRANSACTION, { cause });
        }
    }

    async #begin(options: GuardOptions): Promise<boolean> {
        checkOptions(options, ["complete"]);

        const complete = Boolean(options.complete);
        if (complete && this.#claim.terms.run === undefined) {
            throw new BadValue("complete needs a run: use it in the work of once");
        }
        this.#wantsComplete ||= complete;
        await this.check();
        return complete;
    }

    async #sendGuard(db: Guardable, complete: boolean): Promise<void> {
        if (complete) {
            await execute(db, COMPLETE, [this.name, this.#claim.terms.run, this.token]);
            this.#hasCalledComplete = true;
        } else {
            await execute(db, GUARD, [this.#claim.terms.names, this.token]);
        }
    }

    /** Turns a refused token, an eviction or our own abort into LockLost. Other errors stay. */
    async explain(error: unknown): Promise<unknown> {
        const claim = this.#claim;
        if (error instanceof Error && /^(Abort|Cancell?ed)Error$/.test(error.name)) {
            // Some libraries, such as axios, do not pass the signal's reason on.
            const reason: unknown =
                error.cause instanceof LockLost ? error.cause : claim.signal.reason;
            if (reason instanceof LockLost) return reason;
        }
        const isSwallowed =
            error instanceof LockfenceError && error.sqlstate === FAILED_TRANSACTION;
        const sqlstate = sqlstateOf(error);

        if (!isSwallowed && !isDatabaseError(error)) return error;
        if (sqlstate !== undefined && !isAmong(sqlstate, SIGNS_OF_LOSS)) return error;
        if (claim.look() !== "lost") await this.#engine.verify(claim);
        if (claim.problem === undefined && sqlstate !== STALE_TOKEN) return error;
        return new LockLost(messageOf(claim.problem ?? error), { cause: error });
    }

    /** Work that was told to stop may have returned early, so only its own `complete` counts. */
    async finish(): Promise<void> {
        await this.check();
        if (this.#claim.firstAlarm !== undefined && !this.#hasCalledComplete) {
            throw this.#claim.firstAlarm;
        }

        if (
            this.#openTransactions > 0 ||
            (this.#hasGuardedRun && !(await this.#engine.haveGuardsEnded(this.#claim)))
        ) {
            throw new LockfenceError(
                "the run is not recorded: the work must commit the transaction that it guards",
                IN_TRANSACTION,
            );
        }

        // The server knows only of a `complete` that has reached it.
        if (this.#wantsComplete === this.#hasCalledComplete) {
            this.#isRecorded = await this.#engine.finish(this.#claim);
        }
        if (!this.#isRecorded) {
            throw new LockfenceError(
                "the run is not recorded: the transaction that was to complete it did not commit",
                FAILED_TRANSACTION,
            );
        }
    }

    async checkAtEnd(): Promise<void> {
        if (!this.#isRecorded) await this.check();
    }
}
