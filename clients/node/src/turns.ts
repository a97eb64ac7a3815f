/** Lets the users of one connection take turns, in the order in which they came. */
export class Turns {
    #last: Promise<unknown> = Promise.resolve();

    take<T>(action: () => Promise<T>): Promise<T> {
        const result = this.#last.then(action);
        this.#last = result.catch(() => undefined);
        return result;
    }
}
