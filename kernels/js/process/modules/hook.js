// The `resolve` hook for Node's imports. Before Node 22.15 it runs on a thread of its own, so it stands alone.
'use strict';

const { existsSync } = require('node:fs');
const Module = /** @type {any} */ (require('node:module'));
const { join } = require('node:path');
const { URL, fileURLToPath } = require('node:url');
const { receiveMessageOnPort } = require('node:worker_threads');

/**
 * Node never forgets a URL, so a file that is to run again gets a new one.
 * @param {import('node:worker_threads').MessagePort} port It brings the files to forget, and takes each import.
 */
function createHook(port) {
  /** @type {Map<string, number>} */
  const versions = new Map();
  /** @type {<T extends {url: string}>(resolved: T, context: {parentURL?: string, conditions: Iterable<string>}) => T} */
  return (resolved, { parentURL, conditions }) => {
    if (!resolved.url.startsWith('file:') || ![...conditions].includes('import')) return resolved;
    for (let got; (got = receiveMessageOnPort(port));) versions.set(got.message, (versions.get(got.message) ?? 0) + 1);
    const path = fileURLToPath(resolved.url);
    port.postMessage([path, parentURL?.startsWith('file:') && fileURLToPath(parentURL)]);
    if (!versions.has(path)) return resolved;
    const url = new URL(resolved.url);
    url.searchParams.set('reload', `${versions.get(path)}`);
    return { ...resolved, url: url.href };
  };
}

/** Node remembers for ever that a package had no manifest, so it must not look for that of one which is absent. */
function skipAbsentPackages() {
  const { _findPath: find } = Module;
  /** @type {(request: string, folders: string[], ...rest: unknown[]) => unknown} */
  Module._findPath = (request, folders, ...rest) => {
    const name = /^(?:@[^/]+\/)?[\w-][^/]*/.exec(request)?.[0];
    const endings = ['', ...Object.keys(Module._extensions)];
    /** @param {string} folder */
    const hasIt = (folder) => endings.some((ending) => existsSync(join(folder, name + ending)));
    return find.call(Module, request, name ? folders?.filter(hasIt) : folders, ...rest);
  };
}

module.exports = { createHook, skipAbsentPackages };
