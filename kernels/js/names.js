// The top-level names of cells. As in a script, `var` and functions are properties of the global object, while `let`,
// `const` and `class` are not. An engine never lets one of those go, so each is a `let` that is made with its first
// value, and that later declarations assign to.
'use strict';

// Taken now, so that a cell's patches and names can't reach them.
const { Error, Map, Proxy, ReferenceError, Set, SyntaxError, TypeError, WeakMap } = globalThis;
const { defineProperty, getOwnPropertyDescriptor, getOwnPropertyNames, is, keys } = Object;
const global = /** @type {Record<string, unknown>} */ (globalThis);

const PLAIN = { writable: true, enumerable: true, configurable: true };
/** What the name of a property begins with, if a binding hides it. */
const HIDDEN = 'globalThis.';

/**
 * @typedef {{specifier: string, options?: object, name: string}} Import One export of a module.
 * @typedef {'lexical' | 'property' | 'both'} Kind How a name is held. It is both if a `var` has followed a `let`.
 * @typedef {{get: () => unknown, set: (value: unknown) => void}} Binding
 */

/** The names that the engine has as a `let`. @type {Map<string, Binding>} */
const bindings = new Map();
/** The properties that have been declared or restored, some of which were built in. @type {Set<string>} */
const declared = new Set();
/** Those that are surely variables, and so give way to a `let`. @type {Set<string>} */
const variables = new Set();
/** The built-in properties that variables have replaced. @type {Map<string, PropertyDescriptor>} */
const replaced = new Map();
/** The built-in properties that a cell may assign to, as they were. @type {Map<string, PropertyDescriptor>} */
const watched = new Map();
/** The running cell's new names that have no value yet. @type {Set<string>} */
const pending = new Set();
/** The names that the running cell asks the global object for. @type {Set<string>} */
const asked = new Set();
/** The values of the constants that `seal` protects. @type {Map<string, unknown>} */
const sealed = new Map();
/** By the getter of an imported name. @type {WeakMap<Function, Import>} */
const imports = new WeakMap();
/** The imports that are bindings. @type {Map<string, {get: () => unknown, source: Import, value: unknown}>} */
const copies = new Map();

/** @type {import('./cells.js').Engine['evaluate']} */
let evaluate;
/** The properties from before any cell. @type {Set<string>} */
let given;

/** @param {typeof evaluate} runScript */
function setUp(runScript) {
  evaluate = runScript;
  given = new Set(getOwnPropertyNames(global));
}

/** @type {(name: string, value: unknown) => void} */
function define(name, value) {
  defineProperty(global, name, { value, ...PLAIN });
}

/** @param {string} name */
function read(name) {
  const binding = bindings.get(name);
  return binding ? binding.get() : global[name];
}

/** @type {(name: string, value: unknown) => void} */
function write(name, value) {
  const binding = bindings.get(name);
  if (binding) binding.set(value);
  else global[name] = value;
}

/** @param {string[]} names */
function check(names) {
  for (let index = 0; index < names.length; index++) {
    const old = getOwnPropertyDescriptor(global, names[index]);
    if (old && !old.configurable && !old.writable) throw new SyntaxError(`'${names[index]}' can't be declared again`);
  }
}

/**
 * Makes the cell's names, as far as they exist before their declarations.
 * @type {(scripts: import('./cells.js').Scripts) => void}
 */
function begin({ file, names, lexical, properties, functions, assignments }) {
  check(names);
  refreshCopies();
  for (let index = 0; index < properties.asked.length; index++) noteAsked(properties.asked[index]);
  for (let index = 0; index < properties.assigned.length; index++) watchBuiltIn(properties.assigned[index]);
  /** @type {Record<string, boolean>} */
  const isLexical = { __proto__: /** @type {any} */ (null) };
  for (let index = 0; index < lexical.length; index++) isLexical[lexical[index]] = true;
  let hasBinding = false;
  for (let index = 0; index < names.length; index++)
    hasBinding ||= !isLexical[names[index]] && bindings.has(names[index]);
  if (functions && !hasBinding) evaluate(functions, file);
  for (let index = 0; index < names.length; index++) {
    const name = names[index];
    if (!isLexical[name]) declareVariable(name);
    else if (!bindings.has(name) && !(getOwnPropertyDescriptor(global, name) && isUsers(name))) pending.add(name);
  }
  if (functions && hasBinding) evaluate(assignments, file);
}

