// Node's caches of modules.
'use strict';

const { spawnSync } = require('node:child_process');
const { existsSync, readFileSync } = require('node:fs');
const Module = /** @type {any} */ (require('node:module'));
const { execPath } = require('node:process');
const { isModuleNamespaceObject } = require('node:util').types;
const { MessageChannel, receiveMessageOnPort } = require('node:worker_threads');
const { createHook, skipAbsentPackages } = require('./hook.js');

const MAX_CHECKS = 20;
const CHILD = /** @type {const} */ ({ encoding: 'utf8', timeout: 5000 });

/** Makes an ES module of `hook.js`. */
const ON_THREAD = `
import { createRequire } from 'node:module';
let hook;
export function initialize({ source, port }) {
  const module = {};
  new Function('module', 'require', source)(module, createRequire('/'));
  module.exports.skipAbsentPackages();
  hook = module.exports.createHook(port);
}
export const resolve = async (specifier, context, next) => hook(await next(specifier, context), context);`;

/**
 * An ES module's syntax error does not say where it is, except as Node exits of it.
 * @type {(error: Error, paths: string[]) => void}
 */
function locate(error, paths) {
  for (const path of paths
    .filter((each) => existsSync(each))
    .reverse()
    .slice(0, MAX_CHECKS)) {
    const { stderr } = spawnSync(execPath, ['--input-type=module', '--check'], { ...CHILD, input: readFileSync(path) });
    const place = /^\[stdin\](:\d+\n.*\n.*\n)/m.exec(stderr)?.[1];
    if (place && stderr.includes(error.message)) {
      error.stack = `${path}${place}\n${error.stack}`;
      return;
    }
  }
}

/** @type {(project: import('./watch.js').Project) => import('./watch.js').Loader} */
function createLoader({ require: load, sources }) {
  const { port1: port, port2: hooks } = new MessageChannel();
  /** What each file has imported. @type {Map<string, Set<string>>} */
  const imports = new Map();
  let isHooked = false;
  skipAbsentPackages();

  /** @param {'import' | 'require'} via */
  function prepare(via) {
    // Hooks on a thread don't see what a required ES module imports.
    if (isHooked || (via === 'require' && !Module.registerHooks)) return;
    isHooked = true;
    if (Module.registerHooks) {
      const hook = createHook(hooks);
      /** @type {(specifier: string, context: any, next: Function) => unknown} */
      const resolve = (specifier, context, next) => hook(next(specifier, context), context);
      Module.registerHooks({ resolve });
    } else {
      const data = { source: sources['process/modules/hook'], port: hooks };
      const url = `data:text/javascript;base64,${Buffer.from(ON_THREAD).toString('base64')}`;
      Module.register?.(url, { data, transferList: [hooks] });
    }
  }

  /** @param {string} path */
  function forget(path) {
    const cached = load.cache[path];
    delete load.cache[path];
    // Its parents would keep every old version.
    for (const parent of cached ? [...Object.values(load.cache), cached.parent] : [])
      if (parent?.children.includes(/** @type {any} */ (cached)))
        parent.children = parent.children.filter((child) => child !== cached);
    imports.delete(path);
    port.postMessage(path);
    return !isModuleNamespaceObject(cached?.exports);
  }

  return {
    prepare,
    forget,
    imported() {
      const paths = [];
      for (let got; (got = receiveMessageOnPort(port));) {
        const [path, parent] = got.message;
        imports.set(parent, (imports.get(parent) ?? new Set()).add(path));
        paths.push(path);
      }
      return paths;
    },
    uses: (path) => [...(imports.get(path) ?? []), ...(load.cache[path]?.children ?? []).map((each) => each.filename)],
    failed(_, fresh, error) {
      if (
        error?.name === 'SyntaxError' &&
        error.stack?.startsWith('SyntaxError') &&
        !/\n +at .*file:/.test(error.stack)
      )
        locate(error, fresh);
      for (const path of fresh) if (!load.cache[path]?.loaded) forget(path);
    },
  };
}

/**
 * As `import.meta.resolve`, which only a real module has.
 * @type {(specifier: string, cwd: string) => string}
 */
function resolvePackage(specifier, cwd) {
  const script = 'try { console.log(import.meta.resolve(process.argv[1])) } catch (e) { console.error(e.message) }';
  const ran = spawnSync(execPath, ['--input-type=module', '-e', script, '--', specifier], { ...CHILD, cwd });
  if (!ran.stdout) throw Object.assign(new Error(ran.stderr?.trim()), { code: 'ERR_MODULE_NOT_FOUND' });
  return ran.stdout.trim();
}

module.exports = { createLoader, resolvePackage };
