// Bun's cache of modules, which `require.cache` shows whole.
'use strict';

const { readFileSync } = require('node:fs');
const { dirname, extname, isAbsolute } = require('node:path');
const { pathToFileURL } = require('node:url');
// @ts-expect-error Only Bun has this module.
const { Transpiler, resolveSync } = require('bun');

/** @type {(specifier: string, folder: string) => string[]} */
function projectFile(specifier, folder) {
  try {
    const path = resolveSync(specifier, folder);
    return isAbsolute(path) && !path.includes('/node_modules/') ? [path] : [];
  } catch {
    return [];
  }
}

/**
 * Bun does not say what a module has imported, so this reads it.
 * @param {string} path
 * @returns {string[]}
 */
function uses(path) {
  try {
    const scanner = new Transpiler({ loader: /^\.[cm]?ts$/.test(extname(path)) ? 'ts' : 'tsx' });
    const found = scanner.scanImports(readFileSync(path, 'utf8').replace(/^#!/, '//'));
    return found.flatMap((/** @type {{path: string}} */ each) => projectFile(each.path, dirname(path)));
  } catch {
    return [];
  }
}

/** @type {(project: import('./watch.js').Project) => import('./watch.js').Loader} */
const createLoader = ({ cwd, require: load }) => ({
  prepare() {},
  imported: () => [],
  uses,
  forget(path) {
    delete load.cache[path];
    return true;
  },
  failed(specifier) {
    const loaded = new Set(Object.keys(load.cache));
    const reached = new Set(projectFile(specifier, cwd));
    for (const path of reached) {
      if (loaded.has(path)) continue;
      delete load.cache[path];
      for (const used of uses(path)) reached.add(used);
    }
  },
});

/** @type {(specifier: string, cwd: string) => string} */
const resolvePackage = (specifier, cwd) => pathToFileURL(resolveSync(specifier, cwd)).href;

module.exports = { createLoader, resolvePackage };
