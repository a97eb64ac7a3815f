/** Turns the calls that are made at about the same time into one round trip. */
import { setImmediate } from "node:timers/promises";

import type { Claim } from "./claim";
import { isAmong, LockfenceError } from "./errors";
import type { Link } from "./link";
import { ANSWER_TIME } from "./timing";

const MOST_NAMES = 10_000;

// A bad value, a policy or a limit. One claim can be the cause, and must not fail the others.
const OWN_FAULTS = ["22", "0A000", "42501", "54"];

/** A call that is still pending can be failed early, and is then not sent. */
export class Call<T> {
    readonly answer: Promise<T>;
    isSettled = false;
    #resolve!: (result: T) => void;
    #reject!: (error: unknown) => void;

    constructor(readonly claim: Claim) {
        this.answer = new Promise((resolve, reject) => {
            this.#resolve = resolve;
            this.#reject = reject;
        });
    }

    succeed(result: T): void {
        this.isSettled = true;
        this.#resolve(result);
    }

    fail(error: unknown): void {
        this.isSettled = true;
        this.#reject(error);
    }
}

export class Gatherer<T> {
    isSending = false;
    readonly #pending: Call<T>[] = [];
    #isRunning = false;

    constructor(
        private readonly link: Link,
        private readonly send: (claims: Claim[]) => Promise<T[]>,
        private readonly patience: () => number = () => ANSWER_TIME,
    ) {}

    submit(claim: Claim): Call<T> {
        const call = new Call<T>(claim);

        this.#pending.push(call);
        if (!this.#isRunning) void this.#run();
        return call;
    }

    async #run(): Promise<void> {
        this.#isRunning = true;
        while (this.#pending.length > 0) {
            await setImmediate(); // the tasks that the last answer woke join this call
            await this.link.turns.take(() => this.#makeCall());
        }
        this.#isRunning = false;
    }

    async #makeCall(): Promise<void> {
        try {
            await this.link.open(this.patience());
        } catch (error) {
            for (const call of this.#pending.splice(0)) call.fail(error);
            return;
        }
        let names = 0;
        const fitting = this.#pending.findIndex(
            ({ claim }, index) => (names += claim.terms.names.length) > MOST_NAMES && index > 0,
        );
        this.isSending = true;
        await this.#deliver(this.#pending.splice(0, fitting < 0 ? Infinity : fitting));
        this.isSending = false;
    }

    async #deliver(calls: Call<T>[]): Promise<void> {
        // A claim that has given up must not be asked for again, perhaps after its withdrawal.
        const batch = calls.filter((call) => !call.isSettled);
        if (batch.length === 0) return;

        try {
            const results = await this.send(batch.map((call) => call.claim));
            results.forEach((result, index) => batch[index]?.succeed(result));
        } catch (error) {
            const isOwnFault =
                error instanceof LockfenceError && isAmong(error.sqlstate, OWN_FAULTS);
            if (isOwnFault && batch.length > 1) {
                await this.#deliver(batch.splice(0, batch.length >> 1));
                await this.#deliver(batch);
            } else {
                for (const call of batch) call.fail(error);
            }
        }
    }
}
