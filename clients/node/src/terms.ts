/** What a caller asks for. Types are checked here, and the limits by the server. */
import { inspect, types } from "node:util";

import { BadValue } from "./errors";

/** Durations are text with a unit, such as "500ms", "10s" or "1h 30m". */
export interface LeaseOptions {
    /** The lease, which is renewed for you. 10 seconds by default. */
    ttl?: string | undefined;
    /** How long the lock may stay in doubt through an outage. None by default. */
    grace?: string | undefined;
    /** Renewals stop when `lock.progress` has not been called for this long. */
    progressTimeout?: string | undefined;
    /** Ends the wait, or aborts `lock.signal` once the work has begun. */
    signal?: AbortSignal | undefined;
}

export interface WaitOptions extends LeaseOptions {
    /** How long to queue before throwing Busy. No limit by default. */
    wait?: string | undefined;
}

export interface HoldOptions extends WaitOptions {
    shared?: boolean | undefined;
    /** Makes the lock a semaphore. */
    maxHolders?: number | undefined;
}

/** Durations are in milliseconds. */
export interface Terms {
    names: readonly [string, ...string[]];
    ttl: number;
    wait: number;
    grace: number;
    progressTimeout: number;
    shared: boolean;
    maxHolders: number | undefined;
    run?: string;
    signal: AbortSignal | undefined;
}

export const LEASE_OPTIONS = ["ttl", "grace", "progressTimeout", "signal"];
export const WAIT_OPTIONS = [...LEASE_OPTIONS, "wait"];
export const HOLD_OPTIONS = [...WAIT_OPTIONS, "shared", "maxHolders"];

// The units of the lockfence program. Months and years have no fixed length.
const UNITS: [RegExp, number][] = [
    [/^(ms|msecs?|milliseconds?)$/, 1],
    [/^(s|secs?|seconds?)$/, 1000],
    [/^(m|mins?|minutes?)$/, 60_000],
    [/^(h|hrs?|hours?)$/, 3_600_000],
    [/^(d|days?)$/, 86_400_000],
    [/^(w|weeks?)$/, 604_800_000],
];

function readDuration(label: string, value: unknown): number {
    const text = typeof value === "string" ? value.trim().toLowerCase() : "";
    let total = 0;
    let length = 0;

    for (const [term, amount, unit = ""] of text.matchAll(
        /(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*/gy,
    )) {
        total += Number(amount) * (UNITS.find(([names]) => names.test(unit))?.[1] ?? NaN);
        length += term.length;
    }
    if (text !== "0" && (text === "" || length < text.length || !Number.isFinite(total))) {
        throw new BadValue(
            `${label} must be text with a unit (ms, s, min, h, d or w), such as "10s", ` +
                `not ${inspect(value)}`,
        );
    }
    return total;
}

function readLimit(label: string, value: unknown): number {
    return value == null ? Infinity : readDuration(label, value);
}

export function readText(label: string, value: unknown): string {
    if (typeof value !== "string") {
        throw new BadValue(`${label} must be a string, not ${inspect(value)}`);
    }
    return value;
}

function readNames(names: unknown): Terms["names"] {
    const listed: unknown[] = Array.isArray(names) ? names : [names];
    const [first, ...others] = new Set(listed.map((name) => readText("a lock's name", name)));

    if (first === undefined) throw new BadValue("there must be at least one name");
    return [first, ...others];
}

/** A misspelt option would otherwise change what is locked without a word. */
export function checkOptions(options: unknown, known: readonly string[]): void {
    if (typeof options !== "object" || options === null) {
        throw new BadValue(`the options must be an object, not ${inspect(options)}`);
    }
    const unknown = Object.keys(options).find((key) => !known.includes(key));
    if (unknown !== undefined) {
        throw new BadValue(
            `unknown option ${inspect(unknown)}: this call takes ${known.join(", ")}`,
        );
    }
}

export function readTerms(names: unknown, options: HoldOptions, known: readonly string[]): Terms {
    checkOptions(options, known);

    const maxHolders = options.maxHolders ?? undefined;
    if (maxHolders !== undefined && !Number.isInteger(maxHolders)) {
        throw new BadValue(`maxHolders must be an integer, not ${inspect(maxHolders)}`);
    }
    if (options.shared != null && typeof options.shared !== "boolean") {
        throw new BadValue(`shared must be true or false, not ${inspect(options.shared)}`);
    }
    return {
        names: readNames(names),
        ttl: readDuration("ttl", options.ttl ?? "10s"),
        wait: readLimit("wait", options.wait),
        grace: readDuration("grace", options.grace ?? "0"),
        progressTimeout: readLimit("progressTimeout", options.progressTimeout),
        shared: options.shared === true || maxHolders !== undefined,
        maxHolders,
        signal: options.signal ?? undefined,
    };
}

/** The options before a call's work may be left out. */
export function splitArguments<Options, Work>(
    rest: [Work] | [Options, Work],
): [Options | Record<never, never>, Work] {
    const [options, work] = rest.length === 1 ? [{}, rest[0]] : rest;

    if (typeof work !== "function") {
        throw new BadValue(`the last argument must be the work, a function, not ${inspect(work)}`);
    }
    return [options ?? {}, work];
}

export async function perform<A, T>(work: (given: A) => T | PromiseLike<T>, given: A): Promise<T> {
    const result = await work(given);

    if (types.isGeneratorObject(result)) {
        throw new BadValue("the work has returned a generator, so it has not been done");
    }
    return result;
}
