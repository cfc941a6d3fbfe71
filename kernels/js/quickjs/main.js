// Gives QuickJS its globals, and the entry points that `src/lang/javascript/quickjs/engine.rs` calls.
'use strict';

const { createCells } = require('../cells.js');
const { failure, hasFailed, isError, noteHandled, noteUncaught } = require('../ending.js');
const { withNotes } = require('../notes.js');
const { wellFormed } = require('../plain.js');
const { console, show } = require('./console.js');
const { clearAll, fire, hasTimers, running, timers } = require('./timers.js');

const { defineProperty } = Object;
const { parse } = JSON;
const global = globalThis;

const ELSEWHERE =
  'QuickJS has no files, network, processes or modules. Run the cell in the node, bun or python kernel.';
const MISSING =
  /^(require|process|fetch|Buffer|module|exports|__dirname|__filename|Bun|Deno|XMLHttpRequest) is not defined$/;
const NO_INTL = 'QuickJS has no Intl. Use localeCompare or toLocaleString, or run the cell in node.';
const NO_MODULES = 'QuickJS has no modules';

/** @type {(name: string, value: unknown) => void} */
const define = (name, value) =>
  void defineProperty(global, name, { value, writable: true, configurable: true, enumerable: false });

for (const [name, value] of Object.entries({ console, print: console.log, ...timers })) define(name, value);
/** @type {Record<string, () => any>} */
const lazy = {
  AbortController: () => require('./abort.js'),
  AbortSignal: () => require('./abort.js'),
  crypto: () => require('./crypto.js'),
  TextDecoder: () => require('./encoding.js'),
  TextEncoder: () => require('./encoding.js'),
  URL: () => require('./url.js'),
  URLSearchParams: () => require('./url.js'),
  structuredClone: () => require('./clone.js'),
};
for (const [name, load] of Object.entries(lazy)) {
  defineProperty(global, name, { get: () => load()[name], set: (value) => define(name, value), configurable: true });
}

// The engine's own versions of these ignore the locale.
const locale = () => require('./locale.js');
/** @type {(prototype: any, name: string, run: (own: Function, self: any, args: any[]) => unknown) => void} */
function replaceMethod(prototype, name, run) {
  const own = prototype[name];
  prototype[name] = {
    [name](/** @type {unknown[]} */ ...args) {
      return run(own, this, args);
    },
  }[name];
}
replaceMethod(String.prototype, 'localeCompare', (_, text, args) => locale().compare(text, args[0], args[1], args[2]));
for (const { prototype } of [Number, BigInt])
  replaceMethod(prototype, 'toLocaleString', (_, number, args) =>
    locale().formatNumber(number.valueOf(), args[0], args[1]),
  );
for (const prototype of [Array.prototype, Object.getPrototypeOf(Uint8Array.prototype)])
  replaceMethod(prototype, 'toLocaleString', (_, items, args) => locale().formatList(items, args));
for (const name of ['toLocaleLowerCase', 'toLocaleUpperCase'])
  replaceMethod(String.prototype, name, (own, text, args) => locale().changeCase(own, text, args[0]));
for (const name of ['toLocaleString', 'toLocaleDateString', 'toLocaleTimeString'])
  replaceMethod(Date.prototype, name, (own, date, args) => locale().formatDate(own, date, args[0], args[1]));

// The engine calls its own `next` with no check of the stack, which a long chain of helpers would overflow.
// It does check before it calls a proxy.
const { Iterator, Proxy } = /** @type {any} */ (global);
for (const iterator of [Iterator.from([]).drop(0), Iterator.from({ next() {} })]) {
  const prototype = Object.getPrototypeOf(iterator);
  for (const name of ['next', 'return']) prototype[name] = new Proxy(prototype[name], Object.create(null));
}

/** @type {(() => void) | undefined} */
let whenSettled;
// Whether the latest cell threw, and whether the one before it did. That ends a script at once.
let hasThrown = false;
let hadThrown = false;

