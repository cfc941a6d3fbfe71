// `AbortController` and `AbortSignal`.
'use strict';

const { timers } = require('./timers.js');

/** @typedef {((event: object) => void) | {handleEvent(event: object): void}} Listener */

const KEY = Symbol('signal');
/** @type {(signal: AbortSignal, reason: unknown) => void} */
let abort;

class AbortSignal {
  #aborted = false;
  /** @type {unknown} */
  #reason;
  /** @type {Set<Listener>} */
  #listeners = new Set();
  /** @type {Listener | null} */
  #handler = null;

  /** @param {symbol} key */
  constructor(key) {
    if (key !== KEY) throw new TypeError('Illegal constructor');
  }

  static {
    abort = (signal, reason = new DOMException('This operation was aborted', 'AbortError')) => {
      if (signal.#aborted) return;
      signal.#aborted = true;
      signal.#reason = reason;
      const event = { type: 'abort', target: signal, currentTarget: signal };
      for (const listener of signal.#listeners) {
        try {
          if (typeof listener === 'function') listener.call(signal, event);
          else listener.handleEvent(event);
        } catch (error) {
          // It is reported, and the other listeners still run.
          void Promise.reject(error);
        }
      }
      signal.#listeners.clear();
    };
  }

  /** @param {unknown} [reason] */
  static abort(reason) {
    const signal = new AbortSignal(KEY);
    abort(signal, reason);
    return signal;
  }

  /** @param {number} ms */
  static timeout(ms) {
    const signal = new AbortSignal(KEY);
    const expire = () => abort(signal, new DOMException('The operation was aborted due to timeout', 'TimeoutError'));
    timers.setTimeout(expire, ms);
    return signal;
  }

  /** @param {Iterable<AbortSignal>} sources */
  static any(sources) {
    const signal = new AbortSignal(KEY);
    for (const source of sources) {
      if (source.aborted) abort(signal, source.reason);
      else source.addEventListener('abort', () => abort(signal, source.reason));
    }
    return signal;
  }

  get aborted() {
    return this.#aborted;
  }

  get reason() {
    return this.#reason;
  }

  get onabort() {
    return this.#handler;
  }

  set onabort(handler) {
    this.removeEventListener('abort', this.#handler);
    this.#handler = handler;
    this.addEventListener('abort', handler);
  }

  throwIfAborted() {
    if (this.#aborted) throw this.#reason;
  }

  /** @type {(type: string, listener: Listener | null, options?: {signal?: AbortSignal}) => void} */
  addEventListener(type, listener, options) {
    if (type !== 'abort' || !listener || this.#aborted || options?.signal?.aborted) return;
    this.#listeners.add(listener);
    options?.signal?.addEventListener('abort', () => this.#listeners.delete(listener));
  }

  /** @type {(type: string, listener: Listener | null) => void} */
  removeEventListener(type, listener) {
    if (type === 'abort' && listener) this.#listeners.delete(listener);
  }

  [Symbol.for('nodejs.util.inspect.custom')]() {
    return `AbortSignal { aborted: ${this.#aborted} }`;
  }
}

class AbortController {
  signal = new AbortSignal(KEY);

  /** @param {unknown} [reason] */
  abort(reason) {
    abort(this.signal, reason);
  }
}

module.exports = { AbortController, AbortSignal };
