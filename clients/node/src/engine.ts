/** All that a client does with the server, on three connections. */
import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

import { Claim } from "./claim";
import { Endings } from "./endings";
import { Closed, LockfenceError, LockLost, RUN_COMPLETE, STALE_TOKEN, Unavailable } from "./errors";
import { type HostOptions, Hosts } from "./hosts";
import { Leases } from "./leases";
import { Link } from "./link";
import type { Terms } from "./terms";
import { ANSWER_TIME, now, persist, settlesWithin } from "./timing";
import { Waiting } from "./waiting";

// How long a caller is kept waiting for what then goes on in the background.
const LEAVE_PATIENCE = 2000;
const CLOSE_PATIENCE = 5000;

const LEADER = "SELECT holder FROM lockfence.watch($1::json #>> '{}', NULL, '0')";

const FINISH = "SELECT lockfence.finish($1::json #>> '{}', $2::json #>> '{}', $3::bigint)";

// The other half of MARK_OPEN in lock.ts.
const HAVE_GUARDS_ENDED = `
SELECT pg_try_advisory_xact_lock(hashtextextended('lockfence', $1::bigint))`;

const IS_HELD = `
SELECT bool_and(lockfence.is_held(name, $1::bigint))
FROM json_array_elements_text($2::json) AS name`;

const TOKENS = `
SELECT json_agg(json_build_array(name, token) ORDER BY token) FROM lockfence.grants
WHERE name = ANY (ARRAY(SELECT json_array_elements_text($1::json)))`;

// Made once, since an error's stack costs more than all the rest of a hold.
const HAS_ENDED = new LockLost("the lock has been released: its block has ended");

type Grant = [name: string, token: number];

export class Engine {
    readonly #holder: string;
    readonly #calls: Link;
    readonly #links: Link[];
    readonly #waiting: Waiting;
    readonly #leases: Leases;
    readonly #endings: Endings;
    readonly #claims = new Set<Claim>();
    readonly #closing = new AbortController();
    readonly #finished: Promise<void>;
    #markFinished!: () => void;

    constructor(options: HostOptions, holder: string) {
        const hosts = new Hosts(options);
        const [calls, sleeps, renewals] = [new Link(hosts), new Link(hosts), new Link(hosts)];

        this.#holder = holder;
        this.#calls = calls;
        this.#links = [calls, sleeps, renewals];
        this.#waiting = new Waiting(calls, sleeps);
        this.#leases = new Leases(renewals, calls);
        this.#endings = new Endings(calls);
        this.#finished = new Promise((resolve) => (this.#markFinished = resolve));
        setMaxListeners(0, this.#closing.signal);
    }

    get isClosed(): boolean {
        return this.#closing.signal.aborted;
    }

    /** Whatever then happens, call `leave`. */
    newClaim(terms: Terms): Claim {
        return new Claim(terms, randomUUID(), this.#holder);
    }

    async acquire(claim: Claim): Promise<void> {
        if (this.isClosed) throw new Closed();
        this.#claims.add(claim);
        await this.#waiting.awaitGrant(claim);
        if (claim.problem !== undefined) throw claim.problem;
        claim.isHeld = true;
        this.#leases.keep(claim);
    }

    /** Ends the claim's wait, or tells its work to stop. */
    cancel(claim: Claim, reason: Error): void {
        this.#waiting.interrupt(claim, reason);
        claim.alarm(reason);
    }

    async leave(claim: Claim, failure: string | undefined): Promise<void> {
        claim.hasLeft = true;
        claim.problem ??= HAS_ENDED;
        if (this.#claims.has(claim)) {
            this.#leases.letGo(claim);
            await settlesWithin(this.#end(claim, failure), LEAVE_PATIENCE);
        }
    }

    async #end(claim: Claim, failure: string | undefined): Promise<void> {
        await this.#endings.end(claim, failure);
        this.#waiting.afterRelease(claim);
        this.#claims.delete(claim);
        this.#finishIfDrained();
    }

    /** Learns of a loss now, and not at the next renewal. */
    async verify(claim: Claim): Promise<void> {
        const isHeld = await persist(
            () => this.#calls.query<boolean>(IS_HELD, claim.token, claim.terms.names),
            () => true,
        ).catch(() => true);

        if (!isHeld) claim.lose("the server has ended the grant");
    }

    /** False says that the work's own `complete` was rolled back. */
    finish(claim: Claim): Promise<boolean> {
        return this.#askHolding(claim, FINISH, claim.terms.names[0], claim.terms.run, claim.token);
    }

    haveGuardsEnded(claim: Claim): Promise<boolean> {
        return this.#askHolding(claim, HAVE_GUARDS_ENDED, claim.token);
    }

    async #askHolding(claim: Claim, statement: string, ...values: unknown[]): Promise<boolean> {
        try {
            return await persist(
                () => this.#calls.query<boolean>(statement, ...values),
                () => claim.look() === "lost",
            );
        } catch (error) {
            if (
                error instanceof LockfenceError &&
                [STALE_TOKEN, RUN_COMPLETE].includes(error.sqlstate)
            ) {
                claim.lose("the server ended the grant before the run was recorded");
            }
            throw claim.problem ?? error;
        }
    }

    async leader(name: string): Promise<string | null> {
        const limit = now() + ANSWER_TIME;

        if (this.isClosed) throw new Closed();
        return persist(
            () => this.#calls.query(LEADER, name),
            () => now() > limit,
        );
    }

    /** The live grants of these locks, oldest first, or undefined if the database is away. */
    async grants(names: readonly string[]): Promise<Grant[] | undefined> {
        try {
            return (await this.#calls.query<Grant[] | null>(TOKENS, names)) ?? [];
        } catch (error) {
            if (error instanceof Unavailable) return undefined;
            throw error;
        }
    }

    /** Sleeps, but not past `close`. */
    async rest(delay: number): Promise<void> {
        await sleep(Math.max(0, delay), undefined, { signal: this.#closing.signal }).catch(
            () => {},
        );
    }

    /** A lock whose block is still running is not released, since its work may still act. */
    async close(mayWait: boolean): Promise<void> {
        if (!this.isClosed) {
            this.#closing.abort();
            this.#endings.giveUpAt = now() + CLOSE_PATIENCE;
            for (const claim of this.#claims) {
                this.#waiting.interrupt(claim, new Closed());
                this.#leases.letGo(claim);
                claim.lose("the client is closed");
            }
            this.#finishIfDrained();
        }
        if (mayWait && !(await settlesWithin(this.#finished, CLOSE_PATIENCE))) {
            // What is still being tried would keep the process alive.
            const isAllOver = [...this.#claims].every((claim) => claim.hasLeft);
            if (isAllOver) for (const link of this.#links) link.close();
        }
    }

    #finishIfDrained(): void {
        if (this.isClosed && this.#claims.size === 0) {
            for (const link of this.#links) link.close();
            this.#markFinished();
        }
    }
}
