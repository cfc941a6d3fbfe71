// Builds variables from a snapshot's graph. One that fails costs only those that lead to what failed.
'use strict';

const { bind } = require('../names.js');
const { applyChanges } = require('./assignments.js');
const { restored } = require('./known.js');

class Builder {
  /** @type {Map<number, any>} */
  made = new Map();
  /** The nodes that the present variable has begun. @type {number[]} */
  begun = [];

  /**
   * @param {import('./variables.js').World} world
   * @param {any[]} nodes
   */
  constructor(world, nodes) {
    this.world = world;
    this.nodes = nodes;
  }

  /** @type {(encoded: any) => any} */
  value(encoded) {
    if (!Array.isArray(encoded)) return encoded;
    const [tag, text, exact] = encoded;
    if (tag === 'text') return JSON.parse(exact);
    if (tag === 'number') return Number(text);
    if (tag === 'bigint') return BigInt(text);
    if (tag === 'symbol') return Symbol.for(text);
    if (tag === 'well-known') return Reflect.get(Symbol, text);
    if (typeof tag !== 'number') return undefined;
    if (!this.made.has(tag)) {
      this.made.set(tag, this.shell(this.nodes[tag]));
      this.begun.push(tag);
    }
    return this.made.get(tag);
  }

  /**
   * The object, without the contents that may lead back to it.
   * @type {(node: any) => any}
   */
  shell(node) {
    const { t: kind, v } = node;
    const { builtIns, storage } = this.world;
    switch (kind) {
      case 'BuiltIn':
      case 'Module': {
        if (node.failure) throw node.failure;
        const found = node.path.reduce(
          (/** @type {any} */ holder, /** @type {string} */ key) => holder?.[key],
          kind === 'Module' ? node.exports : builtIns,
        );
        if (found === undefined) throw new Error(`there is no ${node.path.join('.')} here`);
        return found;
      }
      case 'Function':
        return this.code(node);
      case 'Prototype':
        return this.value(node.of).prototype;
      case 'Object':
        return {};
      case 'Array':
        return Object.assign([], { length: v.length });
      case 'Error':
        return Object.defineProperty(new Error(), 'stack', {
          value: this.value(v),
          writable: true,
          configurable: true,
        });
      case 'Map':
      case 'Set':
        return new builtIns[kind]();
      case 'Date':
        return new Date(this.value(v));
      case 'RegExp':
        return new RegExp(this.value(v[0]), v[1]);
      case 'URL':
        return new this.world.global.URL(v);
      case 'ArrayBuffer':
        return storage.fromBase64(v).buffer;
      default:
        return kind.endsWith('Array') || kind === 'DataView'
          ? new builtIns[kind](this.value(v[0]), v[1], v[2])
          : Object(this.value(v));
    }
  }

  /** @type {(node: any) => Function} */
  code({ source, form, hidden, name, parent }) {
    const made = this.world.evaluate(source, '<snapshot>')(parent && this.value(parent));
    const method = form === 'method' ? Object.getOwnPropertyDescriptor(made, Reflect.ownKeys(made)[0]) : undefined;
    const code = method ? (method.value ?? method.get ?? method.set) : made;
    restored.set(code, { source, form, hidden });
    return Object.defineProperty(code, 'name', { value: name, configurable: true });
  }

  /** @type {(target: any, node: any) => void} */
  fill(target, { t: kind, v, p, k = [], prototype, lock }) {
    if (kind === 'Array') {
      for (const [index, item] of v.entries()) if (item?.[0] !== 'hole') target[index] = this.value(item);
    }
    if (kind === 'Map') for (const [key, item] of v) target.set(this.value(key), this.value(item));
    if (kind === 'Set') for (const item of v) target.add(this.value(item));
    if (prototype && this.value(prototype) !== target.prototype) target.prototype = this.value(prototype);
    for (const [key, value, flags = 'wec', setter] of k) {
      const rules = { enumerable: flags.includes('e'), configurable: flags.includes('c') };
      const content = flags.includes('a')
        ? { get: this.value(value), set: this.value(setter) }
        : { value: this.value(value), writable: flags.includes('w') };
      Object.defineProperty(target, this.value(key), { ...rules, ...content });
    }
    if (p !== undefined) Object.setPrototypeOf(target, this.value(p));
    if (lock) Reflect.get(Object, lock)(target);
  }

  /** @type {(root: unknown) => unknown} */
  build(root) {
    this.begun = [];
    try {
      const value = this.value(root);
      // The list grows meanwhile, so that no depth needs recursion.
      for (const id of this.begun) this.fill(this.made.get(id), this.nodes[id]);
      return value;
    } catch (error) {
      for (const id of this.begun) this.made.delete(id);
      throw error;
    }
  }
}

/**
 * Binds an imported name again. If its module is gone, or an object has come back as a copy, the saved value stands.
 * @type {(world: import('./variables.js').World, name: string, value: unknown, source: import('../names.js').Import) => Promise<void>}
 */
async function follow(world, name, value, source) {
  let namespace;
  try {
    namespace = /** @type {any} */ (await world.fetchModule('import', source.specifier, source.options));
  } catch {
    return;
  }
  const isSame = Object.is(namespace[source.name], value);
  if (isSame || Object(value) !== value) bind(name, namespace, source);
  if (!isSame && Object(value) !== value)
    throw new Error('it is an import, and has the value that its module begins with');
}

/** @type {(world: import('./variables.js').World, task: any) => Promise<object[]>} */
async function restore(world, { file, names, context }) {
  // First, since a module may depend on the folder or the environment.
  const skipped = (context?.env && world.surroundings?.enter(context)) || [];
  const labels = [...names, ...(context?.records ?? [])];
  const lines = world.storage
    .read(file)
    .split('\n')
    .slice(0, labels.length)
    .map((line) => JSON.parse(line));
  const nodes = lines.flatMap((line) => line.nodes);
  for (const node of nodes.filter((each) => each.t === 'Module')) {
    try {
      const exports = world.fetchModule(node.via, node.specifier, node.options);
      node.exports = node.via === 'import' ? await exports : exports;
    } catch (error) {
      node.failure = error;
    }
  }
  const builder = new Builder(world, nodes);
  for (const [index, { root, import: source, kind }] of lines.entries()) {
    try {
      const value = /** @type {any} */ (builder.build(root));
      if (index < names.length) {
        // An import is surely a variable. Any other property may be one that code gave the global object.
        world.assign(names[index], value, kind ?? (source ? undefined : 'property'));
        if (source) await follow(world, names[index], value, source);
      } else {
        const exports = world.fetchModule(value.via, value.specifier, value.options);
        applyChanges(value.via === 'import' ? await exports : exports, value.changes);
      }
    } catch (error) {
      skipped.push({ name: labels[index], reason: `${/** @type {any} */ (error)?.message}`.slice(0, 300) });
    }
  }
  return skipped;
}

module.exports = { restore };
