// A cell's top-level names, as properties of the global object that act as a script's bindings do.
'use strict';

// Taken now, so that a cell's patches and names can't reach them.
const { Map, Proxy, ReferenceError, Set, SyntaxError, TypeError, WeakMap } = globalThis;
const { defineProperty, getOwnPropertyDescriptor, is } = Object;
const { apply, ownKeys } = Reflect;
const global = /** @type {Record<string, unknown>} */ (globalThis);

const PLAIN = { writable: true, enumerable: true, configurable: true };

/** @typedef {{specifier: string, options?: object, name: string}} Import One export of a module. */

/** The names that cells have declared, some of which were built in. @type {Set<string>} */
const declared = new Set();
/** The running cell's new names that have no value yet, with their getters. @type {Map<string, Function>} */
const pending = new Map();
/** The values of the constants that `seal` protects. @type {Map<string, unknown>} */
const sealed = new Map();
/** What `globalThis` has under the running cell's `let` and `const` names. @type {Map<string, unknown>} */
const shadowed = new Map();
/** What those properties held when this module last looked. @type {Map<string, unknown>} */
const inherited = new Map();
const builtInNames = new Set(Object.getOwnPropertyNames(global));
/** Those that a cell has declared again, whose functions may still want the first. @type {Map<string, unknown>} */
const builtIns = new Map();
/** The running cell's names whose declarations have begun. @type {Set<string>} */
const opened = new Set();
/** By the getter of an imported name. @type {WeakMap<Function, Import>} */
const imports = new WeakMap();

/** @type {(name: string, value: unknown) => void} */
function define(name, value) {
  defineProperty(global, name, { value, ...PLAIN });
}

/** @param {string[]} names */
function check(names) {
  for (let index = 0; index < names.length; index++) {
    const old = getOwnPropertyDescriptor(global, names[index]);
    if (old && !old.configurable && !old.writable) throw new SyntaxError(`'${names[index]}' can't be declared again`);
  }
}

/**
 * Prepares the cell's `let`, `const` and `class` names. Only the `early` ones need a property before their
 * declarations, so until then a library finds the others missing, and may define them, as beside a script.
 * @type {(names: string[], early: string[]) => void}
 */
function reserve(names, early) {
  for (let index = 0; index < names.length; index++) {
    const name = names[index];
    if (builtInNames.has(name) && !declared.has(name)) builtIns.set(name, global[name]);
    inherited.set(name, global[name]);
    shadowed.set(name, builtIns.has(name) ? builtIns.get(name) : global[name]);
  }
  for (let index = 0; index < early.length; index++) forbid(early[index]);
}

/**
 * Makes a new name throw until its declaration has given it a value.
 * @param {string} name
 */
function forbid(name) {
  if (getOwnPropertyDescriptor(global, name)) return;
  const get = () => {
    throw new ReferenceError(`Cannot access '${name}' before initialization`);
  };
  /** @param {unknown} value */
  const set = (value) => {
    if (!opened.has(name)) get();
    pending.delete(name);
    define(name, value);
  };
  pending.set(name, get);
  defineProperty(global, name, { get, set, configurable: true });
}

/**
 * Until a name's declaration begins, what code outside the cell puts under it is the global object's own.
 * @param {string} name
 */
function followProperty(name) {
  if (!inherited.has(name) || opened.has(name)) return;
  if (pending.has(name) && getOwnPropertyDescriptor(global, name)?.get === pending.get(name)) return;
  pending.delete(name);
  const value = global[name];
  if (is(value, inherited.get(name))) return;
  inherited.set(name, value);
  shadowed.set(name, value);
  if (builtIns.has(name)) builtIns.set(name, value);
}

/** @param {string} name */
function open(name) {
  followProperty(name);
  opened.add(name);
  if (!inherited.has(name)) return;
  forbid(name);
  makeAssignable(name);
}

/**
 * Makes an assignment to a constant throw, until the cell ends.
 * @param {string} name
 */
function seal(name) {
  if (!getOwnPropertyDescriptor(global, name)?.configurable) return;
  const value = global[name];
  sealed.set(name, value);
  defineProperty(global, name, { get: () => value, set: (next) => is(next, value) || refuseAssignment() });
}

function refuseAssignment() {
  throw new TypeError('Assignment to constant variable.');
}

/** At a cell's end. A name whose declaration it never finished does not exist. */
function dropPending() {
  pending.forEach((get, name) => getOwnPropertyDescriptor(global, name)?.get === get && delete global[name]);
  pending.clear();
  opened.clear();
  shadowed.clear();
  inherited.clear();
  sealed.forEach((value, name) => define(name, value));
  sealed.clear();
}

