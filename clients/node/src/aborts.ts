/** Listening to the caller's AbortSignal. */

// One listener for each signal: addEventListener walks its list, and warns of a long one.
const actionsOf = new WeakMap<AbortSignal, Set<() => unknown>>();

function runActions(this: AbortSignal): void {
    actionsOf.get(this)?.forEach((action) => action());
}

/** Returns the function that stops listening. */
export function onAbort(signal: AbortSignal | undefined, action: () => unknown): () => void {
    if (signal === undefined) return () => {};

    const actions = actionsOf.get(signal) ?? new Set();
    if (actions.size === 0) signal.addEventListener("abort", runActions);
    actionsOf.set(signal, actions.add(action));

    return () => {
        actions.delete(action);

        // Node.js never frees a signal from AbortSignal.any while it has a listener.
        if (actions.size === 0) signal.removeEventListener("abort", runActions);
    };
}

export function isAbortBy(signal: AbortSignal | undefined, error: unknown): boolean {
    const cause = error instanceof Error ? error.cause : undefined;
    return signal?.aborted === true && [error, cause].includes(signal.reason);
}
