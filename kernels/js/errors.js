// Describes a thrown value, as the JSON of a reply.
'use strict';

const { quote } = require('./plain.js');

// Taken now, so that a cell's patches and names can't reach them.
const { Error } = globalThis;
const { getPrototypeOf } = Object;
const { apply } = Reflect;
const { slice } = String.prototype;

/** @typedef {import('./cells.js').Engine} Engine */

// The host cuts each text to 16 KiB. This only keeps a huge one off the wire.
const MAX_ERROR_LENGTH = 1 << 16;
const MAX_CAUSES = 5;

/** @param {string} text */
function clip(text) {
  const half = MAX_ERROR_LENGTH / 2;
  return text.length <= MAX_ERROR_LENGTH ? text : apply(slice, text, [0, half]) + apply(slice, text, [-half]);
}

/**
 * The lines of a stack that are frames. The message above them may hold anything.
 * @param {any} error
 */
function frames(error) {
  /** @type {string} */
  const stack = typeof error?.stack === 'string' ? error.stack : '';
  const heading = typeof error?.message === 'string' && error.message ? stack.indexOf(`: ${error.message}\n`) : -1;
  const lines = stack.slice(heading < 0 ? 0 : heading + error.message.length).split('\n');
  const found = lines.filter((line) => line.startsWith('    at '));
  // QuickJS begins with the constructors of an error's own classes, where nothing went wrong.
  const makers = [];
  for (let maker = error?.constructor; maker?.prototype instanceof Error; maker = getPrototypeOf(maker))
    makers.push(`    at ${maker.name} (`);
  while (makers.length && found[0]?.startsWith(makers.pop() ?? '')) found.shift();
  return found.map((line) => `${line}\n`).join('');
}

/** @type {(engine: Engine, thrown: any) => {name: string, message: string}} */
function heading(engine, thrown) {
  if (typeof thrown?.message === 'string' && typeof thrown.name === 'string') {
    // A subclass that sets no name is better known by its class.
    const name = thrown.name === 'Error' && thrown instanceof Error ? thrown.constructor?.name : undefined;
    return { name: typeof name === 'string' && name ? name : thrown.name, message: thrown.message };
  }
  return { name: 'Error', message: typeof thrown === 'string' ? thrown : engine.inspect(thrown) };
}

/** @type {(engine: Engine, thrown: any, at: number | null) => string} */
function describe(engine, thrown, at) {
  let name = 'Error';
  let message = 'the thrown value could not be described';
  let stack = '';
  let hint = '';
  try {
    ({ name, message } = heading(engine, thrown));
    stack = frames(thrown);
    for (
      let cause = thrown?.cause, count = 0;
      cause !== undefined && count < MAX_CAUSES;
      cause = cause?.cause, count++
    ) {
      const about = heading(engine, cause);
      stack += `Caused by: ${about.name}: ${clip(about.message)}\n${frames(cause)}`;
    }
    hint = engine.hint(thrown) ?? '';
  } catch {
    // What was found so far will do.
  }
  const texts = `"name":${quote(clip(name))},"message":${quote(clip(message))},"traceback":${quote(clip(stack))}`;
  return `{"error":{${texts},"hint":${hint ? quote(hint) : null}},"raised_at":${at}}`;
}

module.exports = { describe };