const cells = createCells({
  evaluate: host.evaluate,
  inspect: (value, options) => (options ? require('./inspect.js').inspect(value, { ...options }) : show(value)),
  storage: () => ({
    classOf: (value) => (host.proxyTarget(value) ? 'Proxy' : host.classOf(value)),
    append: (_, text) => host.append(text),
    read: () => host.read(),
    toBase64: (bytes) => /** @type {any} */ (bytes).toBase64(),
    fromBase64: (text) => /** @type {any} */ (Uint8Array).fromBase64(text),
  }),
  require(specifier) {
    throw new Error(`can't require '${specifier}': ${NO_MODULES}`);
  },
  enter: (resume) => resume(),
  within(owner, work) {
    running.owner = owner;
    work();
  },
  owner: () => running.owner,
  load: (specifier) => Promise.reject(new Error(`can't import '${specifier}': ${NO_MODULES}`)),
  meta: {},
  mayChange: hasTimers,
  async finish(isBusy) {
    const hasWork = () => !hadThrown && !hasFailed() && (hasTimers() || isBusy());
    while (hasWork()) await new Promise((resolve) => timers.setTimeout(resolve, 1));
    if (hasFailed()) throw failure();
  },
  hint({ message }) {
    if (message === 'Intl is not defined') return NO_INTL;
    return MISSING.test(message) || message.endsWith(NO_MODULES) ? ELSEWHERE : undefined;
  },
  later: (task) => (whenSettled = task),
  send(call) {
    const answer = host.call(call);
    return answer === undefined ? answer : parse(answer);
  },
  receive() {
    const answer = host.nextAnswer();
    return answer === undefined ? answer : parse(answer);
  },
  display: host.display,
  maxDisplayBytes: host.maxDisplayBytes,
  maxValueBytes: host.maxValueBytes,
  maxResultBytes: host.maxResultBytes,
});

/** @type {Map<object, unknown>} */
const unhandled = new Map();

/** @type {(thrown: unknown, promise?: object) => void} */
function report(thrown, promise) {
  const text = cells.uncaught(thrown);
  if (text) noteUncaught(promise);
  host.write(2, wellFormed(text));
}

module.exports = {
  /** @type {(file: string, lists: string[][], functions: string, assignments: string, body: string, setup: string) => void} */
  run(file, lists, functions, assignments, body, setup) {
    hadThrown = hasThrown;
    const properties = { asked: [], assigned: lists[2] };
    const scripts = { file, names: lists[0], lexical: lists[1], properties, functions, assignments, body };
    cells.start(scripts, setup ? parse(setup) : {}, (reply) => {
      hasThrown = isError(reply);
      host.reply(withNotes(reply));
    });
  },
  /** @param {string} json */
  variables: (json) => cells.variables(parse(json), host.reply),
  /** @param {string} json */
  answer: (json) => cells.answer(parse(json)),
  /** @param {number} timer */
  fire: (timer) => fire(timer, report),
  /** @param {unknown} thrown */
  fail: (thrown) => cells.fail(thrown) || report(thrown),
  /** @type {(promise: object, reason: unknown, handled: boolean) => unknown} */
  track: (promise, reason, handled) =>
    handled ? unhandled.delete(promise) || noteHandled(promise) : unhandled.set(promise, reason),
  /** No job is left that could still handle a rejection. */
  settled() {
    const task = whenSettled;
    whenSettled = undefined;
    task?.();
    if (!unhandled.size) return;
    const rejections = [...unhandled];
    unhandled.clear();
    for (const [promise, reason] of rejections) report(reason, promise);
  },
  /** @param {boolean} hasBegun */
  stop(hasBegun) {
    const stopped = cells.stop(hasBegun);
    if (stopped) clearAll(stopped);
    running.owner = undefined;
    unhandled.clear();
  },
};
