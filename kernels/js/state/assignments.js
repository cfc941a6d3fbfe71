// What cells have changed in modules, for a snapshot of the whole session.
'use strict';

// How many properties of one module are remembered.
const MAX_FIELDS = 20000;
// These change all the time by themselves.
const RESTLESS = /^(node:)?(process|module|cluster)$/;

/**
 * An object in a module's exports, with its data properties as they were when a cell first loaded the module.
 * @typedef {{path: string[], object: any, fields: Map<string, unknown>}} Holder
 * @typedef {{holders: Holder[], isProjects: boolean, isComplete: boolean}} Baseline
 * @typedef {[path: string[], key: string, value?: unknown]} Change One with no value removes the property.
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

/** @type {(specifier: string, exports: any) => void} */
function remember(specifier, exports) {
  if (Object(exports) !== exports || baselines.has(exports) || RESTLESS.test(specifier)) return;
  // The contents of a data file are a variable's own.
  const isProjects = /^(\.|\/|file:)/.test(specifier) && !specifier.endsWith('.json');
  /** @type {Holder[]} */
  const holders = [{ path: [], object: exports, fields: new Map() }];
  const seen = new Set([exports]);
  let room = specifier.endsWith('.json') ? 0 : MAX_FIELDS;
  try {
    for (const { path, object, fields } of holders) {
      if (room <= 0) break;
      for (const [key, value] of fieldsOf(object)) {
        fields.set(key, value);
        const isWanted = key === 'default' ? Object(value) === value : isPlain(value);
        if (--room > 0 && isWanted && !seen.has(value) && (isProjects || path.length < 2)) {
          seen.add(value);
          holders.push({ path: [...path, key], object: value, fields: new Map() });
        }
      }
    }
  } catch {
    return; // A proxy, or an export that is not yet defined.
  }
  const isComplete = room > 0;
  baselines.set(exports, { holders: holders.filter((each) => isComplete || each.fields.size), isProjects, isComplete });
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
    if (change.length > 2) objects[index][change[1]] = change[2];
    else delete objects[index][change[1]];
  }
}

module.exports = { applyChanges, baselines, changesOf, fieldsOf, remember };
