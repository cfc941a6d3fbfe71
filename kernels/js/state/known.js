// The objects that a snapshot names rather than holds: built-ins, and what modules export.
'use strict';

/**
 * The recipe that each restored function was made from, so that it can be saved again.
 * @type {Map<Function, Recipe>}
 */
const restored = /** @type {any} */ (new WeakMap());

/** @typedef {{source: string, form: 'expression' | 'method' | 'class', hidden: boolean}} Recipe */

/**
 * An object's own data properties. Reading a getter could load a whole subsystem.
 * @param {object} holder
 * @returns {[string, unknown][]}
 */
const fields = (holder) =>
  Object.getOwnPropertyNames(holder).map((key) => [key, Object.getOwnPropertyDescriptor(holder, key)?.value]);

/**
 * The node that stands for each such object.
 * @param {import('./variables.js').World} world
 */
function knownObjects(world) {
  /** @type {Map<unknown, object>} */
  const known = new Map();
  /** @type {(value: unknown, node: object) => void} */
  const add = (value, node) => void (Object(value) === value && !known.has(value) && known.set(value, node));
  for (const [name, value] of Object.entries(world.builtIns)) add(value, { t: 'BuiltIn', path: [name] });
  for (const [name, value] of Object.entries(world.builtIns)) {
    if (Object(value) === value && value !== world.global)
      for (const [key, inner] of fields(value)) add(inner, { t: 'BuiltIn', path: [name, key] });
  }
  for (const { via, specifier, options, exports } of world.modules.values()) {
    const node = { t: 'Module', via, specifier, options };
    // Data that a module exports may have been changed since, so it is saved as data.
    /** @param {any} value */
    const hasCode = (value) =>
      typeof value === 'function' ||
      (Object(value) === value && fields(value).some(([, inner]) => typeof inner === 'function'));
    if (via === 'import' || hasCode(exports)) add(exports, { ...node, path: [] });
    if (Object(exports) === exports)
      for (const [key, value] of fields(exports)) if (hasCode(value)) add(value, { ...node, path: [key] });
  }
  return known;
}

module.exports = { knownObjects, restored };
