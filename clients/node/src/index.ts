/** Lease locks with fencing tokens, kept by the lockfence extension of PostgreSQL. */
export { Client, type ClientOptions, type Work } from "./client";
export {
    AlreadyHeld,
    BadValue,
    Busy,
    Closed,
    LockfenceError,
    LockLost,
    Unavailable,
} from "./errors";
export type { Guardable } from "./guarding";
export type { GuardOptions, Lock } from "./lock";
export type { HoldOptions, LeaseOptions, WaitOptions } from "./terms";
