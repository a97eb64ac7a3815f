/** The library's errors, and which of the server's are worth another try. */

export const STALE_TOKEN = "LF001";
export const NO_QUORUM = "LF003";
export const NO_KEEPER = "LF004";
export const RUN_COMPLETE = "LF005";
export const ON_STANDBY = "25006";
export const NO_TRANSACTION = "25P01";
export const IN_TRANSACTION = "25001";
export const FAILED_TRANSACTION = "25P02";

// The classes are: connection trouble, rolled back, out of resources, cancelled or shutting down.
const TRANSIENT = [NO_QUORUM, NO_KEEPER, ON_STANDBY, "25P04", "08", "40", "53", "57"];

/** The base of the library's errors. Thrown as itself when waiting would not help. */
export class LockfenceError extends Error {
    override name = "LockfenceError";

    constructor(
        message: string,
        readonly sqlstate: string,
        options?: ErrorOptions,
    ) {
        super(message, options);
    }
}

/** The lock was still held at the end of `wait`. */
export class Busy extends LockfenceError {
    override name = "Busy";

    constructor(message: string) {
        super(message, "55P03");
    }
}

/** The lock may have another holder by now. Stop the work. */
export class LockLost extends LockfenceError {
    override name = "LockLost";

    constructor(message: string, options?: ErrorOptions) {
        super(message, STALE_TOKEN, options);
    }
}

/** The database could not serve the call in time. */
export class Unavailable extends LockfenceError {
    override name = "Unavailable";

    constructor(message: string, sqlstate = "08006", options?: ErrorOptions) {
        super(message, sqlstate, options);
    }
}

/** A block asked for a lock that it holds, so it would have waited for itself. */
export class AlreadyHeld extends LockfenceError {
    override name = "AlreadyHeld";

    constructor(message: string) {
        super(message, "40P01");
    }
}

/** The client has been closed. */
export class Closed extends LockfenceError {
    override name = "Closed";

    constructor() {
        super("the client is closed", "08003");
    }
}

/** The library or the server refuses an argument. */
export class BadValue extends LockfenceError {
    override name = "BadValue";

    constructor(message: string, sqlstate = "22023", options?: ErrorOptions) {
        super(message, sqlstate, options);
    }
}

/** Two characters stand for their whole class. */
export function isAmong(sqlstate: string, codes: readonly string[]): boolean {
    return codes.some((code) => sqlstate.startsWith(code));
}

/** An error with no SQLSTATE is a broken connection. */
export function fromServer(
    message: string,
    sqlstate: string | undefined,
    options?: ErrorOptions,
): LockfenceError {
    if (sqlstate === undefined || isAmong(sqlstate, TRANSIENT)) {
        return new Unavailable(message, sqlstate, options);
    }
    return new (sqlstate.startsWith("22") ? BadValue : LockfenceError)(message, sqlstate, options);
}

export function messageOf(error: unknown): string {
    if (error instanceof AggregateError && error.message === "") {
        return error.errors.map(messageOf).join(", ");
    }
    return error instanceof Error ? error.message : String(error);
}

/** Quotes the name so that it cannot forge a line of a log. */
export function describeLocks(names: readonly string[]): string {
    const first = `lock ${JSON.stringify(names[0])}`;
    return names.length === 1 ? first : `${first} (one of a set of ${names.length})`;
}

export function warn(message: string): void {
    process.emitWarning(message, "LockfenceWarning");
}
