// Node's part: reads requests on the event loop, and is interrupted through the inspector.
'use strict';

const { fstatSync } = require('node:fs');
const { Socket } = require('node:net');

const { ENDED } = require('../cells.js');

const { apply } = Reflect;
const CONTROL = 3;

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
 * The worker calls this first. Node's own path for an uncaught exception clears those contexts.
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
 * @param {ReturnType<typeof import('./wire.js').openWire>} wire
 * @param {import('./wire.js').Boot} boot
 * @returns {import('./main.js').Platform}
 */
function open(wire, boot) {
  const control = hasControlPipe(boot.control) && process.features.inspector;
  if (control) {
    pollAfterChildren();
    Object.defineProperty(globalThis, '__evalcellLeave', { value: leaveAsyncContexts });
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
    enter: (resume) => resume(),
    listen(take, end) {
      const buffer = Buffer.allocUnsafe(65536);
      /** @param {number} size */
      const callback = (size) => {
        take(buffer.subarray(0, size));
        return true;
      };
      const options = { fd: wire.requests, readable: true, writable: false, onread: { buffer, callback } };
      new Socket(options).on('end', end).on('error', end).resume();
    },
  };
}

module.exports = { open };
