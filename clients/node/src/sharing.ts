/**
 * One member's share of a group's shards.
 *
 * Members hold one shared lock, whose tokens put them in the same order for everyone. So each can
 * work out its share by itself. The shards' own locks keep two members apart while their views
 * differ.
 */
import type { Claim } from "./claim";
import type { Engine } from "./engine";
import { Busy, Unavailable } from "./errors";
import type { Lock } from "./lock";
import type { Terms } from "./terms";

const INTERVAL = 500;

export class Share {
    readonly #running = new Map<string, { claim: Claim; job: Promise<void> }>();
    readonly #errors: unknown[] = [];

    constructor(
        private readonly engine: Engine,
        private readonly member: Lock,
        private readonly shards: Terms,
        private readonly serve: (claim: Claim) => Promise<void>,
    ) {}

    async keep(): Promise<void> {
        try {
            while (this.#errors.length === 0 && !this.shards.signal?.aborted) {
                await this.member.check();
                await this.#adjust();
                await this.engine.rest(INTERVAL);
            }
        } catch (error) {
            await this.#leave();
            throw this.#errors[0] ?? error;
        }
        await this.#leave();
        if (this.#errors.length > 0) throw this.#errors[0];
    }

    async #leave(): Promise<void> {
        const running = [...this.#running.values()];

        for (const { claim } of running) claim.lose("this member is leaving its group");
        await Promise.all(running.map(({ job }) => job));
    }

    async #adjust(): Promise<void> {
        const members = (await this.engine.grants([this.member.name])) ?? [];
        const rank = members.findIndex(([, token]) => token === this.member.token);
        if (rank < 0) return;

        const total = this.shards.names.length;
        const share = Math.floor(total / members.length) + Number(rank < total % members.length);
        const mine = [...this.#running.values()].filter(({ claim }) => claim.problem === undefined);

        for (const { claim } of mine.slice(share))
            claim.lose("it is being handed to another member");
        if (mine.length >= share) return;

        // Members begin at different places, so that they seldom want the same shard.
        const free = await this.#freeShards();
        const first = Math.floor((free.length * rank) / members.length);
        for (const name of [...free.slice(first), ...free.slice(0, first)].slice(
            0,
            share - mine.length,
        )) {
            const claim = this.engine.newClaim({ ...this.shards, names: [name], wait: 0 });
            this.#running.set(name, { claim, job: this.#run(claim) });
        }
    }

    async #freeShards(): Promise<string[]> {
        const others = this.shards.names.filter((name) => !this.#running.has(name));
        const grants = await this.engine.grants(others);
        const taken = new Map(grants);

        return grants === undefined ? [] : others.filter((name) => !taken.has(name));
    }

    async #run(claim: Claim): Promise<void> {
        try {
            await this.serve(claim);
        } catch (error) {
            // A shard that could not be had is tried again in the next round.
            if (claim.isHeld || !(error instanceof Busy || error instanceof Unavailable)) {
                this.#errors.push(error);
            }
        }
        this.#running.delete(claim.terms.names[0]);
    }
}
