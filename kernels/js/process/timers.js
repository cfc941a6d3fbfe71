// Timers that can be interrupted, and that don't fire for a cell that was stopped or has exited.
'use strict';

const { Error, Object, Reflect, clearInterval } = globalThis;
const { apply } = Reflect;
const { captureStackTrace } = Error;

/**
 * @param {import('./main.js').Platform} platform
 * @param {import('../cells.js').Engine['owner']} currentOwner
 * @param {import('../cells.js').Engine['within']} within
 * @returns {() => boolean} Returns whether any timer has yet to fire.
 */
function installTimers({ enter, hold }, currentOwner, within) {
  /** @type {{_destroyed?: boolean}[]} */
  let timers = [];
  let room = 64;
  const prune = () => (timers = timers.filter((timer) => !timer._destroyed)).length;
  for (const name of ['setTimeout', 'setInterval', 'setImmediate']) {
    const original = Reflect.get(globalThis, name);
    /** @type {(callback: unknown, ...rest: unknown[]) => unknown} */
    const schedule = (callback, ...rest) => {
      if (typeof callback !== 'function') return original(callback, ...rest);
      const owner = currentOwner();
      const site = { stack: '' };
      const { stackTraceLimit } = Error;
      Reflect.set(Error, 'stackTraceLimit', 1);
      captureStackTrace(site, schedule);
      Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
      /** @type {(...args: unknown[]) => void} */
      const fire = (...args) => {
        if (hold(() => fire(...args))) return;
        const hasEnded = enter(() => {
          // A library's timer may serve later cells too, as that of `fetch` does.
          if ((owner?.isStopped || owner?.hasExited) && /<cell \d+>/.test(site.stack)) cancel();
          else within(owner, () => apply(callback, timer, args));
        });
        if (!hasEnded) cancel();
      };
      const cancel = () => name === 'setInterval' && clearInterval(timer);
      const timer = original(fire, ...rest);
      if (timers.push(timer) > room) room = 2 * prune() + 64;
      return timer;
    };
    // The copy brings the name, and the form that `util.promisify` looks for.
    Reflect.set(globalThis, name, Object.defineProperties(schedule, Object.getOwnPropertyDescriptors(original)));
  }
  return () => prune() > 0;
}

module.exports = { installTimers };
