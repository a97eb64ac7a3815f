/** Holding, running once, leading and sharing out. */
import { hostname } from "node:os";
import { inspect } from "node:util";

import { isAbortBy, onAbort } from "./aborts";
import type { Claim } from "./claim";
import { Enclosing } from "./enclosing";
import { Engine } from "./engine";
import { AlreadyHeld, Closed, describeLocks, LockLost } from "./errors";
import type { HostOptions } from "./hosts";
import { HeldLock, type Lock } from "./lock";
import { Share } from "./sharing";
import {
    HOLD_OPTIONS,
    type HoldOptions,
    LEASE_OPTIONS,
    type LeaseOptions,
    perform,
    readTerms,
    readText,
    splitArguments,
    type Terms,
    WAIT_OPTIONS,
    type WaitOptions,
} from "./terms";
import { now } from "./timing";
import { RunComplete } from "./waiting";

export interface ClientOptions extends HostOptions {
    /** The label that others see, by default the host's name and the process id. */
    holder?: string | undefined;
}

export type Work<T = unknown> = (lock: Lock) => T | PromiseLike<T>;

type Names = string | readonly string[];

// Work that returns at once must not turn into a busy loop.
const SHORTEST_TERM = 1000;

const blocks = new Enclosing<{ engine: Engine; claim: Claim }>();

function describeFailure(error: unknown): string {
    return error instanceof Error ? `${error.name}: ${error.message}` : inspect(error);
}

/** Locks for any number of tasks, on three connections at most. It connects on first use. */
export class Client {
    readonly #engine: Engine;

    constructor(options: ClientOptions | string | URL = {}) {
        const isUrl = typeof options === "string" || options instanceof URL;
        const given: ClientOptions = isUrl ? { connectionString: String(options) } : options;

        this.#engine = new Engine(
            given,
            readText("holder", given.holder ?? `${hostname()}:${process.pid}`),
        );
    }

    /** Holds a lock, or a set, until the work ends, and returns the work's result. */
    hold<T>(names: Names, work: Work<T>): Promise<T>;
    hold<T>(names: Names, options: HoldOptions, work: Work<T>): Promise<T>;
    async hold<T>(names: Names, ...rest: [Work<T>] | [HoldOptions, Work<T>]): Promise<T> {
        const [options, work] = splitArguments(rest);
        return this.#hold(this.#engine.newClaim(readTerms(names, options, HOLD_OPTIONS)), work);
    }

    /** Calls the work unless the run is complete, and says whether it did. */
    once(name: string, run: string, work: Work): Promise<boolean>;
    once(name: string, run: string, options: WaitOptions, work: Work): Promise<boolean>;
    async once(name: string, run: string, ...rest: [Work] | [WaitOptions, Work]): Promise<boolean> {
        const [options, work] = splitArguments(rest);
        const terms = { ...readTerms(name, options, WAIT_OPTIONS), run: readText("run", run) };

        try {
            await this.#hold(this.#engine.newClaim(terms), async (lock) => {
                await perform(work, lock);
                await lock.finish();
            });
            return true;
        } catch (error) {
            if (error instanceof RunComplete) return false;
            throw error;
        }
    }

    /** Calls the work whenever this process leads, until `close` or `signal`. */
    lead(name: string, work: Work): Promise<void>;
    lead(name: string, options: LeaseOptions, work: Work): Promise<void>;
    async lead(name: string, ...rest: [Work] | [LeaseOptions, Work]): Promise<void> {
        const [options, work] = splitArguments(rest);
        await this.#stand(readTerms(name, options, LEASE_OPTIONS), work);
    }

    /** The holder's label, or null if nobody leads. */
    async leader(name: string): Promise<string | null> {
        return this.#engine.leader(readText("a lock's name", name));
    }

    /** Calls the work for each shard of this member, until `close` or `signal`. */
    shareOut(group: string, names: readonly string[], work: Work): Promise<void>;
    shareOut(
        group: string,
        names: readonly string[],
        options: LeaseOptions,
        work: Work,
    ): Promise<void>;
    async shareOut(
        group: string,
        names: readonly string[],
        ...rest: [Work] | [LeaseOptions, Work]
    ): Promise<void> {
        const [options, work] = splitArguments(rest);
        const shards = readTerms(names, options, LEASE_OPTIONS);
        const membership: Terms = {
            ...shards,
            names: [`${readText("group", group)}/members`],
            shared: true,
            progressTimeout: Infinity,
        };

        await this.#stand(membership, (member) =>
            new Share(this.#engine, member, shards, (claim) => this.#serve(claim, work)).keep(),
        );
    }

    /** Ends all waits, tells the running blocks to stop, and disconnects. */
    close(): Promise<void> {
        // A block cannot end while its own code waits here.
        return this.#engine.close(this.#claimsAround().length === 0);
    }

    #claimsAround(): Claim[] {
        return blocks
            .values()
            .flatMap(({ engine, claim }) => (engine === this.#engine ? claim : []));
    }

    #refuseIfEnclosed({ names }: Terms): void {
        for (const outer of this.#claimsAround()) {
            const held = new Set(outer.terms.names);
            const name = names.find((wanted) => held.has(wanted));

            if (name !== undefined) {
                throw new AlreadyHeld(`${describeLocks([name])} is held by an enclosing block`);
            }
        }
    }

    async #hold<T>(claim: Claim, work: (lock: HeldLock) => T | PromiseLike<T>): Promise<T> {
        const engine = this.#engine;
        const { signal, run } = claim.terms;
        let failure;

        this.#refuseIfEnclosed(claim.terms);
        signal?.throwIfAborted();
        const stopListening = onAbort(signal, () => engine.cancel(claim, signal?.reason as Error));
        try {
            await engine.acquire(claim);
            const lock = new HeldLock(engine, claim);
            await lock.check();
            signal?.throwIfAborted();
            claim.firstAlarm = undefined; // a doubt that ended before the work began
            const result = await blocks
                .within({ engine, claim }, () => perform(work, lock))
                .catch(async (error: unknown) => {
                    throw await lock.explain(error);
                });
            await lock.checkAtEnd();
            return result;
        } catch (error) {
            if (run !== undefined) failure = describeFailure(error);
            claim.lose("its block has failed"); // tasks that the block started may still be running
            throw error;
        } finally {
            stopListening();
            await engine.leave(claim, failure);
        }
    }

    /** Takes the lock again and again. */
    async #stand(terms: Terms, work: Work): Promise<void> {
        while (!this.#engine.isClosed && !terms.signal?.aborted) {
            const began = now();
            await this.#serve(this.#engine.newClaim(terms), work);
            if (!terms.signal?.aborted) await this.#engine.rest(began + SHORTEST_TERM - now());
        }
    }

    async #serve(claim: Claim, work: Work): Promise<void> {
        const { signal } = claim.terms;
        const stopListening = onAbort(
            signal,
            () => claim.isHeld && claim.lose("its signal has aborted"),
        );

        try {
            await this.#hold(claim, async (lock) => {
                await perform(work, lock);
                claim.lose("its work has returned"); // tells whatever the work started
            });
        } catch (error) {
            const isClosing = error instanceof Closed && this.#engine.isClosed;
            if (!(error instanceof LockLost || isClosing || isAbortBy(signal, error))) {
                throw error;
            }
        } finally {
            stopListening();
        }
    }
}
