// Writes the arguments of a tool call or a finisher, as fields of the message to the host.
'use strict';

const { TOO_LARGE, quote, toJson } = require('./plain.js');

/**
 * @param {unknown} value
 * @param {number} maxBytes
 * @param {(json: string) => string} fields
 * @param {(path: string) => string} place
 */
function write(value, maxBytes, fields, place) {
  const refusal = { path: '', what: 'not plain data' };
  const json = toJson(value, maxBytes, refusal);
  if (typeof json === 'string') return fields(json);
  if (json === TOO_LARGE) return '"fault":"too_large"';
  return `"fault":"invalid_args","reason":${quote(`${place(refusal.path).slice(0, 300)} is ${refusal.what.slice(0, 300)}`)}`;
}

/** @type {(args: object, maxBytes: number) => string} */
const positional = (args, maxBytes) =>
  write(
    args,
    maxBytes,
    (json) => `"args":{},"positional":${json}`,
    (path) => `arguments${path.replace(/^\["(\d+)"\]/, '[$1]')}`,
  );

/** @type {(args: unknown[], maxBytes: number) => string} */
function ofTool(args, maxBytes) {
  // An argument that is undefined is left out, so the others go by their places.
  for (let index = 1; index < args.length; index++)
    if (args[index] !== undefined) return positional({ ...args }, maxBytes);
  return write(
    args[0] === undefined ? {} : args[0],
    maxBytes,
    (json) => `"args":${json}`,
    (path) => (path[0] === '.' ? path.slice(1) : `the argument${path}`),
  );
}

/** @type {(args: unknown[], maxBytes: number) => string} */
const ofFinisher = (args, maxBytes) =>
  positional(
    args.map((arg) => arg ?? null),
    maxBytes,
  );

module.exports = { ofFinisher, ofTool };
