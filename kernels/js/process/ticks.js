// A cell starts in a promise job, so that ending it also drops the jobs that it queued. But a script's
// `process.nextTick` callbacks come before those jobs. So the ones from a cell's first run of code are held here.
'use strict';

const { AsyncResource } = require('node:async_hooks');

const { Set, process, queueMicrotask } = globalThis;
const { apply } = Reflect;
const engineNextTick = process.nextTick;

/** @type {Set<() => void>} */
const held = new Set();
let isHolding = false;

/** @type {(callback: Function, ...args: unknown[]) => void} */
function nextTick(callback, ...args) {
  if (isHolding && typeof callback === 'function') held.add(AsyncResource.bind(() => apply(callback, undefined, args)));
  else engineNextTick(callback, ...args);
}

/**
 * This also meets those that are added meanwhile.
 * @param {(tick: () => void) => void} handle
 */
function release(handle) {
  held.forEach((tick) => {
    held.delete(tick);
    handle(tick);
  });
  isHolding = false;
}

function hold() {
  isHolding = true;
  // After an error or an interrupt some are left, and a stream may need them.
  engineNextTick(release, engineNextTick);
}

const runHeld = () => release((tick) => tick());

/** @param {() => void} queueCell Queues the job that starts a cell. */
function withTicksFirst(queueCell) {
  queueMicrotask(hold);
  queueCell();
  queueMicrotask(runHeld);
}

/**
 * For a caller that then runs the promise jobs itself.
 * @param {() => void} work
 */
function runWithTicks(work) {
  hold();
  work();
  runHeld();
}

process.nextTick = nextTick;

module.exports = { runWithTicks, withTicksFirst };
