// The two ways in which Node and Bun end: as a script does, and when the session closes.
'use strict';

const { failure, hasFailed } = require('../ending.js');
const { describe, list } = require('../names.js');

const { Object, Promise, clearInterval, process, setInterval, setTimeout } = globalThis;
const POLL_MS = 5;

const pause = () => new Promise((resolve) => setTimeout(resolve, POLL_MS));

/**
 * Waits until the event loop is empty, or until an error would have ended the script.
 * @type {(platform: import('./main.js').Platform, isBusy: () => boolean) => Promise<void>}
 */
async function drain(platform, isBusy) {
  do {
    while (isBusy()) await pause();
    await new Promise((resolve) => {
      const end = () => {
        clearInterval(watch);
        process.off('beforeExit', end);
        platform.keepAlive(true);
        resolve(undefined);
      };
      const watch = setInterval(() => hasFailed() && end(), POLL_MS).unref();
      process.on('beforeExit', end);
      platform.keepAlive(false);
    });
    // Bun reports a last rejection only after `beforeExit`.
    await pause();
  } while (isBusy() && !hasFailed());
}

/**
 * Waits for timers and I/O, and runs the exit handlers. It fails as the script would have.
 * `endCode` is there if the last cell threw or exited.
 * @type {(platform: import('./main.js').Platform, isBusy: () => boolean, endCode?: number) => Promise<void>}
 */
async function finish(platform, isBusy, endCode) {
  if (endCode === undefined && !hasFailed()) await drain(platform, isBusy);
  const handlers = process.listeners('exit');
  process.removeAllListeners('exit');
  const ownCode = process.exitCode;
  if (endCode !== undefined) process.exitCode = endCode;
  for (const handler of handlers) handler.call(process, endCode ?? (hasFailed() ? 1 : Number(process.exitCode ?? 0)));
  // The last cell has reported that code.
  if (endCode !== undefined && process.exitCode === endCode) process.exitCode = ownCode ?? 0;
  if (hasFailed()) throw failure();
  if (Number(process.exitCode ?? 0)) process.exit();
}

/** Ends the compressors that variables hold, and waits for the writes that are under way. */
async function finishFiles() {
  /** @type {any[]} */
  const values = list().map((name) => describe(name).value);
  const compressors = values.filter((value) => {
    const kind = Object(value) === value && Object.getPrototypeOf(value)?.constructor?.name;
    return /^(Gzip|Deflate|DeflateRaw|BrotliCompress|ZstdCompress)$/.test(kind);
  });
  for (const compressor of compressors) {
    const files = [...(compressor._readableState?.pipes ?? [])];
    if (!compressor.writableEnded) compressor.end();
    await Promise.allSettled(files.map((file) => require('node:stream/promises').finished(file, { readable: false })));
  }
  while (process.getActiveResourcesInfo().some((kind) => kind.startsWith('FSReq'))) await pause();
}

module.exports = { finish, finishFiles };
