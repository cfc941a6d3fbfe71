// Prints a value as deep as its size allows. `console.log` stops at two levels, as Node's does.
'use strict';

const { apply } = Reflect;
const { test } = RegExp.prototype;

/** What stands for an object below the last level, such as `[Object]` or `[Map]`. */
const HIDDEN = /\[[\w$]+(?:: null prototype| \[\w+\])?\]/;
/** An object that is not plain data may lead to the whole program. */
const MAX_LENGTH = 4000;
const MAX_DEPTH = 20;

/** @type {(engine: import('./cells.js').Engine, value: unknown, isPlain: boolean) => string} */
function inspectDeep(engine, value, isPlain) {
  if (typeof value !== 'object') return engine.inspect(value);
  let text = engine.inspect(value);
  if (isPlain) return apply(test, HIDDEN, [text]) ? engine.inspect(value, { depth: Infinity }) : text;
  for (let depth = 3; depth <= MAX_DEPTH && text.length <= MAX_LENGTH && apply(test, HIDDEN, [text]); depth++) {
    const deeper = engine.inspect(value, { depth });
    if (deeper.length > MAX_LENGTH || deeper === text) break;
    text = deeper;
  }
  return text;
}

module.exports = { inspectDeep };
