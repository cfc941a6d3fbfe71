// Loads the QuickJS driver's modules, each at its first use, with the built-ins as they are now.

// oxlint-disable-next-line no-unused-expressions
(/** @type {Host} */ host) => {
  const builtIns = {
    Array,
    ArrayBuffer,
    BigInt,
    Boolean,
    DOMException,
    DataView,
    Date,
    Error,
    JSON,
    Map,
    Math,
    Number,
    Object,
    Promise,
    RangeError,
    Reflect,
    RegExp,
    Set,
    String,
    Symbol,
    TypeError,
    Uint8Array,
    WeakMap,
    host,
    performance,
  };
  const head = `({${Object.keys(builtIns)}}) => function (module, require) {`;
  /** @type {Record<string, {exports: any}>} */
  const loaded = Object.create(null);
  /** @type {Record<string, string>} */
  const names = Object.create(null);
  /** @param {string} path */
  const require = (path) => {
    const name = (names[path] ??= host.resolve(path));
    if (!loaded[name]) {
      const module = { exports: {} };
      host.evaluate(`${head}${host.source(name)}}`, `evalcell:${name}`)(builtIns)(module, require);
      loaded[name] = module;
    }
    return loaded[name].exports;
  };
  return require('./main.js');
};
