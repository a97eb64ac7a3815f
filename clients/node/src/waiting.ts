/**
 * Asking for locks, and waiting for them, with `enqueue`.
 *
 * The server keeps the places and their order. A request is in one call at a time. New requests go
 * in calls that do not sleep, and so do waiters when their `retry_in` is over. Only this client's
 * first waiters for each lock sleep on the server, so a handoff costs the same however many are
 * behind.
 */
import type { Claim } from "./claim";
import { Busy, describeLocks, fromServer, Unavailable } from "./errors";
import { type Call, Gatherer } from "./gather";
import type { Link } from "./link";
import { aligned, ANSWER_TIME, at, now, retryPause } from "./timing";

const ENQUEUE = `
SELECT json_agg(json_build_array(state, token, retry_in, sqlstate, detail) ORDER BY ordinality)
FROM lockfence.enqueue($1::jsonb, $2::float8 * interval '1 millisecond') WITH ORDINALITY`;

// Waiters that come during a sleep have to poll until it ends, so it is short.
const LONGEST_SLEEP = 1000;

// Readers come in together.
const SHARED_FRONT = 64;

// Each answer ends the sleep for all, and the call is sent again. Other waiters obey `retry_in`.
const MOST_SLEEPING_LINES = 256;

const MOST_LATE_GRANTS = 2;

/** The run has been done, so there is no grant. */
export class RunComplete extends Error {}

type Answer = [state: string, token: number, retryIn: number, sqlstate: string, detail: string];

/** Lets a claim's task be woken early: to ask again, or because the claim has a problem. */
class Waiter {
    isNudged = false;
    #call: Call<Answer> | undefined;
    #wake: (() => void) | undefined;

    constructor(readonly claim: Claim) {}

    ask(gatherer: Gatherer<Answer>): Promise<Answer> {
        this.isNudged = false;
        this.#call = gatherer.submit(this.claim);
        return this.#call.answer;
    }

