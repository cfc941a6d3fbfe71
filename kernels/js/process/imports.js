// Gives cells `require`, and an `import` that resolves from the working folder.
'use strict';

const Module = require('node:module');
const { join } = require('node:path');
const { URL, pathToFileURL } = require('node:url');
const { Script, constants } = require('node:vm');

const { Object, Reflect, process } = globalThis;

/** @type {(main: any) => (specifier: string, options?: ImportCallOptions) => Promise<unknown>} */
function importer(main) {
  const source = '(specifier, options) => import(specifier, options)';
  if (typeof main._compile !== 'function') {
    // The public way, which warns that it is experimental.
    const options = { filename: main.filename, importModuleDynamically: constants.USE_MAIN_CONTEXT_DEFAULT_LOADER };
    return new Script(source, options).runInThisContext();
  }
  main._compile(`module.exports = ${source}`, main.filename);
  const load = main.exports;
  main.exports = {};
  return load;
}

/** @param {any} error */
function hint(error) {
  const isTypeScript =
    error.code === 'ERR_UNKNOWN_FILE_EXTENSION'
      ? /\.[cm]?tsx?$/.test(error.message)
      : error.name === 'SyntaxError' && /^\S.*\.[cm]?tsx?:\d+\n/.test(error.stack);
  if (isTypeScript && !process.versions.bun && !Reflect.get(process.features, 'typescript'))
    return `Node ${process.versions.node} can't load TypeScript files. Use the bun kernel or Node 22.18 or later, or compile the file first.`;
  return /has no export named/.test(error.message) ? 'If that is a type, write `import type`.' : undefined;
}

/**
 * @param {import('./wire.js').Boot} boot
 * @param {(specifier: string) => unknown} noting Stands in for `require`, and calls it.
 */
function installImports(boot, noting) {
  const cwd = process.cwd();
  const filename = join(cwd, '[cell]');
  const main = /** @type {any} */ (new Module(filename));
  main.filename = filename;
  const load = Module.createRequire(filename);
  main.paths = load.resolve.paths('package');
  const importFromHere = importer(main);
  for (const [name, value] of Object.entries({
    require: Object.assign(noting, load, { main }),
    module: main,
    exports: main.exports,
    __dirname: cwd,
    __filename: filename,
  })) {
    Object.defineProperty(globalThis, name, { value, configurable: true, writable: true, enumerable: false });
  }

  const platform = () => (process.versions.bun ? require('./modules/bun.js') : require('./modules/node.js'));
  /** @type {ReturnType<typeof import('./modules/watch.js').createWatch>} */
  let watch;
  /**
   * Nothing is watched until a cell loads a file, or could make a `require` of its own.
   * @param {unknown} specifier
   */
  function isWatched(specifier) {
    if (typeof specifier !== 'string') return false;
    const isBuiltIn = Module.isBuiltin(specifier) || specifier.startsWith('bun:');
    if (!watch && (!isBuiltIn || specifier.endsWith('module'))) {
      const project = { cwd, require: load, reloads: boot.reload_modules, sources: boot.modules };
      watch = require('./modules/watch.js').createWatch(project, platform().createLoader(project));
    }
    return !isBuiltIn;
  }

  /** @param {'beforeCell' | 'afterCell'} step */
  function look(step) {
    try {
      watch?.[step]();
    } catch {
      // A cell has broken a built-in that this needs, and must still get its reply.
    }
  }

  const url = pathToFileURL(filename).href;
  /** @param {string} specifier */
  function resolve(specifier) {
    if (/^\.{0,2}\/|^\w+:/.test(specifier)) return new URL(specifier, url).href;
    return Module.isBuiltin(specifier) ? `node:${specifier}` : platform().resolvePackage(specifier, cwd);
  }

  return {
    beforeCell: () => look('beforeCell'),
    afterCell: () => look('afterCell'),
    /** A module that was ended as it loaded would be taken to be whole. */
    forgetUnfinished() {
      for (const path of Object.keys(load.cache)) if (load.cache[path]?.loaded === false) delete load.cache[path];
    },
    engine: {
      hint,
      meta: { url, dirname: cwd, filename, main: true, resolve },
      /** @param {string} specifier */
      require: (specifier) => (isWatched(specifier) ? watch.require(specifier) : load(specifier)),
      /** @type {import('../cells.js').Engine['load']} */
      load(specifier, options, isHoisted) {
        const start = () => importFromHere(specifier, options);
        return isWatched(`${specifier}`) ? watch.import(`${specifier}`, start, isHoisted) : start();
      },
    },
  };
}

module.exports = { installImports };
