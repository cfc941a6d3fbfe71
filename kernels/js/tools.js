// `tools`, `ToolError`, global tools and finishers. The host resolves each name and checks each call.
'use strict';

const { ofFinisher, ofTool } = require('./arguments.js');
const { note } = require('./notes.js');
const { write } = require('./names.js');
const { quote } = require('./plain.js');

// Taken now, so that a cell's patches and names can't reach them.
const { BigInt, Error, Object, Promise, Proxy, Reflect, WeakSet } = globalThis;
const { defineProperty, hasOwn, keys, setPrototypeOf } = Object;
const { get } = Reflect;
const { parse } = JSON;
const global = /** @type {Record<string, unknown>} */ (globalThis);

const HELPERS = ['list', 'search', 'describe', 'budget'];
/** Later calls from a stopped cell's work never settle, which ends a loop that tries again. */
const MAX_REFUSALS = 20;

/**
 * @typedef {{value: any, integer_mark?: string}} Data
 * @typedef {{answer: number, data?: Data, error?: {kind: string, message: string, code: unknown, limit?: string}}} Answer
 * @typedef {{attributes: string[], globals: [string, string][], finishers: string[], sync: string[]}} ToolNames
 * @typedef {{tool_names?: ToolNames, inputs?: Data}} Setup
 *
 * @typedef {object} Link
 * @property {(json: string) => Answer | undefined} send Gives the answer, if it is ready at once.
 * @property {() => Answer | undefined} receive Blocks until any call's answer comes. With none, the cell is to stop.
 * @property {() => Error} halt Stops the running cell, and gives what unwinds it.
 * @property {() => boolean} isOpen Whether a cell is running.
 * @property {import('./cells.js').Engine['owner']} owner
 * @property {import('./cells.js').Engine['within']} within
 * @property {() => never} finish Ends the cell, unless the caller belongs to one that was stopped.
 * @property {number} maxBytes
 */

class ToolError extends Error {
  constructor(message = '', kind = 'failed', code = /** @type {unknown} */ (null)) {
    super(message);
    this.kind = kind;
    this.code = code;
  }
}
defineProperty(ToolError.prototype, 'name', { value: 'ToolError', writable: true, configurable: true });

/** @type {(holder: object, name: string, value: unknown, enumerable?: boolean) => void} */
const define = (holder, name, value, enumerable = false) =>
  void defineProperty(holder, name, { value, enumerable, writable: true, configurable: true });

/**
 * Puts back the integers that came as marked strings, since JSON would have rounded them.
 * @param {Data} data
 * @returns {any}
 */
function revive({ value, integer_mark: mark }) {
  if (!mark) return value;
  if (typeof value === 'string') return value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value;
  if (typeof value === 'object' && value !== null) {
    for (const key of keys(value)) value[key] = revive({ value: value[key], integer_mark: mark });
  }
  return value;
}

/** @type {(error: Answer['error'], site: Error) => ToolError} */
function failure(error, site) {
  const made = new ToolError(error?.message, error?.kind, error?.code);
  const frames = `${site.stack}`
    .split('\n')
    .filter((line) => line.startsWith('    at ') && !line.includes('evalcell:'));
  define(made, 'stack', [`ToolError: ${made.message}`, ...frames].join('\n'));
  define(made, 'limit', error?.limit ?? null);
  return made;
}

/** The prototype of a call's promise. A field that is read of one is undefined, with no error to say why. */
const UNAWAITED = Object.create(
  new Proxy(Object.create(Promise.prototype), {
    get(target, key, promise) {
      // Writers of JSON and inspectors ask any object for these two.
      if (typeof key === 'string' && !(key in target) && key !== 'toJSON' && key !== 'href')
        note(
          `The cell read \`${key.slice(0, 80)}\` of a tool call that it did not await, and so got undefined. Write \`(await call).field\`.`,
        );
      return get(target, key, promise);
    },
  }),
  // So that an `await` does not go through the proxy.
  Object.getOwnPropertyDescriptors(Promise.prototype),
);

