// `process.exit` and `process.exitCode`, which set the status of a cell instead of the process's.
'use strict';

const { ENDED } = require('../cells.js');
const { isError } = require('../ending.js');

const { Number, Promise, process } = globalThis;
const NO_CODE = process.versions.bun ? 0 : undefined;
const EXIT_CAUGHT = JSON.stringify({
  error: {
    name: 'ExitCaught',
    message: 'a handler caught `process.exit`, so code ran after it, and its output was dropped',
    hint: "Bun can't end code inside an I/O callback or a module that is loading. Return instead, or use the node kernel.",
  },
});

/** @param {number} status */
const systemExit = (status) => `"error":{"name":"SystemExit","message":"${status}"}`;

/** Keeps the handlers of `catch` from running after `process.exit`, where that has to throw. */
function guardCatch() {
  const own = Promise.prototype.catch;
  Promise.prototype.catch = {
    /** @this {Promise<any>} @param {any} handler */
    catch(handler) {
      /** @param {unknown} error */
      const guarded = (error) => {
        if (error === ENDED) throw error;
        return handler(error);
      };
      return own.call(this, typeof handler === 'function' ? guarded : handler);
    },
  }.catch;
}

/**
 * @param {boolean} isOneFile The cells are parts of one script, so `process.exitCode` counts only at its end.
 * @param {(reply: string) => {hasEndedCell: boolean, terminate: () => unknown}} end
 */
function installExits(isOneFile, end) {
  let isExiting = false;
  // `process.exit` had to throw, and that has yet to reach the top.
  let isUnwinding = false;
  /** What the latest cell left in `process.exitCode`. */
  let lastCode = 0;

  if (process.versions.bun) guardCatch();
  process.exit = (code = process.exitCode) => {
    const status = Number(code ?? 0);
    process.exitCode = NO_CODE;
    const { hasEndedCell, terminate } = end(status ? `{${systemExit(status)},"exited":true}` : '{"exited":true}');
    isExiting ||= hasEndedCell;
    terminate();
    isUnwinding ||= hasEndedCell;
    throw ENDED;
  };

  return {
    isExiting: () => isExiting,
    /** @param {unknown} thrown */
    reachedTop(thrown) {
      if (thrown === ENDED) isUnwinding = false;
    },
    /** Gives a cell's true reply. @param {string} reply */
    judge(reply) {
      if (isUnwinding) return EXIT_CAUGHT;
      if (isOneFile) return reply;
      lastCode = isError(reply) ? 0 : Number(process.exitCode ?? 0);
      process.exitCode = NO_CODE;
      return lastCode ? `{${systemExit(lastCode)}}` : reply;
    },
    forget() {
      isExiting = false;
      isUnwinding = false;
    },
    /** At a script's end, the code of its last cell counts again. */
    resumeScript() {
      if (lastCode && !process.exitCode) process.exitCode = lastCode;
    },
  };
}

module.exports = { installExits };
