// Node's `console`. Strings and numbers are printed without loading the inspector.
'use strict';

const { wellFormed } = require('../plain.js');

let indent = '';
/** @type {Map<string, number>} */
const counts = new Map();
/** @type {Map<string, number>} */
const starts = new Map();

/**
 * What `util.inspect` gives.
 * @param {unknown} value
 * @returns {string}
 */
const show = (value) =>
  (typeof value === 'number' && value !== 0) || typeof value === 'boolean'
    ? `${value}`
    : require('./inspect.js').inspect(value);

/** @param {unknown[]} args */
function format(args) {
  if (args.length > 1 && typeof args[0] === 'string' && args[0].includes('%'))
    return require('./format.js').format(args[0], args.slice(1));
  let text = '';
  for (let index = 0; index < args.length; index++) {
    const arg = args[index];
    text += `${index ? ' ' : ''}${typeof arg === 'string' ? arg : show(arg)}`;
  }
  return text;
}

/** @type {(descriptor: number, text: string) => void} */
const print = (descriptor, text) =>
  host.write(descriptor, wellFormed(`${indent ? indent + text.replaceAll('\n', `\n${indent}`) : text}\n`));

/** @param {unknown[]} args */
const log = (...args) => print(1, format(args));
/** @param {unknown[]} args */
const error = (...args) => print(2, format(args));

/** @param {unknown[]} label */
function group(...label) {
  if (label.length) log(...label);
  indent += '  ';
}

/** @type {(label: string, extra: unknown[]) => void} */
function logTime(label, extra) {
  const start = starts.get(label);
  if (start === undefined) return error(`Warning: No such label '${label}'`);
  const ms = performance.now() - start;
  log('%s: %s', label, ms < 1000 ? `${Number(ms.toFixed(3))}ms` : `${(ms / 1000).toFixed(3)}s`, ...extra);
}

const nothing = () => {};

const console = {
  log,
  info: log,
  debug: log,
  dirxml: log,
  error,
  warn: error,
  group,
  groupCollapsed: group,
  groupEnd() {
    indent = indent.slice(2);
  },
  /** @type {(value: unknown, options?: object) => void} */
  dir: (value, options) => print(1, require('./inspect.js').inspect(value, { customInspect: false, ...options })),
  /** @type {(rows: unknown, columns?: string[]) => void} */
  table: (rows, columns) =>
    typeof rows === 'object' && rows !== null ? print(1, require('./table.js').table(rows, columns)) : log(rows),
  /** @param {unknown[]} args */
  trace(...args) {
    const frames = (new Error().stack ?? '').split('\n').filter((frame) => frame.includes('<cell '));
    print(2, [args.length ? `Trace: ${format(args)}` : 'Trace', ...frames].join('\n'));
  },
  /** @type {(holds: unknown, ...args: unknown[]) => void} */
  assert(holds, ...args) {
    if (holds) return;
    if (typeof args[0] === 'string') error(`Assertion failed: ${args[0]}`, ...args.slice(1));
    else error('Assertion failed', ...args);
  },
  count(label = 'default') {
    counts.set(`${label}`, (counts.get(`${label}`) ?? 0) + 1);
    print(1, `${label}: ${counts.get(`${label}`)}`);
  },
  countReset: (label = 'default') => void counts.delete(`${label}`),
  time: (label = 'default') => void starts.set(`${label}`, starts.get(`${label}`) ?? performance.now()),
  /** @type {(label?: string, ...extra: unknown[]) => void} */
  timeLog: (label = 'default', ...extra) => logTime(`${label}`, extra),
  timeEnd(label = 'default') {
    logTime(`${label}`, []);
    starts.delete(`${label}`);
  },
  clear: nothing,
  profile: nothing,
  profileEnd: nothing,
  timeStamp: nothing,
};

module.exports = { console, show };
