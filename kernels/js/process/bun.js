// Bun's part. It can only be interrupted inside `breakOnSigint`, so cells and timers run in that guard.
'use strict';

const { read } = require('node:fs');
const { Script } = require('node:vm');
// @ts-expect-error Only Bun has this module.
const { drainMicrotasks } = require('bun:jsc');

const { Buffer, clearInterval } = globalThis;
const { apply } = Reflect;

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

  for (const name of ['setTimeout', 'setInterval', 'setImmediate']) {
    const apart = Reflect.get(globalThis, name);
    /** @type {(callback: unknown, ...rest: unknown[]) => unknown} */
    const schedule = (callback, ...rest) => {
      if (typeof callback !== 'function') return apart(callback, ...rest);
      /** @type {(...args: unknown[]) => void} */
      const fire = (...args) => {
        if (!enter(() => apply(callback, timer, args)) && name === 'setInterval') clearInterval(timer);
      };
      const timer = apart(fire, ...rest);
      return timer;
    };
    // The copy brings the name, and the form that `util.promisify` looks for.
    Reflect.set(globalThis, name, Object.defineProperties(schedule, Object.getOwnPropertyDescriptors(apart)));
  }

  return {
    about: { version: process.versions.bun ?? '' },
    enter,
    listen(take, end) {
      const buffer = Buffer.allocUnsafe(65536);
      const next = () =>
        read(wire.requests, buffer, 0, buffer.length, null, (error, size) => {
          if (error?.code !== 'EINTR' && !size) return end();
          try {
            take(buffer.subarray(0, size ?? 0));
          } finally {
            next();
          }
        });
      next();
    },
  };
}

module.exports = { open };
