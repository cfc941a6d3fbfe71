// Node's part: reads requests on the event loop, and is interrupted through the inspector.
'use strict';

const { fstatSync } = require('node:fs');
const { Socket } = require('node:net');

const CONTROL = 3;

/** @param {string | null} inode */
function hasControlPipe(inode) {
  try {
    return `${fstatSync(CONTROL, { bigint: true }).ino}` === inode;
  } catch {
    return false;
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
    const { Worker } = require('node:worker_threads');
    const workerData = { control: CONTROL, stdout: wire.stdout, marker: boot.marker };
    // It starts beside the first cell, which does not wait for it.
    const worker = new Worker(boot.modules['process/inspector'], { eval: true, execArgv: [], env: {}, workerData, stdout: true, stderr: true });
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
    recover() {},
  };
}

module.exports = { open };
