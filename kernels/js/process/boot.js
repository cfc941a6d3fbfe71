// evalcell's Node and Bun kernel: reads the driver's source from stdin and runs it.
(() => {
  const { readSync } = require('node:fs');
  const { compileFunction } = require('node:vm');
  const { posix } = require('node:path');
  const chunks = [];
  for (let last = 0; last !== 10;) {
    const chunk = Buffer.allocUnsafe(65536);
    const size = readSync(0, chunk);
    if (!size) return;
    chunks.push(chunk.subarray(0, size));
    last = chunk[size - 1];
  }
  const boot = JSON.parse(Buffer.concat(chunks).toString());
  const builtIn = require;
  /** @type {Record<string, {exports: any}>} */
  const loaded = {};
  /** @param {string} name */
  const load = (name) => {
    if (!loaded[name]) {
      /** @param {string} id */
      const find = (id) => (id[0] === '.' ? load(posix.join(name, '..', id.slice(0, -3))) : builtIn(id));
      loaded[name] = { exports: {} };
      compileFunction(boot.modules[name], ['module', 'require'], { filename: `evalcell:${name}` })(loaded[name], find);
    }
    return loaded[name].exports;
  };
  load('process/main').serve(boot);
})();
