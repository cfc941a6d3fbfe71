// evalcell's Node and Bun kernel: reads the driver's source from stdin and runs it.
(() => {
  // In a folder with `?` in its name, Bun ends at any mention of the usual function.
  const builtIn = process.getBuiltinModule ?? Reflect.get(globalThis, 'require');
  const { readSync } = builtIn('node:fs');
  const { compileFunction } = builtIn('node:vm');
  const { posix } = builtIn('node:path');
  const chunks = [];
  for (let last = 0; last !== 10;) {
    const chunk = Buffer.allocUnsafe(65536);
    const size = readSync(0, chunk);
    if (!size) return;
    chunks.push(chunk.subarray(0, size));
    last = chunk[size - 1];
  }
  const boot = JSON.parse(Buffer.concat(chunks).toString());
  // For the modules that load after cells have run, and may have taken these names.
  const builtIns = {
    Array,
    ArrayBuffer,
    BigInt,
    Boolean,
    Buffer,
    Date,
    Error,
    JSON,
    Map,
    Number,
    Object,
    Reflect,
    RegExp,
    Set,
    String,
    Symbol,
    TypeError,
    Uint8Array,
    WeakMap,
  };
  const builtInNames = Object.keys(builtIns);
  const builtInValues = Object.values(builtIns);
  /** @type {Record<string, {exports: any}>} */
  const loaded = {};
  /** @param {string} name */
  const load = (name) => {
    if (!loaded[name]) {
      /** @param {string} id */
      const find = (id) => (id[0] === '.' ? load(posix.join(name, '..', id.slice(0, -3))) : builtIn(id));
      loaded[name] = { exports: {} };
      const [names, values] = /state|storage|display|modules/.test(name) ? [builtInNames, builtInValues] : [[], []];
      compileFunction(boot.modules[name], ['module', 'require', ...names], { filename: `evalcell:${name}` })(
        loaded[name],
        find,
        ...values,
      );
    }
    return loaded[name].exports;
  };
  // After `-e` has ended, since it then puts its own `module` back.
  process.nextTick(() => load('process/main').serve(boot));
})();
