// The objects that a snapshot names rather than holds: built-ins, and what modules export.
'use strict';

const { baselines, fieldsOf } = require('./assignments.js');

/**
 * The recipe that each restored function was made from, so that it can be saved again.
 * @type {Map<Function, Recipe>}
 */
const restored = /** @type {any} */ (new WeakMap());

/** @typedef {{source: string, form: 'expression' | 'method' | 'class', hidden: boolean}} Recipe */

/**
 * The node that stands for each such object. With `isWhole`, the changes to modules are saved too.
 * @type {(world: import('./variables.js').World, isWhole: boolean) => Map<unknown, object>}
 */
function knownObjects(world, isWhole) {
  /** @type {Map<unknown, object>} */
  const known = new Map();
  /** @type {(value: unknown, node: object) => void} */
  const add = (value, node) => void (Object(value) === value && !known.has(value) && known.set(value, node));
  for (const [name, value] of Object.entries(world.builtIns)) add(value, { t: 'BuiltIn', path: [name] });
  for (const [name, value] of Object.entries(world.builtIns)) {
    if (Object(value) === value && value !== world.global)
      for (const [key, inner] of fieldsOf(value)) add(inner, { t: 'BuiltIn', path: [name, key] });
  }
  // A copy would store the host's own environment.
  add(world.surroundings?.environment, { t: 'Module', via: 'require', specifier: 'node:process', path: ['env'] });
  for (const { via, specifier, options, exports } of world.modules.values()) {
    if (Object(exports) !== exports) continue;
    const node = { t: 'Module', via, specifier, options };
    // Data that a module exports may have been changed since, so it is saved as data.
    /** @param {any} value */
    const hasCode = (value) =>
      typeof value === 'function' ||
      (Object(value) === value && fieldsOf(value).some(([, inner]) => typeof inner === 'function'));
    if (via === 'import' || hasCode(exports)) add(exports, { ...node, path: [] });
    const baseline = baselines.get(exports);
    // What a cell has put there since is not the module's.
    for (const [key, value] of baseline?.holders[0]?.fields ?? fieldsOf(exports))
      if (hasCode(value)) add(value, { ...node, path: [key] });
    if (isWhole && baseline?.isProjects && baseline.isComplete)
      for (const { object, path } of [...baseline.holders, ...baseline.collections]) add(object, { ...node, path });
  }
  return known;
}

module.exports = { knownObjects, restored };