/** @param {Link} link */
function createTools(link) {
  /** @type {Record<number, {owner: import('./cells.js').Run | undefined, take: (answer: Answer) => void}>} */
  let takers = Object.create(null);
  let lastId = 0;
  let waiting = 0;
  /** @type {Record<string, unknown>} */
  let bare = Object.create(null);
  /** By a `via`, a space and a name. @type {Record<string, true>} */
  let isSync = Object.create(null);

  /** @type {(via: string, name: string, fields: string) => Answer | undefined} */
  const send = (via, name, fields) =>
    link.send(`{"id":${++lastId},"via":"${via}","name":${quote(name.slice(0, 300))},${fields}}`);

  const closed = () => new ToolError('tools can only be called while a cell runs, and the cell has ended', 'denied');

  const refusals = new WeakSet();

  /** @param {import('./cells.js').Run} owner */
  function refuse(owner) {
    owner.refusals = (owner.refusals ?? 0) + 1;
    const refusal = new ToolError('the cell that started this work was stopped, so it may call no tools', 'denied');
    refusals.add(refusal);
    return refusal;
  }

  /** @type {(via: string, name: string, fields: string, take: (answer: Answer) => void) => void} */
  function begin(via, name, fields, take) {
    const now = send(via, name, fields);
    if (now) return take(now);
    takers[lastId] = { owner: link.owner(), take };
    waiting++;
  }

  /** @param {Answer} answer */
  function take(answer) {
    const taker = takers[answer.answer];
    if (!taker) return;
    delete takers[answer.answer];
    waiting--;
    link.within(taker.owner, () => taker.take(answer));
  }

  /** @type {(via: string, name: string, args: unknown[]) => Promise<unknown>} */
  function callAsync(via, name, args) {
    const owner = link.owner();
    if (owner?.isStopped)
      return (owner.refusals ?? 0) < MAX_REFUSALS ? Promise.reject(refuse(owner)) : new Promise(() => {});
    if (!link.isOpen()) return Promise.reject(closed());
    // Made now, it has the caller's frames. It becomes the error if there is one.
    const site = new Error();
    const promise = new Promise((resolve, reject) =>
      begin(via, name, ofTool(args, link.maxBytes), ({ data, error }) =>
        data ? resolve(revive(data)) : reject(failure(error, site)),
      ),
    );
    return setPrototypeOf(promise, UNAWAITED);
  }

  /** @type {(via: string, name: string, args: unknown[]) => unknown} */
  function callSync(via, name, args) {
    const owner = link.owner();
    if (owner?.isStopped) throw refuse(owner);
    if (!link.isOpen()) throw closed();
    /** @type {Answer | undefined} */
    let own;
    begin(via, name, ofTool(args, link.maxBytes), (answer) => (own = answer));
    while (!own) {
      const answer = link.receive();
      if (!answer) throw link.halt();
      // Another call's only settles its promise, whose jobs wait for their turn.
      take(answer);
      link.within(owner, () => {});
    }
    if (own.data) return revive(own.data);
    throw failure(own.error, new Error());
  }

  /** @type {(via: string, name: string, args: unknown[]) => unknown} */
  const call = (via, name, args) => (isSync[`${via} ${name}`] ? callSync : callAsync)(via, name, args);

  /** @type {(via: string, name: string) => (...args: unknown[]) => unknown} */
  const caller = (via, name) =>
    defineProperty((/** @type {unknown[]} */ ...args) => call(via, name, args), 'name', { value: name });

  /**
   * Gives `known` every other name too, so that the host can refuse it and suggest others.
   * @type {(known: any, prefix: string) => any}
   */
  const open = (known, prefix) =>
    new Proxy(known, {
      get(target, key) {
        if (typeof key !== 'string' || key in target || key === 'then' || key === 'toJSON') return target[key];
        return open(caller('attribute', prefix + key), `${prefix}${key}.`);
      },
    });

  const root = {};
  /** @type {(name: unknown, ...args: unknown[]) => unknown} */
  const byName = (name, ...args) => call('name', `${name}`, args);
  const meta = Object.fromEntries(HELPERS.map((name) => [name, caller('meta', name)]));
  const tools = open(root, '');
  for (const [name, value] of Object.entries({ call: byName, meta, aio: tools })) define(root, name, value);
  define(global, 'tools', tools);
  define(global, 'ToolError', ToolError);

  /** @type {(name: string, said: {fault: string, reason?: string}) => ToolError} */
  function finisherFault(name, { fault, reason }) {
    const tooLarge = `the arguments of ${name} have more than max_result_bytes, which is ${link.maxBytes}; give less`;
    const message = reason ? `bad arguments for \`${name}\`: ${reason}, and they must be plain data` : tooLarge;
    return failure({ kind: fault, message, code: null, limit: reason ? undefined : 'max_result_bytes' }, new Error());
  }

  /** @type {(name: string) => (...args: unknown[]) => never} */
  const finisher =
    (name) =>
    (...args) => {
      if (link.owner()?.isStopped) return link.finish();
      if (!link.isOpen()) throw closed();
      const fields = ofFinisher(args, link.maxBytes);
      // The cell could not wait for the host's refusal.
      if (fields.startsWith('"fault"')) throw finisherFault(name, parse(`{${fields}}`));
      send('finisher', name, fields);
      return link.finish();
    };

  /** @param {ToolNames} names */
  function defineNames({ attributes, globals, finishers, sync }) {
    isSync = Object.create(null);
    for (const way of sync) isSync[way] = true;
    for (const name of keys(root)) Reflect.deleteProperty(root, name);
    for (const path of attributes) {
      const [first, second] = path.split('.');
      if (!hasOwn(root, first)) define(root, first, open(caller('attribute', first), `${first}.`), true);
      if (second) define(/** @type {any} */ (root)[first], second, caller('attribute', path), true);
    }
    for (const name of keys(bare)) if (global[name] === bare[name]) delete global[name];
    bare = Object.create(null);
    for (const [identifier, name] of globals) bare[identifier] = caller('name', name);
    for (const name of finishers) bare[name] = finisher(name);
    // A variable of the user's is never overwritten.
    for (const name of keys(bare))
      if (!Object.prototype.propertyIsEnumerable.call(global, name)) define(global, name, bare[name]);
  }

  return {
    /** @param {Setup} setup */
    prepare({ tool_names: names, inputs }) {
      if (names) defineNames(names);
      if (inputs) write('inputs', revive(inputs));
    },
    take,
    /** @param {Answer} answer */
    awaits: (answer) => answer.answer in takers,
    /** @param {any} thrown */
    isRefusal: (thrown) => refusals.has(thrown),
    isIdle: () => waiting === 0,
    /**
     * The calls in flight of the cell that has ended never settle, so nothing resumes from them. An earlier cell's fail.
     * @param {import('./cells.js').Run | undefined} ended
     */
    drop(ended) {
      if (!waiting) return;
      const dropped = Object.values(takers);
      takers = Object.create(null);
      waiting = 0;
      const error = { kind: 'failed', message: 'the running cell ended during the call', code: null };
      for (const { owner, take } of dropped)
        if (owner && owner !== ended && !owner.isStopped) take({ answer: 0, error });
    },
  };
}

module.exports = { ToolError, createTools, revive };