    async pause(delay: number): Promise<void> {
        if (this.isNudged || this.claim.problem !== undefined) return;

        const cancel = at(Math.min(now() + delay, this.claim.deadline), () => this.nudge());
        await new Promise<void>((resolve) => (this.#wake = resolve));
        cancel();
    }

    nudge(): void {
        this.isNudged = true;
        this.#wake?.();
    }

    interrupt(problem: Error): void {
        this.claim.problem ??= problem;
        this.nudge();
        this.#call?.fail(problem);
    }
}

/** This client's waiters for one lock, in order of arrival. */
type Line = Set<Waiter>;

function lineOf({ terms }: Claim): string {
    return JSON.stringify([terms.shared, ...terms.names.toSorted()]);
}

function frontOf(line: Line): Waiter[] {
    const front = [];
    for (const waiter of line) {
        if (front.push(waiter) >= (waiter.claim.terms.shared ? SHARED_FRONT : 1)) break;
    }
    return front;
}

function nudgeFront(line: Line): void {
    for (const waiter of frontOf(line)) if (waiter.claim.hasPlace) waiter.nudge();
}

async function enqueue(link: Link, claims: Claim[], wait: number): Promise<Answer[]> {
    const sentAt = now();
    const requests = claims.map(({ identity, terms, deadline }) => ({
        ...identity,
        ttl: terms.ttl / 1000,
        grace: terms.grace / 1000,
        shared: terms.shared || undefined,
        max_holders: terms.maxHolders,
        run: terms.run,
        queue: sentAt < deadline && undefined,
    }));

    for (const claim of claims) claim.unansweredCalls++;
    const answers = await link.send<Answer[]>(ENQUEUE, [requests, wait], wait + ANSWER_TIME);

    // Noted here, because the claim's task may have given up by now.
    claims.forEach((claim, index) => {
        const [state, token] = answers[index] ?? [];
        claim.unansweredCalls--;
        claim.hasPlace = state === "waiting";
        if (state === "granted") [claim.token, claim.sentAt] = [token, sentAt];
    });
    return answers;
}

export class Waiting {
    readonly #asker: Gatherer<Answer>;
    readonly #sleeper: Gatherer<Answer>;
    readonly #waiters = new Map<Claim, Waiter>();
    readonly #lines = new Map<string, Line>();
    /** A server that is full refuses the sleeper's connection. */
    #noSleepUntil = 0;

    constructor(callLink: Link, sleepLink: Link) {
        this.#asker = new Gatherer(callLink, (claims) => enqueue(callLink, claims, 0));
        this.#sleeper = new Gatherer(sleepLink, (claims) => this.#sleep(sleepLink, claims));
    }

    async awaitGrant(claim: Claim): Promise<void> {
        const waiter = new Waiter(claim);
        const key = lineOf(claim);
        const line = this.#lines.get(key) ?? new Set();
        const cancelLimit = Number.isFinite(claim.deadline)
            ? at(claim.deadline + ANSWER_TIME, () => this.#giveUp(claim))
            : undefined;

        this.#waiters.set(claim, waiter);
        this.#lines.set(key, line.add(waiter));
        try {
            await this.#askUntilDecided(waiter, line);
        } finally {
            cancelLimit?.();
            this.#waiters.delete(claim);
            line.delete(waiter);
            if (line.size > 0) nudgeFront(line);
            else this.#lines.delete(key);
        }
    }

    interrupt(claim: Claim, problem: Error): void {
        this.#waiters.get(claim)?.interrupt(problem);
    }

    afterRelease(claim: Claim): void {
        const line = this.#lines.get(lineOf(claim));
        if (line !== undefined) nudgeFront(line);
    }

    #giveUp(claim: Claim): void {
        const cause = claim.lastFailure?.message ?? "no answer in time";
        const message = `could not ask for ${describeLocks(claim.terms.names)}: ${cause}`;
        this.interrupt(claim, new Unavailable(message, claim.lastFailure?.sqlstate));
    }

    async #askUntilDecided(waiter: Waiter, line: Line): Promise<void> {
        const { claim } = waiter;
        let failures = 0;
        let lateGrants = 0;

        while (claim.problem === undefined) {
            const sleeps = claim.hasPlace && this.#maySleep(waiter, line);
            let state, retryIn, sqlstate, detail;
            try {
                [state, , retryIn, sqlstate, detail] = await waiter.ask(
                    sleeps ? this.#sleeper : this.#asker,
                );
                if (state === "refused") throw fromServer(detail, sqlstate);
            } catch (error) {
                if (!(error instanceof Unavailable)) throw error;
                if (sleeps) this.#noSleepUntil = now() + LONGEST_SLEEP;
                claim.lastFailure = error;
                if (++failures > 1 && now() >= claim.deadline) throw error;
                waiter.isNudged = false;
                await waiter.pause(retryPause(failures));
                continue;
            }
            failures = 0;
            claim.lastFailure = undefined;

            if (state === "done") throw new RunComplete();
            if (state === "held") {
                throw new Busy(`${describeLocks(claim.terms.names)} is held: ${detail}`);
            }
            if (state === "granted") {
                // The call may have slept through much of the lease. Repeating it renews that.
                const isFresh = now() < claim.sentAt + claim.terms.ttl / 3;
                if (!claim.problem && (isFresh || ++lateGrants > MOST_LATE_GRANTS)) return;
            } else if (sleeps || !this.#maySleep(waiter, line)) {
                await waiter.pause(aligned(retryIn * 1000));
            }
        }
        throw claim.problem;
    }

    #maySleep(waiter: Waiter, line: Line): boolean {
        const isInTime = this.#noSleepUntil <= now() && now() < waiter.claim.deadline;
        return isInTime && !this.#sleeper.isSending && frontOf(line).includes(waiter);
    }

    async #sleep(link: Link, claims: Claim[]): Promise<Answer[]> {
        const began = now();
        const wait = Math.max(0, Math.min(LONGEST_SLEEP, ...claims.map((c) => c.deadline - began)));
        const answers = await enqueue(link, claims, wait);

        // A call that came back early with no news was not allowed to sleep, and obeys `retry_in`.
        if (now() >= began + wait || answers.some(([state]) => state !== "waiting")) {
            let count = 0;
            for (const line of this.#lines.values()) {
                if (++count > MOST_SLEEPING_LINES) break;
                nudgeFront(line);
            }
        }
        return answers;
    }
}
