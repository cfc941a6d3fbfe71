// What cells have changed in modules, for a snapshot of the whole session.
'use strict';

// How many properties of one module are remembered.
const MAX_FIELDS = 20000;
// These change all the time by themselves.
const RESTLESS = /^(node:)?(process|module|cluster)$/;

/**
 * An object in a module's exports, with its data properties as they were when a cell first loaded the module.
 * @typedef {{path: string[], object: any, fields: Map<string, unknown>}} Holder
 * @typedef {{path: string[], object: any, items: unknown[] | undefined}} Collection A `Map`, `Set`, date or typed array.
 *
 * @typedef {object} Baseline
 * @property {Holder[]} holders
 * @property {Collection[]} collections
 * @property {boolean} isProjects
 * @property {boolean} isComplete Every change to it can be seen.
 * @property {boolean} hasPrivateState It exports code, which may use variables that nothing else can see.
 *
 * @typedef {[path: string[], key: string | null, value?: unknown]} Change One with no value removes the property.
 * One with no key replaces the contents of a collection.
 */

/** By a module's exports. @type {WeakMap<object, Baseline>} */
const baselines = new WeakMap();

/**
 * An object's own data properties. Reading a getter could load a whole subsystem.
 * @param {object} holder
 * @returns {[string, unknown][]}
 */
function fieldsOf(holder) {
  return Object.getOwnPropertyNames(holder).flatMap((key) => {
    const property = Object.getOwnPropertyDescriptor(holder, key) ?? {};
    return 'value' in property ? [/** @type {[string, unknown]} */ ([key, property.value])] : [];
  });
}

/** @param {unknown} value */
const isPlain = (value) =>
  typeof value === 'object' &&
  value !== null &&
  [null, Object.prototype, Array.prototype].includes(Object.getPrototypeOf(value));

/** @param {unknown} value */
const isCollection = (value) => [Map, Set, Date].some((kind) => value instanceof kind) || isTypedArray(value);

/** @param {unknown} value */
const isTypedArray = (value) => ArrayBuffer.isView(value) && !(value instanceof DataView);

/**
 * An instance of a class whose fields are all public. Streams, sockets and servers are event emitters.
 * @param {any} value
 */
const isOpenInstance = (value) =>
  !('_events' in value) && !/\[native code]|this\.#/.test(Function.prototype.toString.call(value.constructor));

/**
 * What a collection has now, or nothing if that could change while it stays the same list.
 * @param {any} collection
 */
function itemsOf(collection) {
  if (collection instanceof Date) return [collection.getTime()];
  if ((collection.size ?? collection.length) > MAX_FIELDS) return undefined;
  const items = collection instanceof Map ? [...collection].flat() : [...collection];
  return items.some((item) => typeof item === 'object' && item !== null) ? undefined : items;
}

/** @type {(specifier: string, exports: any) => void} */
function remember(specifier, exports) {
  if (Object(exports) !== exports || baselines.has(exports) || RESTLESS.test(specifier)) return;
  // The contents of a data file are a variable's own.
  const isProjects = /^(\.|\/|file:)/.test(specifier) && !specifier.endsWith('.json');
  /** @type {Holder[]} */
  const holders = [{ path: [], object: exports, fields: new Map() }];
  /** @type {Collection[]} */
  const collections = [];
  const seen = new Set([exports]);
  let room = specifier.endsWith('.json') ? 0 : MAX_FIELDS;
  let hasHidden = false;
  let hasCode = typeof exports === 'function';
  try {
    for (const { path, object, fields } of holders) {
      if (room <= 0) break;
      for (const [key, value] of fieldsOf(object)) {
        fields.set(key, value);
        hasCode ||= typeof value === 'function' || (Object(value) === value && isOpenInstance(value));
        if (--room <= 0 || Object(value) !== value || seen.has(value)) continue;
        const place = { path: [...path, key], object: value };
        const isData = isProjects && typeof value === 'object' && !(value instanceof RegExp);
        if (isData && isCollection(value)) collections.push({ ...place, items: itemsOf(value) });
        else if (key === 'default' || isPlain(value) || (isData && isOpenInstance(value))) {
          if (isProjects || path.length < 2) holders.push({ ...place, fields: new Map() });
        } else hasHidden ||= isData;
        seen.add(value);
      }
    }
  } catch {
    return; // A proxy, or an export that is not yet defined.
  }
  baselines.set(exports, {
    holders: holders.filter((each) => room > 0 || each.fields.size),
    collections,
    isProjects,
    isComplete: room > 0 && !hasHidden,
    hasPrivateState: isProjects && hasCode,
  });
}

/**
 * The collections that may have changed, each as a change that has a copy of it.
 * @type {(exports: any) => Change[]}
 */
function refillsOf(exports) {
  return (baselines.get(exports)?.collections ?? []).flatMap(({ path, object, items }) => {
    const now = itemsOf(object);
    if (items && now?.length === items.length && now.every((item, index) => Object.is(item, items[index]))) return [];
    const copy = object instanceof Date ? object.getTime() : [...object];
    return [/** @type {Change} */ ([path, null, copy])];
  });
}

/** @type {(collection: any, copy: any) => void} */
function refill(collection, copy) {
  if (collection instanceof Date) collection.setTime(copy);
  else if (isTypedArray(collection)) collection.set(copy);
  else {
    collection.clear();
    if (collection instanceof Map) for (const [key, value] of copy) collection.set(key, value);
    else for (const item of copy) collection.add(item);
  }
}

/**
 * A package changes its own objects too, so there only values that a cell could have written down count.
 * @type {(exports: any, isCells: (code: Function) => boolean) => Change[]}
 */
function changesOf(exports, isCells) {
  const { holders = [], isProjects = false } = baselines.get(exports) ?? {};
  /** @type {Change[]} */
  const changes = [];
  for (const { path, object, fields } of holders) {
    // An ES module's own bindings can't be assigned from outside.
    if (object[Symbol.toStringTag] === 'Module') continue;
    const now = new Map(fieldsOf(object));
    for (const [key, value] of now) {
      const counts = isProjects || (typeof value === 'function' ? isCells(value) : Object(value) !== value);
      if (counts && !(fields.has(key) && Object.is(fields.get(key), value))) changes.push([path, key, value]);
    }
    for (const key of fields.keys()) if (isProjects && !Object.hasOwn(object, key)) changes.push([path, key]);
  }
  return changes;
}

/** @type {(exports: any, changes: Change[]) => void} */
function applyChanges(exports, changes) {
  // The paths are those of the module as it was loaded, so all are followed before anything changes.
  const objects = changes.map(([path]) => path.reduce((holder, key) => holder[key], exports));
  for (const [index, change] of changes.entries()) {
    if (change[1] === null) refill(objects[index], change[2]);
    else if (change.length > 2) objects[index][change[1]] = change[2];
    else delete objects[index][change[1]];
  }
}

module.exports = { applyChanges, baselines, changesOf, fieldsOf, refillsOf, remember };
