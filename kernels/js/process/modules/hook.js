// The `resolve` hook for Node's imports. Before Node 22.15 it runs on a thread of its own, so it stands alone.
'use strict';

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

module.exports = { createHook };