/** @param {string} name */
const isUsers = (name) => !given.has(name) || declared.has(name);

function end() {
  asked.clear();
  pending.clear();
  sealed.clear();
}

/** @param {string} name */
function declareVariable(name) {
  noteBuiltIn(name);
  const binding = bindings.get(name);
  // The property then stands for the binding.
  if (binding) defineProperty(global, name, { ...binding, enumerable: true, configurable: true });
  else makeAssignable(name);
  variables.add(name);
}

/**
 * Assigning to a built-in that is a getter, such as `crypto`, would fail silently.
 * @param {string} name
 */
function makeAssignable(name) {
  noteBuiltIn(name);
  declared.add(name);
  const old = getOwnPropertyDescriptor(global, name);
  const isPlain = old && (!old.configurable || (old.writable && old.enumerable));
  if (!isPlain) define(name, old && global[name]);
}

/** @param {string} name */
function noteBuiltIn(name) {
  const property = given.has(name) && !replaced.has(name) && getOwnPropertyDescriptor(global, name);
  if (property) replaced.set(name, property);
}

/**
 * To note them all at the start would load each one that the engine makes on demand.
 * @param {string} name
 */
function watchBuiltIn(name) {
  if (isUsers(name) || watched.has(name)) return;
  const value = global[name];
  watched.set(name, { value, get: getOwnPropertyDescriptor(global, name)?.get });
}

/** Makes a variable of each built-in property that a cell has replaced, so that a snapshot has it. */
function adoptBuiltIns() {
  watched.forEach((old, name) => {
    const now = getOwnPropertyDescriptor(global, name);
    // Any other getter is the user's code.
    if (now && (!now.get || now.get === old.get) && !is(global[name], old.value)) makeAssignable(name);
  });
}

/**
 * Takes a variable's property off the global object.
 * @param {string} name
 */
function removeVariable(name) {
  const builtIn = replaced.get(name);
  if (builtIn) defineProperty(global, name, builtIn);
  else delete global[name];
  declared.delete(name);
  replaced.delete(name);
}

/** @param {string} name */
function makeBinding(name) {
  const access = `({get:()=>${name},set:__evalcell=>{${name}=__evalcell}})`;
  try {
    bindings.set(name, evaluate(`let ${name};${access}`, 'evalcell:names'));
  } catch {
    // Either a script has declared the property, or a cell was stopped just after the `let`.
    if (name in global) makeAssignable(name);
    else bindings.set(name, evaluate(access, 'evalcell:names'));
  }
}

/**
 * Gives a `let`, `const` or `class` name the value of its declaration. An earlier function's name stays a property.
 * @type {(name: string, value: unknown) => void}
 */
function initialize(name, value) {
  const isFixed = getOwnPropertyDescriptor(global, name)?.configurable === false;
  if (!bindings.has(name)) (isFixed ? makeAssignable : makeBinding)(name);
  write(name, value);
  if (bindings.has(name) && variables.delete(name) && !isFixed) removeVariable(name);
  pending.delete(name);
  copies.delete(name);
}

/** The rewrite puts this before each name in such a declaration. */
const declaration = new Proxy(
  {},
  {
    set(_, /** @type {string} */ name, value) {
      initialize(name, value);
      return true;
    },
  },
);

/** @param {string} name */
const tooEarly = (name) => `Cannot access '${name}' before initialization`;

/** @param {string} name */
function need(name) {
  if (pending.has(name)) throw new ReferenceError(tooEarly(name));
}

/**
 * The engine can't tell a name that a function used too early from one that nothing declares.
 * @param {unknown} thrown
 */
function explain(thrown) {
  pending.forEach((name) => {
    if (thrown instanceof ReferenceError && thrown.message === `${name} is not defined`)
      thrown.message = tooEarly(name);
  });
}

/**
 * Has `verify` look for an assignment to a constant that the rewrite can't see.
 * @param {string} name
 */
function seal(name) {
  sealed.set(name, read(name));
}

function refuseAssignment() {
  throw new TypeError('Assignment to constant variable.');
}

