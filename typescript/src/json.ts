// JSON that changes no value: a large integer is a BigInt, and what JSON can't hold is refused.

import { randomUUID } from 'node:crypto';
import { EvalcellError } from './errors.js';

/** Stands before the digits of a number while that is a string. No data can have it. */
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}([-+.e\\d]+)"`, 'g');
const MAY_BE_LARGE = /[:,[]-?\d{16}/;

function describe(value: unknown): string | undefined {
  if (typeof value === 'number') return Number.isFinite(value) ? undefined : String(value);
  if (typeof value === 'function' || typeof value === 'symbol') return `a ${typeof value}`;
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return undefined;
  // A Map, a Set or a Promise would arrive as an empty object.
  const kind = Object.prototype.toString.call(value).slice('[object '.length, -1);
  return kind === 'Object' ? undefined : `of type ${kind}`;
}

export function stringify(message: unknown): string {
  let hasLarge = false;
  const text = JSON.stringify(message, function (key, value) {
    const fault = describe(Buffer.isBuffer(this[key]) ? this[key] : value);
    if (fault) throw new EvalcellError(`\`${key}\` is ${fault}, which is not plain data`, 'not_transferable');
    const isLargeFloat = Number.isInteger(value) && !Number.isSafeInteger(value);
    if (!isLargeFloat && typeof value !== 'bigint') return value;
    hasLarge = true;
    // Without an exponent, its rounded digits would be read as an exact integer.
    return `${MARK}${isLargeFloat ? value.toExponential() : value}`;
  });
  return hasLarge ? text.replace(MARKED, '$1') : text;
}

export function parse(line: string): any {
  if (!MAY_BE_LARGE.test(line)) return JSON.parse(line);
  // A pattern for whole strings would overflow the stack on a long one, so this follows quotes and escapes.
  let isInString = false;
  const marked = line.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') isInString = !isInString;
    const isLarge = !isInString && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
    return isLarge ? `"${MARK}${token}"` : token;
  });
  const isMarked = (value: unknown): value is string => typeof value === 'string' && value.startsWith(MARK);
  return JSON.parse(marked, (_, value) => (isMarked(value) ? BigInt(value.slice(MARK.length)) : value));
}
