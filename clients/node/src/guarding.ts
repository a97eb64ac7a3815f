/** Sending a statement through the caller's own driver or ORM, and reading its errors. */
import { EventEmitter } from "node:events";

import { BadValue } from "./errors";

/** A client of pg, or the argument of Prisma's `$transaction`. */
export type Guardable =
    | { query(statement: string, values: unknown[]): Promise<unknown> }
    | { $executeRawUnsafe(statement: string, ...values: unknown[]): PromiseLike<unknown> };

/** Where pg and Prisma's adapter keep a SQLSTATE. */
interface DriverError {
    name?: string;
    message?: string;
    severity?: string;
    code?: string;
    cause?: { originalCode?: string };
    meta?: { driverAdapterError?: DriverError };
}

const connectionErrors = new WeakSet<object>();

function noteConnectionError(error: object): void {
    connectionErrors.add(error);
}

/** An "error" event that nobody hears ends the process. The next query fails all the same. */
export function listenForErrors(db: object): void {
    if (db instanceof EventEmitter && !db.listeners("error").includes(noteConnectionError)) {
        db.on("error", noteConnectionError);
    }
}

export async function execute(db: Guardable, statement: string, values: unknown[]): Promise<void> {
    if ("$executeRawUnsafe" in db) {
        await db.$executeRawUnsafe(statement, ...values);
    } else if ("query" in db) {
        listenForErrors(db);
        await db.query(statement, values);
    } else {
        throw new BadValue("guard takes a client of pg, or the argument of Prisma's $transaction");
    }
}

export function sqlstateOf(error: unknown): string | undefined {
    const { severity, code, cause, meta } = (error ?? {}) as DriverError;
    return severity ? code : (meta?.driverAdapterError?.cause ?? cause)?.originalCode;
}

export function isDatabaseError(error: unknown): boolean {
    const { severity, name = "", message = "" } = (error ?? {}) as DriverError;
    return (
        severity !== undefined ||
        connectionErrors.has(error as object) ||
        /^(PrismaClient|DriverAdapterError)/.test(name) ||
        /^Connection terminated|is not queryable$/.test(message)
    );
}
