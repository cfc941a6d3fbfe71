// `process.exit`, which ends a cell instead of the process.
'use strict';

const { ENDED } = require('../cells.js');
const { note } = require('../notes.js');

const { Number, Promise, process } = globalThis;
const NO_CODE = process.versions.bun ? 0 : undefined;
const EXIT_CAUGHT = JSON.stringify({
  error: {
    name: 'ExitCaught',
    message: 'a handler caught `process.exit`, so code ran after it, and its output was dropped',
    hint: "Bun can't end code inside an I/O callback or a module that is loading. Return instead, or use the node kernel.",
  },
});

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

/** @param {(reply: string, code: number) => {hasEndedCell: boolean, terminate: () => unknown}} end */
function installExits(end) {
  let isExiting = false;
  // `process.exit` had to throw, and that has yet to reach the top.
  let isUnwinding = false;
  /** The code of an exit that came when no cell was running. @type {number | undefined} */
  let lateCode;
  let notedCode = 0;

  if (process.versions.bun) guardCatch();
  process.exit = (code = process.exitCode) => {
    const status = Number(code ?? 0);
    process.exitCode = NO_CODE;
    const error = status ? `"error":{"name":"SystemExit","message":"${status}"},` : '';
    const { hasEndedCell, terminate } = end(`{${error}"exited":true}`, status);
    if (!hasEndedCell) lateCode ??= status;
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
      const code = Number(process.exitCode ?? 0);
      if (code && code !== notedCode) note(`process.exitCode is ${code}, so a script that ended here would fail.`);
      if (lateCode) note(`Work that an earlier cell started has called process.exit(${lateCode}).`);
      notedCode = code;
      lateCode = undefined;
      return reply;
    },
    forget() {
      isExiting = false;
      isUnwinding = false;
    },
    /** An exit just after a script's last cell decides its code. */
    endScript() {
      if (lateCode !== undefined) process.exitCode = lateCode;
      lateCode = undefined;
    },
  };
}

module.exports = { installExits };
