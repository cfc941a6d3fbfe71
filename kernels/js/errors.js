// Describes a thrown value, as the JSON of a reply.
'use strict';

const { quote, toJson } = require('./plain.js');
const { withoutEdits } = require('./source.js');
const { ToolError } = require('./tools.js');

// Taken now, so that a cell's patches and names can't reach them.
const { Error, Uint8Array } = globalThis;
const { isArray } = Array;
const { getOwnPropertyDescriptor, getPrototypeOf, keys } = Object;
const { apply } = Reflect;
const { slice } = String.prototype;

/** @typedef {import('./cells.js').Engine} Engine */

// The host cuts each text to 16 KiB. This only keeps a huge one off the wire.
const MAX_ERROR_LENGTH = 1 << 16;
const MAX_CAUSES = 12;
const MAX_PROPERTIES = 20;
const MAX_PROPERTY_LENGTH = 1000;
/** These are shown in other ways, or say nothing. A failed command's `output` repeats its streams. */
const NOT_SHOWN = ['name', 'message', 'stack', 'cause', 'errno', 'pid', 'killed'];
/** What follows this is not frames. `trace.rs` splits the text here. */
const DETAILS = '\0';

/** @param {string} text */
function clip(text, limit = MAX_ERROR_LENGTH) {
  const half = limit / 2;
  return text.length <= limit ? text : `${apply(slice, text, [0, half])} ... ${apply(slice, text, [-half])}`;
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
  return sourcePlace(error, stack) + found.map((line) => `${line}\n`).join('');
}

/**
 * Where a module's syntax error is, as a frame. Node has that above the message, and Bun in a property.
 * @type {(error: any, stack: string) => string}
 */
function sourcePlace(error, stack) {
  const at = error?.name === 'BuildMessage' && error.position;
  const above = error?.name === 'SyntaxError' && /^((?:\/|file:).*:\d+)\n(.*)\n/.exec(stack);
  const [place, line] = at ? [`${at.file}:${at.line}:${at.column}`, at.lineText] : above ? above.slice(1) : [];
  return place ? `    at ${place}\n        ${clip(`${line}`.trim(), 200)}\n` : '';
}

/**
 * A line for each of an error's own properties that its message does not repeat.
 * @type {(engine: Engine, error: any) => string}
 */
function properties(engine, error) {
  if (typeof error?.message !== 'string' || typeof error.name !== 'string') return '';
  const isCommand = 'stdout' in error && 'stderr' in error;
  let text = '';
  for (const name of keys(error).slice(0, MAX_PROPERTIES)) {
    let value = getOwnPropertyDescriptor(error, name)?.value;
    if (name === 'errors' && isArray(value)) continue;
    if (NOT_SHOWN.includes(name) || value === undefined || value === null || (isCommand && name === 'output')) continue;
    if (isCommand && value instanceof Uint8Array) value = `${value}`;
    if (typeof value !== 'string') text += `  ${name}: ${clip(engine.inspect(value), MAX_PROPERTY_LENGTH)}\n`;
    else if (value.length < 3 ? value.trim() : !error.message.includes(value.trim()))
      text += `  ${name}:${value.includes('\n') ? '\n' : ' '}${clip(value.trimEnd(), isCommand ? 12000 : MAX_PROPERTY_LENGTH)}\n`;
  }
  return text;
}

/**
 * What led to an error, and to each of those: its cause, and the errors that it gathers.
 * @type {(engine: Engine, thrown: any) => string}
 */
function causes(engine, thrown) {
  const seen = [thrown];
  let text = '';
  let left = 0;
  for (let index = 0; index < seen.length; index++) {
    const error = seen[index];
    if (index) {
      const about = heading(engine, error);
      text += `Caused by: ${about.name}: ${clip(about.message)}\n${frames(error)}${properties(engine, error)}`;
    }
    const suppressed = error?.name === 'SuppressedError' ? [error.error, error.suppressed] : [];
    for (const each of [error?.cause, ...suppressed, ...(isArray(error?.errors) ? error.errors : [])]) {
      if (each === undefined || seen.includes(each)) continue;
      if (seen.length > MAX_CAUSES) left++;
      else seen.push(each);
    }
  }
  return left ? `${text}Caused by: ${left} more\n` : text;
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

/** @param {any} error */
function toolFields({ code, limit }) {
  const json = toJson(code, MAX_ERROR_LENGTH);
  return `,"code":${typeof json === 'string' ? json : null},"limit":${typeof limit === 'string' ? quote(clip(limit)) : null}`;
}

/** @type {(engine: Engine, thrown: any, at: number | null) => string} */
function describe(engine, thrown, at) {
  let name = 'Error';
  let message = 'the thrown value could not be described';
  let stack = '';
  let details = '';
  let hint = '';
  let ofTool = '';
  try {
    ({ name, message } = heading(engine, thrown));
    // Bun quotes the code that failed.
    message = withoutEdits(message);
    stack = frames(thrown);
    stack += causes(engine, thrown);
    details = properties(engine, thrown);
    hint = engine.hint(thrown) ?? '';
    if (thrown instanceof ToolError) ofTool = toolFields(thrown);
  } catch {
    // What was found so far will do.
  }
  const texts = `"name":${quote(clip(name))},"message":${quote(clip(message))},"traceback":${quote(clip(stack).replaceAll(DETAILS, '') + DETAILS + clip(details))}`;
  return `{"error":{${texts},"hint":${hint ? quote(hint) : null}${ofTool}},"raised_at":${at}}`;
}

module.exports = { describe };
