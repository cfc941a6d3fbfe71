// Bun's part. It can only be interrupted inside `breakOnSigint`, so cells and timers run in that guard.
'use strict';

const { constants, openSync, read, readSync } = require('node:fs');
const { Script } = require('node:vm');
// @ts-expect-error Only Bun has this module.
const { drainMicrotasks } = require('bun:jsc');

const { runWithTicks } = require('./ticks.js');

const { Buffer, Bun, Error, Object, clearInterval, process, setInterval } =
  /** @type {typeof globalThis & {Bun: any}} */ (globalThis);

// Bun does not list its pending I/O. A cell can start some only through one of these names.
const STARTS_IO = /\b(Bun|WebSocket|Worker|fetch|process|require)\b|__evalcell\.(import|link)/;
const POLL_MS = 5;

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
      if (guarded) runWithTicks(guarded);
      drainMicrotasks();
    },
  });
  const guard = new Script('__evalcellGuarded()', { filename: 'evalcell:guard' });

  /**
   * Returns whether `resume` ran to its end.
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

  let mayHaveIo = false;
  // While it is set, this timer looks for the host's lines, since a pending read would keep the event loop busy.
  /** @type {NodeJS.Timeout | undefined} */
  let watch;
  /** @type {number | undefined} */
  let nonBlocking;
  let isReading = false;
  let readNext = () => {};
  let readReady = () => {};

  return {
    about: { version: process.versions.bun ?? '' },
    enter,
    hold: () => false,
    beforeCell({ functions, body }) {
      mayHaveIo ||= STARTS_IO.test(functions + body);
    },
    hasPendingIo: () => mayHaveIo,
    keepAlive(isKept) {
      if (isKept === !watch) return;
      clearInterval(watch);
      watch = isKept ? undefined : setInterval(readReady, POLL_MS).unref();
      readNext();
    },
    allowBlockingReads() {
      mayUseThread = false;
    },
    terminate() {
      if (!guarded) return;
      process.kill(process.pid, 'SIGINT');
      // The guard takes the signal in a moment.
      for (;;);
    },
    recover() {},
    listen(take, end) {
      const buffer = Buffer.allocUnsafe(65536);
      /** @type {ReadableStreamDefaultReader<Uint8Array> | undefined} */
      let reader;
      /** @param {Buffer | undefined} bytes */
      const pass = (bytes) => {
        if (!bytes) return end();
        try {
          take(bytes);
        } finally {
          isReading = false;
          readNext();
        }
      };
      readNext = () => {
        if (isReading) return;
        if (watch) {
          reader?.cancel();
          reader = undefined;
          return;
        }
        isReading = true;
        if (mayUseThread) {
          read(wire.requests, buffer, 0, buffer.length, null, (error, size) =>
            pass(error?.code === 'EINTR' || size ? buffer.subarray(0, size ?? 0) : undefined),
          );
        } else {
          const from = (reader ??= Bun.file(wire.requests).stream().getReader());
          from.read().then((/** @type {{value?: Uint8Array}} */ { value }) => pass(value && Buffer.from(value)), end);
        }
      };
      readReady = () => {
        nonBlocking ??= openSync(`/dev/fd/${wire.requests}`, constants.O_RDONLY | constants.O_NONBLOCK);
        let size;
        try {
          size = readSync(nonBlocking, buffer);
        } catch {
          return; // Nothing has come.
        }
        pass(size ? buffer.subarray(0, size) : undefined);
      };
      readNext();
    },
  };
}

module.exports = { open };
