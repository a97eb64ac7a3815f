/**
 * One connection to the primary, made again whenever it fails.
 *
 * Each statement stands alone and nothing is prepared or set, so a transaction pooler may be
 * between. An idle connection does not keep the process alive.
 */
import type { Socket } from "node:net";

import { Client, type ClientConfig, type DatabaseError } from "pg";

import {
    Closed,
    fromServer,
    LockfenceError,
    messageOf,
    NO_KEEPER,
    NO_QUORUM,
    ON_STANDBY,
    Unavailable,
    warn,
} from "./errors";
import { sqlstateOf } from "./guarding";
import type { Hosts } from "./hosts";
import { ANSWER_TIME } from "./timing";
import { Turns } from "./turns";

const SERVER_MAJOR = "2";

const GREETING = `
SELECT json_build_array(pg_is_in_recovery(),
    (SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'lockfence'))`;

function checkVersion(version: string | null): void {
    if (version === null) {
        throw new LockfenceError(
            "the database has no lockfence extension: have a superuser run " +
                "CREATE EXTENSION lockfence",
            "3F000",
        );
    }
    if (version.split(".")[0] !== SERVER_MAJOR) {
        throw new LockfenceError(
            `this library needs version ${SERVER_MAJOR} of the lockfence extension, and the ` +
                `database has ${version}: upgrade the older of the two. On the server, that ends ` +
                "with ALTER EXTENSION lockfence UPDATE",
            NO_KEEPER,
        );
    }
}

function socketOf(connection: Client): Socket {
    return connection.connection.stream as Socket;
}

class NoAnswer extends Error {}

/** Take a turn around `open` and `send`. */
export class Link {
    readonly turns = new Turns();
    /** Since the last answer. */
    failures = 0;
    couldNotConnect = false;
    readonly #hosts: Hosts;
    #host: ClientConfig;
    #connection: Client | undefined;
    #abort: ((error: Error) => void) | undefined;
    #isClosed = false;

    constructor(hosts: Hosts) {
        this.#hosts = hosts;
        this.#host = hosts.current;
    }

    get isConnected(): boolean {
        return this.#connection !== undefined && this.#host === this.#hosts.current;
    }

    query<T>(statement: string, ...values: unknown[]): Promise<T> {
        return this.turns.take(async () => {
            await this.open(ANSWER_TIME);
            return this.send<T>(statement, values, ANSWER_TIME);
        });
    }

    async open(patience: number): Promise<void> {
        if (this.isConnected) return;

        const causes = [];
        for (const host of this.#hosts.inTurn()) {
            this.#drop();
            if (this.#isClosed) throw new Closed();
            try {
                await this.#connect(host, this.#hosts.connectTime(patience));
                this.couldNotConnect = false;
                return this.#hosts.settleOn(host);
            } catch (error) {
                this.#drop();
                if (error instanceof LockfenceError) throw error;
                causes.push(error);
            }
        }
        this.couldNotConnect = true;
        throw this.#counted(this.#hosts.failure(causes));
    }

    /** Returns the one value that the statement gives. */
    async send<T>(statement: string, values: unknown[], patience: number): Promise<T> {
        try {
            const result = await this.#execute<T>(statement, values, patience);
            this.failures = 0;
            return result;
        } catch (cause) {
            const { detail, hint } = cause as Partial<DatabaseError>;
            const message = [messageOf(cause), detail, hint].filter(Boolean).join(". ");
            const error = fromServer(message.replaceAll(".. ", ". "), sqlstateOf(cause), { cause });

            if (cause instanceof NoAnswer || [NO_QUORUM, ON_STANDBY].includes(error.sqlstate)) {
                this.#hosts.moveOnFrom(this.#host);
            }
            if (error instanceof Unavailable) this.#drop();
            throw this.#counted(error);
        }
    }

    close(): void {
        this.#isClosed = true;
        this.#abort?.(new Closed());
        this.#drop();
    }

    async #connect(host: ClientConfig, patience: number): Promise<void> {
        const connection = new Client(host);

        this.#host = host;
        this.#connection = connection;
        connection.on("error", (error) => {
            if (this.#connection !== connection) return;
            this.#abort?.(error);
            this.#drop();
        });
        await this.#within(patience, connection, connection.connect());

        const [isStandby, version] = await this.#execute<[boolean, string | null]>(
            GREETING,
            [],
            patience,
        );
        if (isStandby) throw new Error(`${connection.host}:${connection.port} is a standby`);
        checkVersion(version);
    }

    async #execute<T>(statement: string, values: unknown[], patience: number): Promise<T> {
        const connection = this.#connection;
        if (connection === undefined) throw new Error("the connection was lost");

        // As text, so that the application's own type parsers do not apply.
        const answer = connection.query<[string | null]>({
            text: `SELECT to_json((${statement}))::text`,
            values: values.map((value) => JSON.stringify(value)),
            rowMode: "array",
        });
        const { rows } = await this.#within(patience, connection, answer);
        return JSON.parse(rows[0]?.[0] ?? "null") as T;
    }

    async #within<T>(patience: number, connection: Client, answer: Promise<T>): Promise<T> {
        const timer = setTimeout(() => {
            this.#abort?.(new NoAnswer(`no answer in ${Math.round(patience)} ms`));
        }, patience);

        try {
            return await new Promise<T>((resolve, reject) => {
                answer.then(resolve, reject);
                this.#abort = (error): void => {
                    reject(error);
                    socketOf(connection).destroy();
                };
            });
        } finally {
            this.#abort = undefined;
            clearTimeout(timer);
            socketOf(connection).unref();
        }
    }

    #drop(): void {
        this.#connection?.end().catch(() => undefined);
        this.#connection = undefined;
    }

    /** A wait with no limit would otherwise keep an outage to itself. */
    #counted(error: LockfenceError): LockfenceError {
        if (error instanceof Unavailable && !this.#isClosed && ++this.failures === 2) {
            warn(`lockfence cannot use the database: ${error.message}`);
        }
        return error;
    }
}
