// The driver's end of the wire: request lines in, frames out, on descriptors of its own.
'use strict';

const { closeSync, constants, openSync, readSync, writeSync } = require('node:fs');

const { Buffer, Int32Array, JSON, SharedArrayBuffer } = globalThis;
const { parse } = JSON;
const { wait } = Atomics;
const { min } = Math;
const { allocUnsafe, concat, from } = Buffer;

const VERSION = 2;
const LF = 10;
const FIRST_PAUSE_MS = 0.05;
const never = new Int32Array(new SharedArrayBuffer(4));

/**
 * @typedef {object} Boot
 * @property {string} marker
 * @property {number} frame_bytes
 * @property {number} max_display_bytes
 * @property {number} max_value_bytes
 * @property {number} max_result_bytes
 * @property {boolean} reload_modules
 * @property {string | null} control
 * @property {Record<string, string>} modules
 */

/**
 * There is no way to wait on a pipe that does not block, so this sleeps. It gives the next pause.
 * @type {(error: any, pause: number) => number}
 */
function pauseAfter(error, pause) {
  if (error.code !== 'EAGAIN' && error.code !== 'EINTR') throw error;
  wait(never, 0, 0, pause);
  return min(pause * 2, 20);
}

/**
 * Returns when all is in the pipe. A stream would queue, and let a later frame overtake it.
 * @param {number} descriptor
 * @param {Uint8Array} bytes
 */
function writeAll(descriptor, bytes) {
  for (let done = 0, pause = FIRST_PAUSE_MS; done < bytes.length;) {
    try {
      done += writeSync(descriptor, bytes, done);
      pause = FIRST_PAUSE_MS;
    } catch (error) {
      pause = pauseAfter(error, pause);
    }
  }
}

/** @param {Boot} boot */
function openWire({ marker, frame_bytes: frameBytes }) {
  // There is no dup2, but a new file takes the lowest free number.
  const requests = openSync('/dev/fd/0', constants.O_RDONLY);
  const stdout = openSync('/dev/fd/1', constants.O_WRONLY);
  const stderr = openSync('/dev/fd/2', constants.O_WRONLY);
  closeSync(0);
  openSync('/dev/null', constants.O_RDONLY);
  const room = frameBytes - marker.length - 2;
  /** @type {Buffer[]} */
  let unread = [];

  /** @param {string} json */
  function send(json) {
    if (json.length * 3 <= room) return writeAll(stdout, from(`${marker}=${json}\n`));
    const bytes = from(json);
    for (let start = 0; start < bytes.length; start += room) {
      const flag = '+><='[(start === 0 ? 2 : 0) + (start + room >= bytes.length ? 1 : 0)];
      writeAll(stdout, concat([from(marker + flag), bytes.subarray(start, start + room), from('\n')]));
    }
  }

  /** The event loop's descriptor does not block. @type {number | undefined} */
  let blocking;

  return {
    /** Waits for more of the host's lines, with the event loop held. Returns none at their end. */
    readNow() {
      blocking ??= openSync(`/dev/fd/${requests}`, constants.O_RDONLY);
      const buffer = allocUnsafe(65536);
      for (let pause = FIRST_PAUSE_MS; ;) {
        try {
          return buffer.subarray(0, readSync(blocking, buffer));
        } catch (error) {
          pause = pauseAfter(error, pause);
        }
      }
    },
    requests,
    stdout,
    send,
    /** @param {object} about */
    greet: (about) =>
      send(JSON.stringify({ ready: { wire: VERSION, pid: process.pid, path: process.execPath, ...about } })),
    /** @type {(id: number, reply: string) => void} */
    answer(id, reply) {
      writeAll(stderr, from(`${marker}=${id}\n`));
      send(`{"done":[${id},${reply}]}`);
    },
    /**
     * The requests and answers that `bytes` completes.
     * @param {Buffer} bytes It may be overwritten after the call.
     */
    receive(bytes) {
      const lines = [];
      let start = 0;
      for (let end; (end = bytes.indexOf(LF, start)) >= 0; start = end + 1) {
        const line = unread.length
          ? concat([...unread, bytes.subarray(start, end)]).toString()
          : bytes.toString('utf8', start, end);
        unread = [];
        try {
          lines[lines.length] = parse(line);
        } catch {
          // An interrupt took a part of this line. The host will ask again.
        }
      }
      if (start < bytes.length) unread[unread.length] = from(bytes.subarray(start));
      return lines;
    },
  };
}

module.exports = { openWire, writeAll };
