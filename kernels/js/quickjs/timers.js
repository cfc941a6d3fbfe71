// Timers. The host keeps their times, and calls `fire`.
'use strict';

const { apply } = Reflect;
const MAX_DELAY = 2 ** 31 - 1;

/** @typedef {import('../cells.js').Run | undefined} Owner */

/**
 * Jobs can't be told apart, so each belongs to the cell whose start, timer or tool call set it going.
 * @type {{owner: Owner}}
 */
const running = { owner: undefined };

/** @type {Map<number, {callback: Function, args: unknown[], every: number | undefined, owner: Owner}>} */
const pending = new Map();
let last = 0;

/** @type {(callback: unknown, ms: number, args: unknown[], repeats: boolean) => number} */
function schedule(callback, ms, args, repeats) {
  if (typeof callback !== 'function') throw new TypeError('The "callback" argument must be a function');
  pending.set(++last, { callback, args, every: repeats ? ms : undefined, owner: running.owner });
  host.arm(last, ms);
  return last;
}

/**
 * As in Node, a delay that is out of range is one millisecond.
 * @param {any} ms
 */
const delay = (ms) => (ms >= 1 && ms <= MAX_DELAY ? ms | 0 : 1);

/** @param {number} timer */
function clear(timer) {
  if (pending.delete(timer)) host.disarm(timer);
}

/** @type {(timer: number, report: (thrown: unknown) => void) => void} */
function fire(timer, report) {
  const due = pending.get(timer);
  if (!due) return;
  running.owner = due.owner;
  if (due.every === undefined) pending.delete(timer);
  try {
    apply(due.callback, undefined, due.args);
  } catch (thrown) {
    report(thrown);
  }
  // An interrupt never gets here, so an interval that it stopped stays stopped.
  if (due.every !== undefined && pending.has(timer)) host.arm(timer, due.every);
}

/** @param {Owner} stopped */
function clearAll(stopped) {
  for (const [timer, { owner }] of pending) if (owner === stopped) clear(timer);
}

const timers = {
  /** @type {(callback: unknown, ms?: unknown, ...args: unknown[]) => number} */
  setTimeout: (callback, ms, ...args) => schedule(callback, delay(ms), args, false),
  /** @type {(callback: unknown, ms?: unknown, ...args: unknown[]) => number} */
  setInterval: (callback, ms, ...args) => schedule(callback, delay(ms), args, true),
  /** @type {(callback: unknown, ...args: unknown[]) => number} */
  setImmediate: (callback, ...args) => schedule(callback, 0, args, false),
  clearTimeout: clear,
  clearInterval: clear,
  clearImmediate: clear,
};

const hasTimers = () => pending.size > 0;

module.exports = { clearAll, fire, hasTimers, running, timers };