/** @param {string[]} names */
function declare(names) {
  for (let index = 0; index < names.length; index++) {
    declared.add(names[index]);
    if (!inherited.has(names[index])) makeAssignable(names[index]);
  }
}

/**
 * Assigning to a built-in that is a getter, such as `crypto`, would fail silently.
 * @param {string} name
 */
function makeAssignable(name) {
  const old = getOwnPropertyDescriptor(global, name);
  const isPlain = old && (!old.configurable || (old.writable && old.enumerable));
  if (!isPlain && !pending.has(name)) define(name, old && global[name]);
}

/**
 * Makes a name follow a module's export, until a later cell assigns to it.
 * @type {(local: string, namespace: any, source: Import) => void}
 */
function bind(local, namespace, source) {
  const get = () => namespace[source.name];
  imports.set(get, source);
  declared.add(local);
  // A function's declaration has made one that can only be assigned to.
  if (getOwnPropertyDescriptor(global, local)?.configurable === false) global[local] = get();
  else
    defineProperty(global, local, { get, set: (value) => define(local, value), enumerable: true, configurable: true });
}

/**
 * A name's property, in which an import has its value. Any other getter is the user's code, and is not run.
 * @param {string} name
 * @returns {{value?: unknown, source?: Import}}
 */
function describe(name) {
  const property = getOwnPropertyDescriptor(global, name) ?? {};
  const source = property.get && imports.get(property.get);
  return source ? { value: global[name], source } : property;
}

/** The rewrite puts this before a constant that is assigned to. */
const constant = new Proxy(
  {},
  {
    get: (_, name) => global[/** @type {string} */ (name)],
    set(_, name) {
      // Before its declaration, that is the error.
      void global[/** @type {string} */ (name)];
      refuseAssignment();
      return false;
    },
  },
);

/** @type {(name: any) => unknown} */
function readProperty(name) {
  followProperty(name);
  return shadowed.has(name) ? shadowed.get(name) : (builtIns.get(name) ?? global[name]);
}

/** @type {(name: any) => boolean} */
const has = (name) => (shadowed.has(name) ? readProperty(name) !== undefined : name in global);

/** @type {(name: any, value: unknown) => boolean} */
function writeProperty(name, value) {
  if (!shadowed.has(name)) {
    builtIns.delete(name);
    global[name] = value;
    return true;
  }
  // Later cells have one value under both names. A declaration that is under way may yet give it this one.
  if (opened.has(name) && !pending.has(name) && !is(value, global[name])) {
    throw new TypeError(`globalThis.${name} can't differ from this cell's variable '${name}'. Rename one of them.`);
  }
  followProperty(name);
  shadowed.set(name, value);
  // A library can't look through the view.
  if (!opened.has(name) && !pending.has(name)) global[name] = value;
  return true;
}

/**
 * The global object as a script sees it, without the running cell's `let`, `const` and `class` names.
 * See `src/lang/javascript/compile/global_object.rs`.
 */
const property = new Proxy(
  {},
  {
    get: (_, name) => readProperty(name),
    set: (_, name, value) => writeProperty(name, value),
    has: (_, name) => has(name),
    ownKeys: () => ownKeys(global).filter(has),
    deleteProperty: (_, /** @type {string} */ name) =>
      shadowed.has(name) ? !!shadowed.set(name, undefined) : delete global[name],
    getOwnPropertyDescriptor(target, /** @type {string} */ name) {
      const own = has(name) ? getOwnPropertyDescriptor(global, name) : undefined;
      if (own && shadowed.has(name)) return { value: shadowed.get(name), ...PLAIN };
      return own && mirror(target, name);
    },
    defineProperty(target, /** @type {string} */ name, descriptor) {
      if (shadowed.has(name)) return writeProperty(name, descriptor.value);
      defineProperty(global, name, descriptor);
      return !!mirror(target, name);
    },
  },
);

/** As `property`, for a call of a method, whose `this` must be the real object. */
const methods = new Proxy(
  {},
  {
    get(_, name) {
      const method = readProperty(name);
      return typeof method === 'function' ? (/** @type {unknown[]} */ ...args) => apply(method, global, args) : method;
    },
  },
);

/**
 * A proxy may report a property that can't be configured only if its target has the same one.
 * @type {(target: object, name: string) => PropertyDescriptor | undefined}
 */
function mirror(target, name) {
  const own = getOwnPropertyDescriptor(global, name);
  if (own && !own.configurable) defineProperty(target, name, own);
  return own;
}

module.exports = {
  bind,
  check,
  constant,
  declare,
  declared,
  describe,
  dropPending,
  methods,
  open,
  property,
  reserve,
  seal,
};
