// Bun's cache of modules, which `require.cache` shows whole.
'use strict';

const { readFileSync } = require('node:fs');
const { dirname, extname, isAbsolute } = require('node:path');
const { pathToFileURL } = require('node:url');
const { withoutVersion } = require('./source.js');
// @ts-expect-error Only Bun has this module.
const { Transpiler, plugin, resolveSync } = require('bun');

/** @type {(specifier: string, folder: string) => string[]} */
function projectFile(specifier, folder) {
  try {
    const path = withoutVersion(resolveSync(specifier, folder));
    return isAbsolute(path) && !path.includes('/node_modules/') ? [path] : [];
  } catch {
    return [];
  }
}

/**
 * Bun does not say what a module has imported, so this reads it.
 * @param {string} path
 * @param {NodeJS.Require['cache']} cache
 * @returns {string[]}
 */
function uses(path, cache) {
  try {
    const scanner = new Transpiler({ loader: /^\.[cm]?ts$/.test(extname(path)) ? 'ts' : 'tsx' });
    const text = readFileSync(path, 'utf8').replace(/^#!/, '//');
    const found = scanner.scanImports(text);
    const named = found.flatMap((/** @type {{path: string}} */ each) => projectFile(each.path, dirname(path)));
    if (!/\bcreateRequire\b|\bimport\.meta\.require\b/.test(text)) return named;
    // What an ES module required loses its `parent` at the next garbage collection, so any such file may be its.
    return [...named, ...Object.keys(cache).filter((key) => !/\.m[jt]s$/.test(key) && !cache[key]?.parent)];
  } catch {
    return [];
  }
}

/** @type {(project: import('./watch.js').Project) => import('./watch.js').Loader} */
function createLoader({ cwd, require: load }) {
  /** Bun can't forget a module that was read and never run, so such a file gets a new key. @type {Map<string, string>} */
  const keys = new Map();
  let count = 0;
  let isResolving = false;

  /** @param {{path: string, importer: string}} asked */
  function redirect({ path, importer }) {
    if (isResolving) return undefined;
    isResolving = true;
    const key = keys.get(projectFile(path, dirname(importer))[0]);
    isResolving = false;
    return key ? { path: key } : undefined;
  }

  /** @param {string} path */
  function renew(path) {
    if (!count)
      plugin({ name: 'reload', setup: (/** @type {any} */ build) => build.onResolve({ filter: /./ }, redirect) });
    keys.set(path, `${path}?reload=${++count}`);
  }

  return {
    prepare() {},
    imported: () => [],
    uses: (path) => uses(path, load.cache),
    forget(path) {
      delete load.cache[keys.get(path) ?? path];
      return true;
    },
    failed(specifier) {
      const loaded = new Set(Object.keys(load.cache));
      const reached = new Set(projectFile(specifier, cwd));
      for (const path of reached) {
        if (loaded.has(keys.get(path) ?? path)) continue;
        renew(path);
        for (const used of uses(path, {})) reached.add(used);
      }
    },
  };
}

/** @type {(specifier: string, cwd: string) => string} */
const resolvePackage = (specifier, cwd) => pathToFileURL(resolveSync(specifier, cwd)).href;

module.exports = { createLoader, resolvePackage };
