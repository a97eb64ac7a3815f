/**
 * One request for a lock, and then its lease.
 *
 * A lease is counted from when the call that set it was sent. The server starts its count later, so
 * its lease outlasts ours.
 */
import { describeLocks, type LockfenceError, LockLost } from "./errors";
import type { Terms } from "./terms";
import { now } from "./timing";

// The rest of the lease is for the work to stop in, and for clocks that drift.
const TRUSTED_PART = 0.85;

export class Claim {
    readonly identity: { id: string; holder: string; names: readonly string[] };
    readonly deadline: number;

    // What the server has, or may have.
    unansweredCalls = 0;
    hasPlace = false;
    token: number | undefined;
    sentAt = 0;

    /** The caller has been given the lock. */
    isHeld = false;
    hasLeft = false;
    progressedAt = 0;
    lastFailure: LockfenceError | undefined;
    /** Why the wait or the lease is over. It is never taken back. */
    problem: Error | undefined;
    /** Why the work was first told to stop, even if the lock was then saved. */
    firstAlarm: Error | undefined;
    #controller = new AbortController();

    constructor(
        readonly terms: Terms,
        id: string,
        holder: string,
    ) {
        this.identity = { id, holder, names: terms.names };
        this.deadline = now() + terms.wait;
    }

    get trustedUntil(): number {
        return this.sentAt + this.terms.ttl * TRUSTED_PART;
    }

    get latestEnd(): number {
        return this.sentAt + this.terms.ttl + this.terms.grace;
    }

    get lostAt(): number {
        return this.terms.grace > 0 ? this.latestEnd : this.trustedUntil;
    }

    get signal(): AbortSignal {
        this.look();
        return this.#controller.signal;
    }

    /** Reads the clock, since the timers of a blocked event loop have not fired yet. */
    look(): "held" | "in doubt" | "lost" {
        const time = now();
        if (this.problem === undefined && time < this.trustedUntil) return "held";

        const cause = this.lastFailure ? ` (${this.lastFailure.message})` : "";
        const reason = `its lease was not renewed in time${cause}`;
        if (time >= this.lostAt) this.lose(reason);
        if (this.problem !== undefined) return "lost";
        if (!this.#controller.signal.aborted) {
            this.alarm(new LockLost(`${describeLocks(this.terms.names)} is in doubt: ${reason}`));
        }
        return "in doubt";
    }

    renewed(sentAt: number): void {
        // Work that waited for the verdict could not report progress meanwhile.
        if (now() >= this.trustedUntil) this.progressedAt = now();
        this.sentAt = sentAt;
        if (this.#controller.signal.aborted && !this.terms.signal?.aborted && !this.problem) {
            this.#controller = new AbortController();
        }
    }

    lose(reason: string): void {
        if (this.problem !== undefined) return;
        this.problem = new LockLost(`${describeLocks(this.terms.names)} is lost: ${reason}`);
        this.alarm(this.problem);
    }

    /** Tells the work to stop. */
    alarm(reason: Error): void {
        if (this.hasLeft) return;
        this.firstAlarm ??= reason;
        this.#controller.abort(reason);
    }
}
