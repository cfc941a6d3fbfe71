// `process.exit`, which ends a cell instead of the process, and with it the work that the cell has started.
'use strict';

const { ENDED } = require('../cells.js');
const { note } = require('../notes.js');
const { installHandlers } = require('./handlers.js');
const { followServers } = require('./servers.js');

const { Error, Number, Promise, Set, process } = globalThis;
const MAX_HALTED = 1000;
const NO_CODE = process.versions.bun ? 0 : undefined;
const CUT_SHORT = 'This cell did not run to its end, since work that an earlier cell started called process.exit.';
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

/**
 * @param {import('./main.js').Platform} platform
 * @param {import('../cells.js').Engine['owner']} currentOwner
 * @param {import('../cells.js').Engine['owner']} runningCell
 * @param {(reply: string, code: number) => boolean} end Returns whether a cell was running.
 */
function installExits(platform, currentOwner, runningCell, end) {
  let isExiting = false;
  // `process.exit` had to throw, and that has yet to reach the top.
  let isUnwinding = false;
  /** The code of an exit that came when no cell was running. @type {number | undefined} */
  let lateCode;
  let notedCode = 0;
  /** The numbers of the latest cells that have exited, and whose functions no later one has called. @type {Set<unknown>} */
  const halted = new Set();

  /** @param {unknown} thrown */
  function reachedTop(thrown) {
    if (thrown === ENDED) isUnwinding = false;
  }
  const endHandlers = installHandlers(currentOwner, reachedTop);
  const closeServers = followServers(currentOwner);

  /** A listener that the running cell has put on an earlier one's socket or child runs as that one's work. */
  function exitingCell() {
    const owner = currentOwner();
    const running = runningCell();
    if (owner?.isStopped) return undefined;
    return running && `${new Error().stack}`.includes(`<cell ${running.cell}>`) ? running : owner;
  }

  guardCatch();
  process.exit = (code) => {
    // The engine refuses a code that is no integer.
    process.exitCode = code ?? process.exitCode;
    const run = exitingCell();
    if (run) endHandlers(run, Number(process.exitCode ?? 0));
    const status = Number(process.exitCode ?? 0);
    process.exitCode = NO_CODE;
    if (run) {
      run.hasExited = true;
      if (halted.add(run.cell).size > MAX_HALTED) halted.delete(halted.values().next().value);
      closeServers(run);
    }
    const cutsShort = run && runningCell() && run !== runningCell();
    const hint = cutsShort ? `"${CUT_SHORT}"` : null;
    const error = status || cutsShort ? `"error":{"name":"SystemExit","message":"${status}","hint":${hint}},` : '';
    const hasEndedCell = end(`{${error}"exited":true}`, status);
    if (!hasEndedCell) lateCode ??= status;
    isExiting ||= hasEndedCell;
    // In any other cell's work, this would also end that cell's interval, or drop the running cell's jobs.
    if (run === currentOwner()) platform.terminate();
    isUnwinding ||= hasEndedCell;
    throw ENDED;
  };

  return {
    isExiting: () => isExiting,
    /** @param {number} cell */
    outlivesExit(cell) {
      const owner = halted.size > 0 && halted.has(cell) ? currentOwner()?.cell : undefined;
      // A later cell that uses its functions needs their callbacks too, as those of a socket.
      if (owner && owner > cell) halted.delete(cell);
      return owner === cell;
    },
    reachedTop,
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
