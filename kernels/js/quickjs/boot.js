// Loads the QuickJS driver's modules, each at its first use. `build.rs` wraps this file, and each of them.

/** @param {object} builtIns */
// oxlint-disable-next-line no-unused-vars
function boot(builtIns) {
  /** @type {Record<string, {exports: any}>} */
  const loaded = Object.create(null);
  /** @type {Record<string, string>} */
  const names = Object.create(null);
  /** @param {string} path */
  const require = (path) => {
    const name = (names[path] ??= host.resolve(path));
    if (!loaded[name]) {
      const module = { exports: {} };
      host.load(name)(builtIns)(module, require);
      loaded[name] = module;
    }
    return loaded[name].exports;
  };
  return require('./main.js');
}
