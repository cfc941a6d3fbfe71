// Timers that can be interrupted, and that don't fire for a cell that was stopped or has exited.
'use strict';

const timersModule = require('node:timers');
const timerPromises = require('node:timers/promises');
const { promisify } = require('node:util');

const { Error, Object, Promise, Reflect, clearInterval } = globalThis;
const { apply } = Reflect;
const { captureStackTrace } = Error;

/** @typedef {import('../cells.js').Run | undefined} Owner */

/**
 * Gives a test of whether the timer that `schedule` is setting has become void.
 * @type {(owner: Owner, schedule: Function) => () => boolean}
 */
function watchCaller(owner, schedule) {
  const site = { stack: '' };
  const { stackTraceLimit } = Error;
  Reflect.set(Error, 'stackTraceLimit', 1);
  captureStackTrace(site, schedule);
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  // A library's timer may serve later cells too, as that of `fetch` does. So may that of an earlier cell's stream,
  // which only a stop ends, since it may be a runaway's.
  return () => {
    if (owner?.isStopped) return /<cell \d+>|<snapshot>/.test(site.stack);
    return Boolean(owner?.hasExited && site.stack.includes(`<cell ${owner.cell}>`));
  };
}

/** @type {(wrapper: Function, original: Function) => Function} */
const disguise = (wrapper, { name, length }) =>
  Object.defineProperties(wrapper, { name: { value: name }, length: { value: length } });

/** @type {(holder: object, name: string, currentOwner: () => Owner) => void} */
function wrapPromiseTimer(holder, name, currentOwner) {
  const original = Reflect.get(holder, name);
  /** @param {unknown[]} args */
  const schedule = (...args) => {
    const isVoid = watchCaller(currentOwner(), schedule);
    const timer = /** @type {Promise<unknown>} */ (apply(original, holder, args));
    return timer.then((value) => (isVoid() ? new Promise(() => {}) : value));
  };
  Reflect.set(holder, name, disguise(schedule, original));
}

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
      const isVoid = watchCaller(owner, schedule);
      /** @type {(...args: unknown[]) => void} */
      const fire = (...args) => {
        if (hold(() => fire(...args))) return;
        const hasEnded = enter(() => {
          if (isVoid()) cancel();
          else within(owner, () => apply(callback, timer, args));
        });
        if (!hasEnded) cancel();
      };
      const cancel = () => name === 'setInterval' && clearInterval(timer);
      const timer = original(fire, ...rest);
      if (timers.push(timer) > room) room = 2 * prune() + 64;
      return timer;
    };
    disguise(schedule, original);
    for (const holder of [globalThis, timersModule]) Reflect.set(holder, name, schedule);
  }
  for (const name of /** @type {const} */ (['setTimeout', 'setImmediate'])) {
    wrapPromiseTimer(timerPromises, name, currentOwner);
    Reflect.set(globalThis[name], promisify.custom, timerPromises[name]);
  }
  wrapPromiseTimer(timerPromises.scheduler, 'wait', currentOwner);
  if (process.versions.bun) wrapPromiseTimer(Reflect.get(globalThis, 'Bun'), 'sleep', currentOwner);
  return () => prune() > 0;
}

module.exports = { installTimers };
