/** Giving back whatever a claim has on the server: its place, and its grant. */
import type { Claim } from "./claim";
import { describeLocks, messageOf, Unavailable, warn } from "./errors";
import { Gatherer } from "./gather";
import { sendGrants } from "./leases";
import type { Link } from "./link";
import { ANSWER_TIME, now, persist } from "./timing";

const WITHDRAW = `
SELECT json_agg(token ORDER BY ordinality) FROM lockfence.withdraw($1::jsonb) WITH ORDINALITY`;

const RELEASE = `
SELECT json_agg(released ORDER BY ordinality)
FROM lockfence.release_all(ARRAY(SELECT json_array_elements_text($1::json)),
                           ARRAY(SELECT json_array_elements_text($2::json)::bigint))
WITH ORDINALITY`;

const FAIL = `
SELECT lockfence.fail($1::json #>> '{}', $2::json #>> '{}', $3::bigint, $4::json #>> '{}')`;

const LONGEST_DETAIL = 1024;

type Retry = <T>(call: () => Promise<T>) => Promise<T>;

/** PostgreSQL's text holds no NUL and no lone surrogate. */
function printable(text: string): string {
    return Buffer.from(text.slice(0, LONGEST_DETAIL).replaceAll("\0", " ")).toString();
}

export class Endings {
    giveUpAt = Infinity;
    readonly #link: Link;
    readonly #withdrawer: Gatherer<number | null>;
    readonly #releaser: Gatherer<boolean>;

    constructor(link: Link) {
        this.#link = link;
        this.#withdrawer = new Gatherer(link, (claims) =>
            link.send(WITHDRAW, [claims.map((claim) => claim.identity)], ANSWER_TIME),
        );
        this.#releaser = new Gatherer(link, (claims) =>
            sendGrants(link, RELEASE, claims, ANSWER_TIME),
        );
    }

    /** Tries until the server would have ended it all by itself. */
    async end(claim: Claim, failure: string | undefined): Promise<void> {
        const { names, ttl, grace } = claim.terms;
        const isUnsure = claim.hasPlace || claim.unansweredCalls > 0;
        const limit = isUnsure ? now() + ttl + grace : claim.latestEnd;
        const retry: Retry = (call) =>
            persist(call, () => now() > Math.min(limit, this.giveUpAt), { ref: false });

        try {
            // First, since a call that is still on its way would ask anew after a release.
            if (isUnsure) await this.#tryWithdraw(claim, retry);
            if (claim.token === undefined) return;
            if (failure === undefined || !(await this.#tryFail(claim, failure, retry))) {
                await retry(() => this.#releaser.submit(claim).answer);
            }
        } catch (error) {
            warn(`${describeLocks(names)} is left to its lease: ${messageOf(error)}`);
        }
    }

    async #tryWithdraw(claim: Claim, retry: Retry): Promise<void> {
        try {
            claim.token = (await retry(() => this.#withdrawer.submit(claim).answer)) ?? claim.token;
        } catch (error) {
            // A bad name, for one, which enqueue has refused too.
            if (error instanceof Unavailable) throw error;
        }
    }

    async #tryFail({ terms, token }: Claim, failure: string, retry: Retry): Promise<boolean> {
        try {
            await retry(() =>
                this.#link.query(FAIL, terms.names[0], terms.run, token, printable(failure)),
            );
            return true;
        } catch {
            return false;
        }
    }
}
