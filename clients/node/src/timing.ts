/** Pauses and retries, in milliseconds on the monotonic clock. */
import { setTimeout as sleep } from "node:timers/promises";

import { Unavailable } from "./errors";

/** Longer than the server's own lockfence.timeout, so that its error gets through. */
export const ANSWER_TIME = 7000;

// Node fires a longer timer at once.
const LONGEST_TIMER = 2 ** 31 - 1;

export function now(): number {
    return performance.now();
}

/** Calls `action` at that time and no sooner. Returns the function that calls it off. */
export function at(time: number, action: () => void): () => void {
    const arm = (): NodeJS.Timeout =>
        setTimeout(fire, Math.max(0, Math.min(Math.ceil(time - now()), LONGEST_TIMER)));
    let timer = arm();

    function fire(): void {
        if (now() >= time) action();
        else timer = arm();
    }
    return () => clearTimeout(timer);
}

/** Says whether the promise settled in time. */
export async function settlesWithin(promise: Promise<void>, patience: number): Promise<boolean> {
    let timer: NodeJS.Timeout | undefined;
    try {
        return await new Promise((resolve, reject) => {
            timer = setTimeout(resolve, patience, false);
            promise.then(() => resolve(true), reject);
        });
    } finally {
        clearTimeout(timer);
    }
}

/** Shortens a delay to end on a tick of the clock, so that like delays share a round trip. */
export function aligned(delay: number): number {
    if (delay <= 0) return 0;
    return delay - ((now() + delay) % 2 ** Math.floor(Math.log2(delay) - 1));
}

/** The first failure is often a connection that was closed while idle, so it gets no pause. */
export function retryPause(failures: number, longest = 1000): number {
    return failures === 1 ? 0 : aligned(Math.min(50 * failures, longest));
}

/** Repeats a call while the database is away. `ref` false lets the process exit meanwhile. */
export async function persist<T>(
    call: () => Promise<T>,
    isTooLate: () => boolean,
    { ref = true } = {},
): Promise<T> {
    for (let failures = 1; ; failures++) {
        try {
            return await call();
        } catch (error) {
            if (!(error instanceof Unavailable) || (failures > 1 && isTooLate())) throw error;
        }
        await sleep(retryPause(failures), undefined, { ref });
    }
}
