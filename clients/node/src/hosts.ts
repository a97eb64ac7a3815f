/** Finding the primary among several hosts. pg itself connects to only one. */
import type { ClientConfig } from "pg";

import { BadValue, isAmong, LockfenceError, messageOf, Unavailable } from "./errors";
import { sqlstateOf } from "./guarding";
import { now } from "./timing";

/** pg's options. `host` and `port` may be lists with commas, as in libpq. */
export interface HostOptions extends Omit<ClientConfig, "port"> {
    port?: number | string | undefined;
}

// A database that has not been there for this long is taken for a mistake in its address.
const FIRST_CONNECT_PATIENCE = 60_000;

// One silent host must leave time for the others.
const CONNECT_TIME_AMONG_SEVERAL = 3000;

// A bad setting, the login, no such database, or no right to connect.
const REFUSALS = ["22", "28", "3D", "42"];

// PgBouncer gives every error the same SQLSTATE, and pg's own and those of TLS have none.
const REFUSAL_TEXTS = [
    /authentication failed|" does not exist|no such (user|database)|login rejected/i,
    /unsupported startup|password must be|does not support SSL|certificate|Invalid URL/,
];

const URL_PARTS = /^(\w+:\/\/(?:[^/?]*@)?)([^/?]*)([^?]*)\??(.*)$/s;

function isRefusal(error: unknown): boolean {
    // A system call's error quotes the host's name, which could be anything.
    if (error instanceof Error && "syscall" in error) return false;
    return (
        isAmong(sqlstateOf(error) ?? "", REFUSALS) ||
        REFUSAL_TEXTS.some((text) => text.test(messageOf(error)))
    );
}

function pairUp(hosts: string, ports: string): [string, string][] {
    const hostList = hosts.split(",");
    const portList = ports.split(",");

    if (portList.length > 1 && portList.length !== hostList.length) {
        throw new BadValue("the lists of hosts and ports differ in length");
    }
    return hostList.map((host, index) => [host.trim(), (portList[index] ?? ports).trim()]);
}

function splitUrl(url: string): string[] {
    if (/^\s*\w+\s*=/.test(url)) {
        throw new BadValue("connectionString must be a URL, such as postgresql://db1,db2/app");
    }
    const [, start, authority = "", path = "", query = ""] = URL_PARTS.exec(url) ?? [];
    const parameters = new URLSearchParams(query);
    const hosts = parameters.get("host") ?? (authority || process.env.PGHOST) ?? "";

    if (start === undefined || !hosts.includes(",")) return [url];
    if (hosts === authority) {
        return authority.split(",").map((host) => `${start}${host.trim()}${path}?${query}`);
    }
    const others = query.split("&").filter((pair) => !/^(host=|port=|$)/.test(pair));
    return pairUp(hosts, parameters.get("port") ?? process.env.PGPORT ?? "").map(([host, port]) => {
        const pairs = [...others, new URLSearchParams({ host, port }).toString()];
        return `${start}${authority}${path || "/"}?${pairs.join("&")}`;
    });
}

function splitHosts({ port: ports, password, ...given }: HostOptions): ClientConfig[] {
    // The password is named, since a pool's options hide it from "...".
    const options = { fallback_application_name: "lockfence", keepAlive: true, password, ...given };

    if (options.connectionString) {
        return splitUrl(options.connectionString.trim()).map((connectionString) => ({
            ...options,
            connectionString,
        }));
    }
    return pairUp(
        options.host ?? process.env.PGHOST ?? "",
        `${ports ?? process.env.PGPORT ?? ""}`,
    ).map(([host, port]) => {
        if (!/^\d*$/.test(port)) throw new BadValue(`bad port ${JSON.stringify(port)}`);
        return { ...options, host, port: Number(port) || 5432 };
    });
}

/** All of a client's connections go to the current host, so none stays with an old primary. */
export class Hosts {
    current: ClientConfig;
    readonly #all: ClientConfig[];
    #hasConnected = false;
    #failingSince: number | undefined;

    constructor(options: HostOptions) {
        this.#all = splitHosts(options);
        this.current = this.#all[0] ?? {};
    }

    inTurn(): ClientConfig[] {
        const first = this.#all.indexOf(this.current);
        return [...this.#all.slice(first), ...this.#all.slice(0, first)];
    }

    connectTime(patience: number): number {
        return this.#all.length === 1 || this.current.connectionTimeoutMillis
            ? patience
            : Math.min(patience, CONNECT_TIME_AMONG_SEVERAL);
    }

    settleOn(host: ClientConfig): void {
        this.current = host;
        this.#hasConnected = true;
    }

    moveOnFrom(host: ClientConfig): void {
        if (this.current === host) this.current = this.inTurn()[1] ?? host;
    }

    /** The error to throw when no host could be used. */
    failure(causes: unknown[]): LockfenceError {
        const message = `could not connect: ${causes.map(messageOf).join("; ")}`;
        const refusals = causes.filter(isRefusal);

        // One standby's refusal must not end the wait for a primary that has served us.
        if (refusals.length >= (this.#hasConnected ? causes.length : 1)) {
            const sqlstate = sqlstateOf(refusals[0]) ?? "08";
            return new LockfenceError(message, sqlstate.startsWith("08") ? "08004" : sqlstate);
        }
        this.#failingSince ??= now();
        if (!this.#hasConnected && now() > this.#failingSince + FIRST_CONNECT_PATIENCE) {
            this.#failingSince = undefined;
            return new LockfenceError(message, "08001");
        }
        return new Unavailable(message, "08001");
    }
}
