/** Renewing the leases that are held, on a connection that does nothing else. */
import { setTimeout as sleep } from "node:timers/promises";

import type { Claim } from "./claim";
import type { LockfenceError } from "./errors";
import { Gatherer } from "./gather";
import type { Link } from "./link";
import { aligned, ANSWER_TIME, at, now, retryPause } from "./timing";

const RENEW = `
SELECT json_agg(renewed ORDER BY ordinality)
FROM lockfence.renew_all(ARRAY(SELECT json_array_elements_text($1::json)),
                         ARRAY(SELECT json_array_elements_text($2::json)::bigint))
WITH ORDINALITY`;

const SHORTEST_TRY = 250;
const PROGRESS_POLL = 100;

/** Calls `renew_all` or `release_all`, and says for each claim whether all of it was live. */
export async function sendGrants(
    link: Link,
    statement: string,
    claims: Claim[],
    patience: number,
): Promise<boolean[]> {
    const names = claims.flatMap(({ terms }) => terms.names);
    const tokens = claims.flatMap(({ terms, token }) => terms.names.map(() => token));
    const results = await link.send<boolean[]>(statement, [names, tokens], patience);
    let end = 0;

    return claims.map(({ terms }) =>
        results.slice(end, (end += terms.names.length)).every(Boolean),
    );
}

export class Leases {
    readonly #link: Link;
    readonly #spare: Link;
    readonly #renewer: Gatherer<boolean>;
    readonly #spareRenewer: Gatherer<boolean>;
    /** Each lease has one timer, which keeps the process alive. This calls it off. */
    readonly #timers = new Map<Claim, () => void>();

    constructor(link: Link, spare: Link) {
        const renewerOn = (way: Link): Gatherer<boolean> =>
            new Gatherer(
                way,
                (claims) => this.#send(way, claims),
                () => this.#patience(),
            );

        this.#link = link;
        this.#spare = spare;
        this.#renewer = renewerOn(link);
        this.#spareRenewer = renewerOn(spare);
    }

    keep(claim: Claim): void {
        claim.progressedAt = now();
        this.#schedule(claim);
    }

    letGo(claim: Claim): void {
        this.#timers.get(claim)?.();
        this.#timers.delete(claim);
    }

    #setTimer(claim: Claim, time: number, action: () => void): void {
        this.#timers.get(claim)?.();
        this.#timers.set(claim, at(time, action));
    }

    #schedule(claim: Claim): void {
        const delay = aligned(claim.sentAt + claim.terms.ttl / 3 - now());
        this.#setTimer(claim, now() + delay, () => this.#whenDue(claim));
    }

    #whenDue(claim: Claim): void {
        const { progressTimeout } = claim.terms;

        if (now() < claim.progressedAt + progressTimeout) {
            void this.#renew(claim);
        } else if (now() < claim.trustedUntil) {
            const time = Math.min(now() + PROGRESS_POLL, claim.trustedUntil);
            this.#setTimer(claim, time, () => this.#whenDue(claim));
        } else {
            claim.lose(`the work reported no progress for ${progressTimeout / 1000} s`);
        }
    }

    #watchClock(claim: Claim): void {
        const standing = claim.look();

        if (standing === "lost") return;
        const time = standing === "held" ? claim.trustedUntil : claim.lostAt;
        this.#setTimer(claim, time, () => this.#watchClock(claim));
    }

    async #renew(claim: Claim): Promise<void> {
        this.#watchClock(claim);
        for (let failures = 1; claim.look() !== "lost"; failures++) {
            // A server that is full refuses a new connection, but still serves an open one.
            const isShutOut = this.#link.couldNotConnect && this.#spare.isConnected;
            const renewer = isShutOut && failures % 2 === 0 ? this.#spareRenewer : this.#renewer;
            try {
                if (await renewer.submit(claim).answer) break;
                claim.lose("the server has ended the grant");
            } catch (error) {
                // A holder has its lease to lose, so it tries again whatever the error.
                claim.lastFailure = error as LockfenceError;
                const pause = retryPause(failures, Math.min(claim.terms.ttl / 10, 1000));
                await sleep(pause, undefined, { ref: false });
            }
        }
        if (claim.problem === undefined) {
            claim.lastFailure = undefined;
            this.#schedule(claim);
        } else {
            this.letGo(claim);
        }
    }

    /** A dead connection must leave time for more tries, but a slow server needs its time. */
    #patience(): number {
        let shortest = Infinity;

        for (const { terms } of this.#timers.keys()) shortest = Math.min(shortest, terms.ttl);
        return Math.min(
            Math.max(shortest / 6, SHORTEST_TRY) * (1 + this.#link.failures),
            ANSWER_TIME,
        );
    }

    async #send(link: Link, claims: Claim[]): Promise<boolean[]> {
        const sentAt = now();
        const results = await sendGrants(link, RENEW, claims, this.#patience());

        for (const [index, claim] of claims.entries()) if (results[index]) claim.renewed(sentAt);
        return results;
    }
}
