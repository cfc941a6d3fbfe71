// Writes variables as a graph, one line each. `src/snapshot/file.rs` has the format.
'use strict';

const { describe } = require('../names.js');
const { wellFormed } = require('../plain.js');
const { textOf } = require('../source.js');
const { baselines, changesOf, refillsOf } = require('./assignments.js');
const { knownObjects, restored } = require('./known.js');

const { getOwnPropertyDescriptor, getPrototypeOf } = Object;
const BOXES = ['Number', 'String', 'Boolean', 'BigInt'];
const FUNCTIONS_OWN = ['length', 'name', 'prototype', 'arguments', 'caller'];

class Writer {
  /** @type {Map<object, number>} */
  ids = new Map();
  /** The objects that the present variable has added. @type {any[]} */
  added = [];
  /** The parts that have been saved of each of `Buffer`'s pools. @type {Map<unknown, {at: number, copy: Uint8Array}[]>} */
  pools = new Map();

  /**
   * @param {import('./variables.js').World} world
   * @param {Map<string, import('./known.js').Recipe>} recipes By the text of the function.
   * @param {boolean} isWhole
   */
  constructor(world, recipes, isWhole) {
    this.world = world;
    this.recipes = recipes;
    this.known = knownObjects(world, isWhole);
  }

  /** @type {(value: any) => unknown} */
  value(value) {
    if (typeof value === 'string')
      return wellFormed(value) === value ? value : ['text', wellFormed(value), JSON.stringify(value)];
    if (typeof value === 'number')
      return Number.isFinite(value) && !Object.is(value, -0) ? value : ['number', value === 0 ? '-0' : `${value}`];
    if (typeof value === 'bigint') return ['bigint', `${value}`];
    if (typeof value === 'symbol') return this.symbol(value);
    if (Object(value) !== value) return value === undefined ? ['undefined'] : value;
    if (!this.ids.has(value)) {
      this.ids.set(value, this.ids.size);
      this.added.push(value);
    }
    return [this.ids.get(value)];
  }

  /** @param {symbol} symbol */
  symbol(symbol) {
    const key = Symbol.keyFor(symbol);
    const name = symbol.description?.replace('Symbol.', '') ?? '';
    if (key === undefined && Reflect.get(Symbol, name) !== symbol) throw new Error('it has a symbol that is unique');
    return key === undefined ? ['well-known', name] : ['symbol', key];
  }

  /** @param {Function} code */
  recipe(code) {
    const recipe = restored.get(code) ?? this.recipes.get(textOf(code));
    if (!recipe)
      throw new Error(`the function ${code.name || '(anonymous)'} captures local variables, or no cell defined it`);
    return recipe;
  }

  /** @type {(holder: object, wanted: (key: string | symbol, property: PropertyDescriptor) => boolean) => unknown[]} */
  properties(holder, wanted) {
    return Reflect.ownKeys(holder).flatMap((key) => {
      const property = getOwnPropertyDescriptor(holder, key) ?? {};
      if (!wanted(key, property)) return [];
      const flags = `${property.writable ? 'w' : ''}${property.enumerable ? 'e' : ''}${property.configurable ? 'c' : ''}`;
      if (!('value' in property))
        return [[this.value(key), this.value(property.get), `${flags}a`, this.value(property.set)]];
      return [[this.value(key), this.value(property.value), ...(flags === 'wec' ? [] : [flags])]];
    });
  }

  /**
   * The user's function or class, or the prototype of one. Its text brings its own methods back.
   * @type {(owner: any, holder: object) => unknown[]}
   */
  additions(owner, holder) {
    const text = this.recipe(owner).form === 'class' ? textOf(owner) : '';
    /** @param {unknown} code */
    const isMethod = (code) => typeof code === 'function' && text.includes(textOf(code));
    return this.properties(holder, (key, { value, get, set, enumerable }) => {
      if (holder === owner ? FUNCTIONS_OWN.includes(/** @type {string} */ (key)) : key === 'constructor') return false;
      return Boolean(enumerable) || !isMethod(value ?? get ?? set);
    });
  }

