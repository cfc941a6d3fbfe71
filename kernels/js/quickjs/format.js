// The `%s` and `%d` of `console.log`, as `util.format` has them.
'use strict';

const { inspect } = require('./inspect.js');

/** @param {any} value */
function hasOwnText(value) {
  const method = value[Symbol.toPrimitive] ?? value.toString;
  return typeof method === 'function' && !`${method}`.includes('[native code]');
}

/** @param {any} value */
function asString(value) {
  if (typeof value === 'number' || typeof value === 'bigint') return inspect(value);
  return typeof value === 'object' && value !== null && !hasOwnText(value)
    ? inspect(value, { depth: 0 })
    : String(value);
}

/** @param {any} value */
function asJson(value) {
  try {
    return `${JSON.stringify(value)}`;
  } catch (error) {
    if (error instanceof TypeError && error.message.includes('circular')) return '[Circular]';
    throw error;
  }
}

/** @type {(convert: (value: any) => number) => (value: any) => string} */
const numeric = (convert) => (value) => inspect(typeof value === 'symbol' ? NaN : convert(value));

/** @type {Record<string, (value: any) => string>} */
const CONVERSIONS = {
  s: asString,
  d: numeric((value) => (typeof value === 'bigint' ? /** @type {any} */ (value) : Number(value))),
  i: numeric((value) => (typeof value === 'bigint' ? /** @type {any} */ (value) : Number.parseInt(value))),
  f: numeric(Number.parseFloat),
  j: asJson,
  o: (value) => inspect(value, { depth: 4 }),
  O: (value) => inspect(value),
  c: () => '',
};

/** @type {(template: string, args: unknown[]) => string} */
function format(template, args) {
  const filled = template.replace(/%([sdifjoOc%])/g, (whole, letter) => {
    if (letter === '%') return '%';
    return args.length ? CONVERSIONS[letter](args.shift()) : whole;
  });
  return [filled, ...args.map((arg) => (typeof arg === 'string' ? arg : inspect(arg)))].join(' ');
}

module.exports = { format };
