// Writes plain data as JSON, at a cost set by the limit and not by the value.
'use strict';

// Taken now, so that a cell's patches and names can't reach them.
const { getOwnPropertyDescriptor, getOwnPropertySymbols, getPrototypeOf, keys, prototype: objectPrototype } = Object;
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

/** @param {string} text */
const wellFormed = (text) => /** @type {string} */ (apply(toWellFormed, text, []));

/** @param {string} text */
const quote = (text) => stringify(wellFormed(text));

/** @param {bigint} whole */
const fits = (whole) => whole >= -(2n ** 63n) && whole < 2n ** 64n;

/** @param {unknown} value */
function scalar(value) {
  if (value === null || typeof value === 'boolean' || (typeof value === 'bigint' && fits(value))) return `${value}`;
  if (typeof value !== 'number' || !isFinite(value)) throw NOT_PLAIN;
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
  if (!property || !('value' in property)) throw NOT_PLAIN;
  return property.value;
}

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
 * Gives the JSON, or `NOT_PLAIN` or `TOO_LARGE`.
 * @param {unknown} value
 * @param {number} limit In UTF-16 units; the host checks the bytes.
 * @returns {string | symbol}
 */
function toJson(value, limit) {
  let room = limit;

  /** @type {(item: unknown, depth: number) => string} */
  const write = (item, depth) => {
    if (typeof item !== 'object' || item === null) {
      if (typeof item === 'string' && item.length > room) throw TOO_LARGE;
      const text = typeof item === 'string' ? quote(item) : scalar(item);
      if ((room -= text.length) < 0) throw TOO_LARGE;
      return text;
    }
    if (depth === MAX_DEPTH) throw NOT_PLAIN;
    if ((room -= 2) < 0) throw TOO_LARGE;
    let text = '';
    if (isArray(item)) {
      for (let index = 0; index < item.length; index++) {
        if (index) room--;
        text += `${index ? ',' : ''}${write(field(item, index), depth + 1)}`;
      }
      return `[${text}]`;
    }
    if (!isPlainObject(item)) throw NOT_PLAIN;
    const names = keys(item);
    for (let index = 0; index < names.length; index++) {
      const inner = field(item, names[index]);
      if (inner !== undefined) text += `${text ? ',' : ''}${write(names[index], depth)}:${write(inner, depth + 1)}`;
    }
    return `{${text}}`;
  };

  try {
    return write(value, 0);
  } catch (fault) {
    // A proxy's trap may throw anything.
    return fault === TOO_LARGE ? TOO_LARGE : NOT_PLAIN;
  }
}

module.exports = { TOO_LARGE, quote, toJson, wellFormed };
