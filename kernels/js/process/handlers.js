// The handlers that cells give `process`, which end with their cell's exit.
'use strict';

const { ENDED } = require('../cells.js');

const { Reflect, WeakMap, process } = globalThis;
const { apply } = Reflect;
const ADDERS = ['on', 'once', 'addListener', 'prependListener', 'prependOnceListener'];

/**
 * @param {import('../cells.js').Engine['owner']} currentOwner
 * @param {(thrown: unknown) => void} reachedTop
 * @returns {(run: import('../cells.js').Run, code: number) => void} Removes a cell's handlers, and runs those for `exit`.
 */
function installHandlers(currentOwner, reachedTop) {
  /** @type {WeakMap<Function, import('../cells.js').Run | undefined>} */
  const owners = new WeakMap();
  /** By the user's handler, and by the wrapper itself. @type {WeakMap<Function, Function>} */
  const wrappers = new WeakMap();

  /**
   * The error that unwinds an ended cell is no news to a handler. One that threw it would end the process.
   * @param {Function & {listener?: Function}} handler
   */
  function wrap(handler) {
    /** @param {unknown[]} args */
    const wrapper = (...args) => {
      try {
        if (args[0] === ENDED) reachedTop(ENDED);
        else apply(handler, process, args);
      } catch (thrown) {
        if (thrown !== ENDED) throw thrown;
        reachedTop(thrown);
      }
    };
    // Node finds a wrapped handler by this.
    wrapper.listener = handler.listener ?? handler;
    wrappers.set(handler, wrapper).set(wrapper, wrapper);
    return wrapper;
  }

  for (const name of [...ADDERS, 'off', 'removeListener']) {
    const original = Reflect.get(process, name);
    /** @type {(event: unknown, handler: unknown) => unknown} */
    const method = (event, handler) => {
      if (typeof handler !== 'function') return apply(original, process, [event, handler]);
      const isForErrors = event === 'uncaughtException' || event === 'unhandledRejection';
      const given = isForErrors ? (wrappers.get(handler) ?? wrap(handler)) : handler;
      // Node's interrupt adds the wrappers again, on behalf of any cell.
      if (ADDERS.includes(name) && wrappers.get(handler) !== handler)
        owners.set(handler, currentOwner()).set(given, currentOwner());
      return apply(original, process, [event, given]);
    };
    Reflect.defineProperty(process, name, { value: method, writable: true, configurable: true });
  }

  return (run, code) => {
    /** @param {any} event */
    const own = (event) => process.listeners(event).filter((handler) => owners.get(handler) === run);
    const forExit = own('exit');
    // First, since one of them may exit again.
    for (const event of process.eventNames()) for (const handler of own(event)) process.off(event, handler);
    for (const handler of forExit) apply(handler, process, [code]);
  };
}

module.exports = { installHandlers };