/** The rewrite puts this before a constant that is assigned to. */
const constant = new Proxy(
  {},
  {
    get(_, /** @type {string} */ name) {
      need(name);
      return read(name);
    },
    set(_, /** @type {string} */ name) {
      need(name);
      refuseAssignment();
      return false;
    },
  },
);

/**
 * Throws if the cell may have seen a value that a script would not have. Otherwise it returns `result`.
 * @type {<T>(result: T) => T}
 */
function verify(result) {
  sealed.forEach((value, name) => {
    if (is(read(name), value)) return;
    write(name, value);
    refuseAssignment();
  });
  const stale = refreshCopies();
  if (stale !== undefined)
    throw new Error(`The import '${stale}' changed, and this cell saw its old value. Import it under a new name.`);
  return result;
}

/** Brings the imports that are bindings up to date, and returns the name of one that was not. */
function refreshCopies() {
  /** @type {string | undefined} */
  let stale;
  copies.forEach((copied, name) => {
    if (!is(read(name), copied.value)) copies.delete(name);
    else if (!is(copied.get(), copied.value)) {
      copied.value = copied.get();
      write(name, copied.value);
      stale = name;
    }
  });
  return stale;
}

/**
 * Makes a name follow a module's export, until a later cell assigns to it. Only a property can do that at every
 * moment. But it must not replace another or be found by the cell, and can't be if the name is a binding.
 * @type {(local: string, namespace: any, source: Import) => void}
 */
function bind(local, namespace, source) {
  const get = () => namespace[source.name];
  const old = getOwnPropertyDescriptor(global, local);
  const isTaken = given.has(local) || (old && !(old.configurable && variables.has(local)));
  if (isTaken || asked.has(local) || bindings.has(local)) return copy(local, get, source);
  imports.set(get, source);
  variables.add(local);
  pending.delete(local);
  defineProperty(global, local, { get, set: (value) => define(local, value), enumerable: true, configurable: true });
}

/** @type {(local: string, get: () => unknown, source: Import) => void} */
function copy(local, get, source) {
  initialize(local, get());
  copies.set(local, { get, source, value: get() });
}

/**
 * Takes an import of that name off the global object.
 * @param {string} name
 */
function noteAsked(name) {
  asked.add(name);
  const get = getOwnPropertyDescriptor(global, name)?.get;
  const source = get && imports.get(get);
  if (source) copy(name, get, source);
}

/** The user's names. */
function list() {
  refreshCopies();
  adoptBuiltIns();
  const properties = keys(global).filter((name) => isUsers(name) && !(bindings.has(name) && variables.has(name)));
  return [...properties.map((name) => (bindings.has(name) ? HIDDEN + name : name)), ...bindings.keys()];
}

/**
 * The property for a name that `list` gave. An import has its value there. Any other getter is the user's code, and is
 * not run.
 * @param {string} name
 * @returns {{value?: unknown, source?: Import, kind?: Kind}}
 */
function describe(name) {
  if (bindings.has(name))
    return { value: read(name), source: copies.get(name)?.source, kind: variables.has(name) ? 'both' : 'lexical' };
  const property = getOwnPropertyDescriptor(global, name.startsWith(HIDDEN) ? name.slice(HIDDEN.length) : name) ?? {};
  const source = copies.get(name)?.source ?? (property.get && imports.get(property.get));
  return source ? { value: global[name], source } : property;
}

/**
 * Gives a value to a name from the host. One from a snapshot has a `kind`.
 * @type {(name: string, value: unknown, kind?: Kind) => void}
 */
function assign(name, value, kind) {
  if (kind === 'lexical' || kind === 'both') {
    initialize(name, value);
    if (kind === 'both') declareVariable(name);
    return;
  }
  if (kind && name.startsWith(HIDDEN)) {
    variables.delete(name.slice(HIDDEN.length));
    return define(name.slice(HIDDEN.length), value);
  }
  if (!bindings.has(name)) (kind ? makeAssignable : declareVariable)(name);
  write(name, value);
}

module.exports = {
  assign,
  begin,
  bind,
  constant,
  declaration,
  describe,
  end,
  explain,
  list,
  need,
  read,
  seal,
  setUp,
  verify,
  write,
};
