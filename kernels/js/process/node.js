// Node's part: reads requests on the event loop, and is interrupted through the inspector.
'use strict';

const { AsyncResource } = require('node:async_hooks');
const { fstatSync } = require('node:fs');
const { Socket } = require('node:net');

const { ENDED } = require('../cells.js');

const { Buffer, Object, Promise, Symbol, process, setImmediate } = globalThis;
const { apply } = Reflect;
const CONTROL = 3;
const CACHED_CELLS = 50;

/** @param {string | null} inode */
function hasControlPipe(inode) {
  try {
    return `${fstatSync(CONTROL, { bigint: true }).ino}` === inode;
  } catch {
    return false;
  }
}

/** V8 looks for an interrupt only at calls and loops, so a stopped cell would go on after a child. */
function pollAfterChildren() {
  const children = require('node:child_process');
  const { spawnSync } = children;
  const poll = () => {};
  /** @param {unknown[]} args */
  const polling = (...args) => {
    const result = apply(spawnSync, children, args);
    for (let count = 0; count < 8; count++) poll();
    return result;
  };
  Object.assign(children, { spawnSync: polling });
}

/**
 * Terminated code never leaves its async context, which with `AsyncLocalStorage` is fatal on Node 20.
 * Node's own path for an uncaught exception clears those contexts.
 */
function leaveAsyncContexts() {
  const listeners = process.rawListeners('uncaughtException');
  process.removeAllListeners('uncaughtException').on('uncaughtException', () => {});
  try {
    /** @type {any} */ (process)._fatalException?.(ENDED);
  } finally {
    process.removeAllListeners('uncaughtException');
    for (const listener of listeners) process.on('uncaughtException', /** @type {() => void} */ (listener));
  }
}

/**
 * They would be printed with each promise.
 * @param {symbol[]} marks
 */
function hideMarks(marks) {
  const { defineProperty, hasOwn } = Object;
  /** @this {object} */
  function hide() {
    for (const mark of marks) if (hasOwn(this, mark)) defineProperty(this, mark, { enumerable: false });
    return this;
  }
  if (marks.length)
    defineProperty(Promise.prototype, Symbol.for('nodejs.util.inspect.custom'), {
      value: hide,
      writable: true,
      configurable: true,
    });
}

/**
 * It would keep each cell's script for ever. A changed flag also makes each of Node's own modules
 * three times slower to load, so this waits until the driver and the first cells have theirs.
 */
function stopCompilationCache() {
  try {
    require('node:v8').setFlagsFromString('--no-compilation-cache');
  } catch {
    // A cell has replaced that function, and the next must still run.
  }
}

/**
 * @param {ReturnType<typeof import('./wire.js').openWire>} wire
 * @param {import('./wire.js').Boot} boot
 * @param {import('node:async_hooks').AsyncLocalStorage<unknown>} owners
 * @returns {import('./main.js').Platform}
 */
function open(wire, boot, owners) {
  let wasTerminated = false;
  let wasEverTerminated = false;
  let cells = 0;
  /** @type {Socket} */
  let requests;
  let isKeptAlive = true;
  /** Timers that came due while owners were not followed. The work that they began would have had none. @type {(() => void)[]} */
  const held = [];
  // Before Node 24, owners are followed by hooks, which put these on each promise.
  const marks = owners.run({}, () => Object.getOwnPropertySymbols(Promise.resolve()));
  hideMarks(marks);
  const control = hasControlPipe(boot.control) && process.features.inspector;
  const beforeTermination = () => {
    wasTerminated = wasEverTerminated = true;
    // Promise jobs may enter new contexts before the end comes. With no hooks, Node does not mind.
    if (marks.length) owners.disable();
    leaveAsyncContexts();
  };
  if (control) {
    pollAfterChildren();
    Object.defineProperty(globalThis, '__evalcellLeave', { value: beforeTermination });
    const { Worker } = require('node:worker_threads');
    const workerData = { control: CONTROL, stdout: wire.stdout, marker: boot.marker };
    // It starts beside the first cell, which does not wait for it.
    const worker = new Worker(boot.modules['process/inspector'], {
      eval: true,
      execArgv: [],
      env: {},
      workerData,
      stdout: true,
      stderr: true,
    });
    worker.on('error', () => {}).unref();
  }
  return {
    about: { version: process.versions.node, control },
    enter(resume) {
      resume();
      return true;
    },
    beforeCell() {
      if (++cells === CACHED_CELLS) stopCompilationCache();
    },
    hold(fire) {
      if (wasTerminated) held.push(AsyncResource.bind(fire));
      return wasTerminated;
    },
    // The pipe of the requests is one.
    hasPendingIo: () => process.getActiveResourcesInfo().length > 1,
    keepAlive(isKept) {
      if (isKept !== isKeptAlive) requests[isKept ? 'ref' : 'unref']();
      isKeptAlive = isKept;
    },
    allowBlockingReads() {},
    isTerminating: () => wasTerminated && marks.length > 0,
    terminate() {
      if (!control) return;
      const session = new (require('node:inspector').Session)();
      session.connect();
      setImmediate(() => {
        session.disconnect();
        this.recover();
      });
      beforeTermination();
      session.post('Runtime.terminateExecution');
      // The engine looks for the order at each turn of a loop.
      for (;;);
    },
    recover() {
      // A termination can land in here, or after. The host then stops the cell once more, so each stop does it all.
      if (!wasEverTerminated) return;
      leaveAsyncContexts();
      if (marks.length) owners.disable();
      // This turns the hooks on again.
      owners.run({}, () => {});
      wasTerminated = false;
      for (const fire of held.splice(0)) setImmediate(fire);
    },
    listen(take, end) {
      const buffer = Buffer.allocUnsafe(65536);
      /** @param {number} size */
      const callback = (size) => {
        take(buffer.subarray(0, size));
        return true;
      };
      const options = { fd: wire.requests, readable: true, writable: false, onread: { buffer, callback } };
      requests = new Socket(options).on('end', end).on('error', end).resume();
    },
  };
}

module.exports = { open };
