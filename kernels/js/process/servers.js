// The servers that each cell has opened. Its `process.exit` closes them, since their handlers no longer run.
'use strict';

const { Reflect, WeakMap, process } = globalThis;
const { apply } = Reflect;

/**
 * @param {import('../cells.js').Engine['owner']} currentOwner
 * @returns {(run: import('../cells.js').Run) => void} Closes one cell's servers.
 */
function followServers(currentOwner) {
  /** @type {WeakMap<object, (() => void)[]>} */
  const closers = new WeakMap();

  /** @type {(holder: object, name: string, close: (server: any) => void) => void} */
  function follow(holder, name, close) {
    const original = Reflect.get(holder, name);
    /** @type {(this: unknown, ...args: unknown[]) => unknown} */
    function listen(...args) {
      const server = apply(original, this, args);
      const run = currentOwner();
      if (run && !closers.has(run)) closers.set(run, []);
      if (run) closers.get(run)?.push(() => close(server));
      return server;
    }
    Reflect.set(holder, name, listen);
  }

  if (process.versions.bun) {
    // Its `node:http` and `node:net` are built on these.
    for (const name of ['serve', 'listen']) follow(Reflect.get(globalThis, 'Bun'), name, (server) => server.stop(true));
  } else {
    follow(require('node:net').Server.prototype, 'listen', (server) => server.close().closeAllConnections?.());
  }
  return (run) => {
    for (const close of closers.get(run)?.splice(0) ?? []) close();
  };
}

module.exports = { followServers };