  /** @type {(value: any) => object} */
  node(value) {
    const known = this.known.get(value);
    if (known) return known;
    const kind = this.world.storage.classOf(value);
    if (kind === 'Proxy') throw new Error('it has a proxy');
    if (typeof value === 'function') return this.code(value);
    const owner = getOwnPropertyDescriptor(value, 'constructor');
    if (owner && !owner.enumerable && owner.value?.prototype === value) {
      const parent = this.recipe(owner.value).form === 'class' ? undefined : this.value(getPrototypeOf(value));
      return { t: 'Prototype', of: this.value(owner.value), p: parent, k: this.additions(owner.value, value) };
    }
    const maker = getPrototypeOf(value)?.constructor;
    if (maker === this.world.global.URL && typeof value.href === 'string') return { t: 'URL', v: value.href };
    const contents = this.contents(value, kind, maker);
    for (
      let link = maker;
      typeof link === 'function' && getPrototypeOf(getPrototypeOf(link));
      link = getPrototypeOf(link)
    ) {
      const isBuiltIn = Reflect.get(this.known.get(link) ?? {}, 't') === 'BuiltIn';
      if (isBuiltIn && (kind !== 'Object' || link === Object)) break;
      if (!restored.has(link) && !this.recipes.has(textOf(link)))
        throw new Error(`it has an instance of ${link.name}, which can't be made again`);
      if (this.recipe(link).hidden)
        throw new Error(`it has an instance of ${link.name}, whose private fields can't be read`);
    }
    const isIndexed = kind === 'Array' || kind === 'String';
    /** @param {string | symbol} key */
    const isExtra = (key) =>
      !isIndexed || typeof key === 'symbol' || !(key === 'length' || `${Number(key) >>> 0}` === key);
    const k = ArrayBuffer.isView(value)
      ? []
      : this.properties(value, (key) => isExtra(key) && (kind !== 'Error' || key !== 'stack'));
    const usual = this.world.builtIns[kind]?.prototype === getPrototypeOf(value);
    const lock = Object.isExtensible(value)
      ? undefined
      : Object.isFrozen(value)
        ? 'freeze'
        : Object.isSealed(value)
          ? 'seal'
          : 'preventExtensions';
    return {
      t: kind,
      ...contents,
      p: usual ? undefined : this.value(getPrototypeOf(value)),
      k: k.length ? k : undefined,
      lock,
    };
  }

  /** @type {(value: any) => object} */
  code(value) {
    const recipe = this.recipe(value);
    const parent =
      recipe.form === 'class'
        ? this.value(
            getPrototypeOf(value.prototype) && getPrototypeOf(getPrototypeOf(value.prototype))
              ? getPrototypeOf(value)
              : Object,
          )
        : undefined;
    const isGenerator = this.world.storage.classOf(value).includes('Generator');
    const prototype = value.prototype && !isGenerator ? this.value(value.prototype) : undefined;
    return { t: 'Function', ...recipe, name: `${value.name}`, parent, prototype, k: this.additions(value, value) };
  }

  /** @type {(value: any, kind: string, maker: unknown) => object} */
  contents(value, kind, maker) {
    const { toBase64 } = this.world.storage;
    if (kind === 'Object') return {};
    if (kind === 'Error') return { v: this.value(`${value.stack}`) };
    if (kind === 'Array') {
      if (value.length > 1000 && value.length > 100 * Object.keys(value).length)
        throw new Error('it has a long array that is mostly holes');
      return {
        v: Array.from({ length: value.length }, (_, index) => (index in value ? this.value(value[index]) : ['hole'])),
      };
    }
    if (kind === 'Map')
      return { v: Array.from(Map.prototype.entries.call(value), (pair) => pair.map((each) => this.value(each))) };
    if (kind === 'Set') return { v: Array.from(Set.prototype.values.call(value), (each) => this.value(each)) };
    if (kind === 'Date') return { v: this.value(Date.prototype.getTime.call(value)) };
    if (kind === 'RegExp') return { v: [this.value(value.source), value.flags] };
    if (BOXES.includes(kind)) return { v: this.value(value.valueOf()) };
    if (kind === 'ArrayBuffer' && !value.resizable) return { v: toBase64(new Uint8Array(value)) };
    if (!ArrayBuffer.isView(value)) throw new Error(`it has a ${kind}, whose state is the engine's`);
    const { Buffer } = this.world.builtIns;
    const isPooled = maker === Buffer && value.buffer.byteLength === Buffer.poolSize;
    const view =
      isPooled && value.byteLength < Buffer.poolSize ? this.outOfPool(/** @type {Uint8Array} */ (value)) : value;
    return { v: [this.value(view.buffer), view.byteOffset, Reflect.get(view, 'length') ?? view.byteLength] };
  }

