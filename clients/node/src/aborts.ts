/** Listening to the caller's AbortSignal. */

// One listener for each signal: addEventListener walks its list, and warns of a long one.
const actionsOf = new WeakMap<AbortSignal, Set<() => unknown>>();

/** Returns the function that stops listening. */
export function onAbort(signal: AbortSignal | undefined, action: () => unknown): () => void {
    if (signal === undefined) return () => {};

    const actions = actionsOf.get(signal) ?? new Set();
    if (!actionsOf.has(signal)) {
        actionsOf.set(signal, actions);
        signal.addEventListener("abort", () => actions.forEach((each) => each()), { once: true });
    }
    actions.add(action);
    return () => actions.delete(action);
}

export function isAbortBy(signal: AbortSignal | undefined, error: unknown): boolean {
    const cause = error instanceof Error ? error.cause : undefined;
    return signal?.aborted === true && [error, cause].includes(signal.reason);
}
