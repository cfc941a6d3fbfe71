// Requests about the user's variables. Each gives the JSON of its reply.
'use strict';

const { describe, read } = require('../names.js');
const { TOO_LARGE, quote, toJson } = require('../plain.js');
const { revive } = require('../tools.js');

const PREVIEW = { depth: 1, maxArrayLength: 30, maxStringLength: 1024, breakLength: Infinity, customInspect: false };

/**
 * What an engine and `cells.js` provide.
 * @typedef {object} World
 * @property {Record<string, any>} global
 * @property {Record<string, any>} builtIns The globals as they were at the start.
 * @property {() => string[]} names The user's.
 * @property {typeof import('../names.js').assign} assign
 * @property {Map<string, {via: string, specifier: string, options: unknown, exports: any}>} modules
 * @property {(via: string, specifier: string, options: any) => unknown} fetchModule
 * @property {(source: string, file: string) => any} evaluate
 * @property {(value: unknown, options?: object) => string} inspect
 * @property {Storage} storage
 * @property {import('../cells.js').Engine['surroundings']} surroundings
 * @property {import('../cells.js').Engine['mayChange']} mayChange
 *
 * @typedef {object} Storage
 * @property {(value: object) => string} classOf The engine's class, such as `Map`, or `Proxy`.
 * @property {(file: string, text: string) => void} append
 * @property {(file: string) => string} read
 * @property {(bytes: Uint8Array) => string} toBase64
 * @property {(text: string) => Uint8Array} fromBase64
 */

/** @type {Map<string, unknown>} */
let marked = new Map();

/** @type {(kind: string, message: string) => string} */
const refusal = (kind, message) => `{"error":{"name":"${kind}","message":${quote(message)}}}`;

/** @param {any} value */
function typeOf(value) {
  if (typeof value !== 'object' || value === null) return value === null ? 'null' : typeof value;
  if (Object.getOwnPropertyDescriptor(value, Symbol.toStringTag)?.value === 'Module') return 'Module';
  const name = Object.getPrototypeOf(value)?.constructor?.name;
  return typeof name === 'string' && name ? name : 'Object';
}

/**
 * A short value shows its whole self.
 * @param {any} value
 */
function sizeOf(value) {
  if (typeof value === 'string') return value.length < 100 ? undefined : `${value.length} characters`;
  const isList = Array.isArray(value) || ArrayBuffer.isView(value);
  const count = isList ? Object(value).length : (value instanceof Map || value instanceof Set) && value.size;
  return count > 5 ? `${count} items` : undefined;
}

/** @type {(world: World, task: any) => Promise<string>} */
async function perform(world, task) {
  const now = new Map(world.names().map((name) => [name, describe(name).value]));
  const before = marked;
  marked = task.verb === 'mark' ? now : new Map();
  const names = [...now.keys()];
  /** @type {unknown} */
  let data = null;
  if (task.verb === 'get') {
    const { name, max_bytes: limit } = task;
    if (!now.has(name)) return refusal('unknown_variable', `there is no variable \`${name}\`; \`inspect\` lists them`);
    const json = toJson(now.get(name), limit);
    if (json === TOO_LARGE)
      return refusal('not_transferable', `\`${name}\` has more than ${limit} bytes; pass it through a file`);
    if (typeof json !== 'string')
      return refusal('not_transferable', `\`${name}\` is not all plain data; convert it in a cell first`);
    world.storage.append(task.file, json);
  } else if (task.verb === 'set') {
    for (const [name, value] of task.values) world.assign(name, revive(value));
  } else if (task.verb === 'inspect') {
    data = [...now].map(([name, value]) => {
      try {
        const isProxy = Object(value) === value && world.storage.classOf(Object(value)) === 'Proxy';
        return {
          name,
          type: isProxy ? 'Proxy' : typeOf(value),
          size: isProxy ? undefined : sizeOf(value),
          preview: isProxy ? '<a proxy>' : world.inspect(value, PREVIEW).slice(0, 1025),
        };
      } catch {
        return { name, type: typeof value, preview: '<printing it threw>' };
      }
    });
  } else if (task.verb === 'complete') {
    const [first, ...rest] = /** @type {string[]} */ (task.path);
    const found = first === undefined ? [names.filter((name) => !name.includes('.'))] : [];
    let holder = Object(rest.reduce((value, name) => Object(value)[name], first ? read(first) : world.global));
    for (; holder; holder = Object.getPrototypeOf(holder)) found.push(Object.getOwnPropertyNames(holder));
    data = found.flat().filter((name) => !/^\d/.test(name));
  } else if (task.verb === 'mark') {
    data = names;
  } else if (task.verb === 'changes') {
    data = {
      added: names.filter((name) => !before.has(name)),
      rebound: names.filter((name) => before.has(name) && !Object.is(before.get(name), now.get(name))),
      removed: [...before.keys()].filter((name) => !now.has(name)),
    };
  } else if (task.verb === 'snapshot') {
    data = require('./save.js').save(world, task);
  } else {
    data = await require('./restore.js').restore(world, task);
  }
  return `{"data":${String(toJson(data, Infinity))}}`;
}

module.exports = { perform };
