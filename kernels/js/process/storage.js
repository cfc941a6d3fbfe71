// What snapshots need from Node and Bun.
'use strict';

const { appendFileSync, readFileSync } = require('node:fs');
const { types } = require('node:util');

const KINDS = [
  'Proxy',
  'Map',
  'Set',
  'Date',
  'RegExp',
  'ArrayBuffer',
  'SharedArrayBuffer',
  'DataView',
  'Promise',
  'WeakMap',
  'WeakSet',
];
const OBJECT_KINDS = ['Number', 'String', 'Boolean', 'BigInt', 'Symbol', 'Generator', 'Arguments', 'ModuleNamespace'];

/** @type {import('../state/variables.js').Storage} */
module.exports = {
  classOf(value) {
    /** @param {string} name */
    const is = (name) => Reflect.get(types, `is${name}`)(value);
    const kind =
      KINDS.find(is) ??
      OBJECT_KINDS.find((name) => is(`${name}Object`)) ??
      ['GeneratorFunction', 'MapIterator', 'SetIterator'].find(is);
    if (kind) return kind;
    if (Array.isArray(value)) return 'Array';
    if (types.isTypedArray(value)) return value[Symbol.toStringTag];
    if (types.isNativeError(value)) return 'Error';
    // An iterator has no class of its own to tell it by.
    return /Iterator/.test(Object.prototype.toString.call(value)) ? 'Iterator' : 'Object';
  },
  append: (file, text) => appendFileSync(file, text),
  read: (file) => readFileSync(file, 'utf8'),
  toBase64: (bytes) => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString('base64'),
  fromBase64: (text) => new Uint8Array(Buffer.from(text, 'base64')),
};
