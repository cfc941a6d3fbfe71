// Bun's part. It can only be interrupted inside `breakOnSigint`, so cells and timers run in that guard.
'use strict';

const { read } = require('node:fs');
const { Script } = require('node:vm');
// @ts-expect-error Only Bun has this module.
const { drainMicrotasks } = require('bun:jsc');

const { Buffer, Bun } = /** @type {typeof globalThis & {Bun: any}} */ (globalThis);

/**
 * @param {ReturnType<typeof import('./wire.js').openWire>} wire
 * @param {() => void} interrupted
 * @returns {import('./main.js').Platform}
 */
function open(wire, interrupted) {
  /** @type {(() => void) | undefined} */
  let guarded;
  Object.defineProperty(globalThis, '__evalcellGuarded', {
    value() {
      guarded?.();
      drainMicrotasks();
    },
  });
  const guard = new Script('__evalcellGuarded()', { filename: 'evalcell:guard' });

  /**
   * Says whether `resume` ran to its end.
   * @param {() => void} resume
   */
  function enter(resume) {
    if (guarded) {
      resume();
      return true;
    }
    guarded = resume;
    try {
      guard.runInThisContext({ breakOnSigint: true, displayErrors: false });
      return true;
    } catch (error) {
      if (/** @type {any} */ (error)?.code !== 'ERR_SCRIPT_EXECUTION_INTERRUPTED') throw error;
      interrupted();
      return false;
    } finally {
      guarded = undefined;
    }
  }

  // The guard's frames would be in every stack that a cell prints.
  const { prepareStackTrace } = Error;
  Error.prepareStackTrace = (error, sites) => {
    const end = sites.findIndex(
      (site) => site.getFunctionName() === 'drainMicrotasks' || site.getFileName()?.startsWith('evalcell:process/bun'),
    );
    return prepareStackTrace?.(error, end < 0 ? sites : sites.slice(0, end));
  };

  // A thread's read is the quicker way, but it would take the answer that a `sync` call waits for.
  let mayUseThread = true;

  return {
    about: { version: process.versions.bun ?? '' },
    enter,
    hold: () => false,
    allowBlockingReads() {
      mayUseThread = false;
    },
    recover() {},
    listen(take, end) {
      const buffer = Buffer.allocUnsafe(65536);
      const next = () =>
        read(wire.requests, buffer, 0, buffer.length, null, (error, size) => {
          if (error?.code !== 'EINTR' && !size) return end();
          try {
            take(buffer.subarray(0, size ?? 0));
          } finally {
            if (mayUseThread) next();
            else poll(Bun.file(wire.requests).stream().getReader());
          }
        });
      /** @param {ReadableStreamDefaultReader<Uint8Array>} reader */
      const poll = (reader) =>
        void reader.read().then(({ value }) => {
          if (!value) return end();
          poll(reader);
          take(Buffer.from(value));
        }, end);
      next();
    },
  };
}

module.exports = { open };
