/** The blocks and transactions that the running code is inside. */
import { AsyncLocalStorage } from "node:async_hooks";

/** Code that a scope started can outlive it, so each scope says when it has ended. */
export class Enclosing<T> {
    readonly #storage = new AsyncLocalStorage<{ value: T; isOpen: boolean }[]>();

    values(): T[] {
        return this.#open().map(({ value }) => value);
    }

    async within<R>(value: T, body: () => R | Promise<R>): Promise<R> {
        const scope = { value, isOpen: true };
        try {
            return await this.#storage.run([...this.#open(), scope], body);
        } finally {
            scope.isOpen = false;
        }
    }

    #open(): { value: T; isOpen: boolean }[] {
        return this.#storage.getStore()?.filter(({ isOpen }) => isOpen) ?? [];
    }
}
