// One request that waits for its reply, and passes its output to a callback meanwhile.

import type { Stream } from './protocol.js';

/** Past this much unread output, the rest is dropped, and counted in a note. */
const DROP_CHARACTERS = 64 << 20;

/** A piece of output, as it happens. */
export interface Chunk {
  stream: Stream;
  text: string;
}

/** What a cell or a command takes beside its parameters. */
export interface Control {
  /** Cancels it. The promise then rejects with the signal's reason, and the next outcome repeats any loss of variables. */
  signal?: AbortSignal;
  /** Gets its output as it happens. If that gives a promise, the next piece waits. If it throws, the work is cancelled. */
  onOutput?(chunk: Chunk): unknown;
}

export class Request {
  readonly result: Promise<any>;
  unread = 0;
  #dropped = 0;
  #isOver = false;
  #delivered: Promise<void> = Promise.resolve();
  #resolve!: (result: unknown) => void;
  #reject!: (reason: unknown) => void;

  /** `events.abandoned` hears that nobody will read the reply, and `events.read` that a piece has been read. */
  constructor(
    private readonly control: Control,
    private readonly events: { abandoned(): void; read(): void },
  ) {
    const abort = () => this.#abandon(control.signal?.reason);
    control.signal?.addEventListener('abort', abort);
    this.result = new Promise((resolve, reject) => ([this.#resolve, this.#reject] = [resolve, reject])).finally(() =>
      control.signal?.removeEventListener('abort', abort),
    );
  }

  add(chunk: Chunk): void {
    if (this.#dropped || this.unread > DROP_CHARACTERS) return void (this.#dropped += chunk.text.length);
    if (this.#isOver) return;
    this.unread += chunk.text.length;
    this.#delivered = this.#delivered.then(async () => {
      try {
        if (!this.#isOver) await this.control.onOutput?.(chunk);
      } catch (error) {
        this.#abandon(error);
      }
      if (!this.#isOver) this.unread -= chunk.text.length;
      this.events.read();
    });
  }

  /** The caller gets it after the last piece of output. */
  succeed(result: any): void {
    if (this.#dropped)
      result.notes.push(`The last ${this.#dropped} characters were not streamed: \`onOutput\` was too slow.`);
    void this.#delivered.then(() => this.#end() && this.#resolve(result));
  }

  fail(error: unknown): void {
    if (this.#end()) this.#reject(error);
  }

  #abandon(reason: unknown): void {
    if (!this.#end()) return;
    this.events.abandoned();
    this.#reject(reason);
  }

  /** Says whether this is the first end. */
  #end(): boolean {
    this.unread = 0;
    return !this.#isOver && (this.#isOver = true);
  }
}