  /**
   * A small `Buffer` is a slice of a pool that holds other data. This gives a copy, which its own slices share.
   * @param {Uint8Array} bytes
   */
  outOfPool(bytes) {
    const { byteOffset: start, length } = bytes;
    const parts = this.pools.get(bytes.buffer) ?? [];
    this.pools.set(bytes.buffer, parts);
    const other = parts.find(({ at, copy }) => at < start + length && start < at + copy.length);
    if (!other) {
      parts.push({ at: start, copy: Uint8Array.from(bytes) });
      return parts[parts.length - 1].copy;
    }
    if (start < other.at || start + length > other.at + other.copy.length)
      throw new Error('it has a Buffer that overlaps another, and would come back as a copy');
    return other.copy.subarray(start - other.at, start - other.at + length);
  }

  /** @type {(value: unknown, room: number, about: ReturnType<typeof describe>) => string} */
  line(value, room, { source, kind }) {
    this.added = [];
    try {
      const root = this.value(value);
      const nodes = [];
      // The list grows meanwhile, so that no depth needs recursion.
      for (const each of this.added) nodes.push(JSON.stringify(this.node(each)));
      const more = (source ? `,"import":${JSON.stringify(source)}` : '') + (kind ? `,"kind":"${kind}"` : '');
      const line = `{"root":${JSON.stringify(root)},"nodes":[${nodes.join(',')}]${more}}\n`;
      if (bytes(line) > room) throw new Error('it does not fit in max_snapshot_bytes');
      return line;
    } catch (error) {
      for (const each of this.added) this.ids.delete(each);
      throw error;
    }
  }
}

/** @param {string} text */
function bytes(text) {
  let more = 0;
  for (const [run] of text.matchAll(/[\u0080-\uffff]+/g))
    for (const character of run) more += character < '\u0800' ? 1 : 2;
  return text.length + more;
}

/** @type {(world: import('./variables.js').World, task: any) => object} */
function save(world, { file, max_bytes: room, recipes, is_whole: isWhole }) {
  const writer = new Writer(world, new Map(recipes), isWhole);
  /** @type {{name: string, reason: string}[]} */
  const skipped = [];
  /** Returns whether the record was written. @type {(name: string, read: () => unknown) => boolean} */
  function write(name, read) {
    let line;
    try {
      line = writer.line(read(), room, describe(name));
    } catch (error) {
      skipped.push({ name, reason: `${/** @type {any} */ (error)?.message}`.slice(0, 300) });
      return false;
    }
    world.storage.append(file, line);
    room -= bytes(line);
    return true;
  }
  const saved = world.names().filter((name) =>
    write(name, () => {
      const property = describe(name);
      if (!('value' in property)) throw new Error('it is a getter');
      return property.value;
    }),
  );
  if (!isWhole) return { saved, skipped };
  /** @param {Function} code */
  const isCells = (code) => restored.has(code) || writer.recipes.has(textOf(code));
  const records = [];
  for (const { exports, ...source } of world.modules.values()) {
    const module = `module ${source.specifier}`;
    /** Refills go first, since a change may move a collection. @type {[string, unknown[]][]} */
    const parts = refillsOf(exports).map((refill) => [`${refill[0].join('.')} of ${module}`, [refill]]);
    parts.push([`the changes to ${module}`, changesOf(exports, isCells)]);
    for (const [label, changes] of parts)
      if (changes.length && write(label, () => ({ ...source, changes }))) records.push(label);
    if (baselines.get(exports)?.hasPrivateState)
      skipped.push({
        name: `any private variables of ${module}`,
        reason: 'they start afresh, as no code can read them',
      });
  }
  const values = world.names().map((name) => describe(name).value);
  const context = { ...world.surroundings?.describe(values), records };
  return { saved, skipped, context, may_change: world.mayChange() };
}

module.exports = { save };
