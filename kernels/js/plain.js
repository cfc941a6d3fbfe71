// Writes plain data as JSON, at a cost set by the limit and not by the value.
'use strict';

// Taken now, so that a cell's patches and names can't reach them.
const { Date, Error } = globalThis;
const { create, getOwnPropertyDescriptor, getOwnPropertySymbols, getPrototypeOf, keys } = Object;
const objectPrototype = Object.prototype;
const { isArray } = Array;
const { isFinite, isInteger, isSafeInteger } = Number;
const { stringify } = JSON;
const { apply } = Reflect;
const { toString } = objectPrototype;
const { toWellFormed } = String.prototype;
const toBigInt = BigInt;

const MAX_DEPTH = 100;
const NOT_PLAIN = Symbol('not plain');
const TOO_LARGE = Symbol('too large');
const GETTER = Symbol('getter');

/** @typedef {{path: string, what: string}} Refusal Such as `.rows[1].score` and `NaN`. */

/** @param {string} text */
const wellFormed = (text) => /** @type {string} */ (apply(toWellFormed, text, []));

/** @param {string} text */
const quote = (text) => stringify(wellFormed(text));

/** @param {bigint} whole */
const fits = (whole) => whole >= -(2n ** 63n) && whole < 2n ** 64n;

/**
 * The JSON of what is no object and no string, if it has any.
 * @param {unknown} value
 */
function scalar(value) {
  if (value === null || typeof value === 'boolean' || (typeof value === 'bigint' && fits(value))) return `${value}`;
  if (typeof value !== 'number' || !isFinite(value)) return undefined;
  if (!isInteger(value) || isSafeInteger(value)) return `${value}`;
  // The shortest form of a large whole number ends in zeros that it does not have.
  return fits(toBigInt(value)) ? `${toBigInt(value)}` : `${value}`;
}

/**
 * Reads a property without running a getter.
 * @param {object} holder
 * @param {PropertyKey} key
 */
function field(holder, key) {
  const property = getOwnPropertyDescriptor(holder, key);
  return property && !('value' in property) ? GETTER : property?.value;
}

/** @param {unknown} item */
function kindOf(item) {
  if (item === GETTER) return 'a getter';
  if (typeof item === 'bigint') return 'a BigInt of over 64 bits';
  if (typeof item === 'number' || item === undefined) return `${item}`;
  if (typeof item !== 'object') return `a ${typeof item}`;
  const name = getPrototypeOf(item)?.constructor?.name || 'Object';
  if (name === 'Promise') return 'a Promise that was not awaited';
  return name === 'Object' ? 'an object that is not plain' : `${/^[AEIO]/.test(name) ? 'an' : 'a'} ${name}`;
}

/** @param {string | number} key */
const step = (key) => (typeof key === 'string' && /^[A-Za-z_$][\w$]*$/.test(key) ? `.${key}` : `[${stringify(key)}]`);

/** @param {object} value */
function isPlainObject(value) {
  const prototype = getPrototypeOf(value);
  if ((prototype !== objectPrototype && prototype !== null) || apply(toString, value, []) !== '[object Object]')
    return false;
  const symbols = getOwnPropertySymbols(value);
  for (let index = 0; index < symbols.length; index++) {
    if (getOwnPropertyDescriptor(value, symbols[index])?.enumerable) return false;
  }
  return true;
}

/**
 * Returns the JSON, or `NOT_PLAIN` or `TOO_LARGE`.
 * @param {unknown} value
 * @param {number} limit In UTF-16 units; the host checks the bytes.
 * @param {Refusal} [refusal] For a call's arguments, in which `toJSON` counts. It is filled in if they are not plain.
 * @returns {string | symbol}
 */
function toJson(value, limit, refusal) {
  let room = limit;
  /** At each depth, the key that is being written. @type {Record<number, string | number>} */
  const path = create(null);

  /** @type {(what: () => string, depth: number) => symbol} */
  const refuse = (what, depth) => {
    if (refusal) refusal.what = what();
    for (let index = 0; refusal && index < depth; index++) refusal.path += step(path[index]);
    return NOT_PLAIN;
  };

  /** @type {(item: any, depth: number) => string} */
  const write = (item, depth) => {
    if (refusal && typeof item === 'object' && typeof item?.toJSON === 'function') {
      // It would go as null.
      if (item instanceof Date && !isFinite(item.getTime())) throw refuse(() => 'an invalid Date', depth);
      item = item.toJSON();
    }
    if (typeof item !== 'object' || item === null) {
      if (typeof item === 'string' && item.length > room) throw TOO_LARGE;
      const text = typeof item === 'string' ? quote(item) : scalar(item);
      if (text === undefined) throw refuse(() => kindOf(item), depth);
      if ((room -= text.length) < 0) throw TOO_LARGE;
      return text;
    }
    if (depth === MAX_DEPTH) throw refuse(() => `circular, or more than ${MAX_DEPTH} deep`, 2);
    if ((room -= 2) < 0) throw TOO_LARGE;
    let text = '';
    if (isArray(item)) {
      for (let index = 0; index < item.length; index++) {
        if (index) room--;
        text += `${index ? ',' : ''}${write(field(item, (path[depth] = index)), depth + 1)}`;
      }
      return `[${text}]`;
    }
    if (!isPlainObject(item)) throw refuse(() => kindOf(item), depth);
    const names = keys(item);
    for (let index = 0; index < names.length; index++) {
      const inner = field(item, (path[depth] = names[index]));
      if (inner !== undefined) text += `${text ? ',' : ''}${write(names[index], depth)}:${write(inner, depth + 1)}`;
    }
    return `{${text}}`;
  };

  try {
    return write(value, 0);
  } catch (fault) {
    // A proxy's trap or a `toJSON` may throw anything.
    if (refusal && fault instanceof Error) refusal.what = `something that threw ${fault.name}: ${fault.message}`;
    return fault === TOO_LARGE ? TOO_LARGE : NOT_PLAIN;
  }
}

module.exports = { TOO_LARGE, quote, toJson, wellFormed };
