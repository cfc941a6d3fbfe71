// Prints a value as Node's `util.inspect` does. A conformance test compares the two.
'use strict';

const { enclose, escape, inColumns, quote } = require('./layout.js');

const { getOwnPropertyDescriptor, getPrototypeOf, hasOwn } = Object;
const CUSTOM = Symbol.for('nodejs.util.inspect.custom');
const DEFAULTS = { depth: 2, breakLength: 80, maxArrayLength: 100, maxStringLength: 10000, customInspect: true };
/** @type {Record<string, {prototype: {valueOf(): unknown}}>} */
const BOXES = { Number, String, Boolean, Symbol, BigInt };

/**
 * An object's look, before its own properties are added.
 * @typedef {object} Shape
 * @property {string} [lead] Stands alone if there are no properties, as `[Function: f]` does.
 * @property {string} [open]
 * @property {string} [close]
 * @property {() => string[]} [items]
 * @property {boolean} [isList] Its items may be set in columns.
 * @property {string[]} [shown] Properties that are shown though not enumerable.
 */

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${count} ${noun}${count === 1 ? '' : 's'}`;

/** @param {string | symbol} key */
const isIndex = (key) => typeof key === 'string' && /^(0|[1-9]\d*)$/.test(key) && Number(key) < 2 ** 32 - 1;

/**
 * The name of the nearest class, or null for an object with no prototype.
 * @param {object} value
 */
function className(value) {
  for (let link = value; link; link = getPrototypeOf(link)) {
    const maker = getOwnPropertyDescriptor(link, 'constructor')?.value;
    if (typeof maker === 'function' && maker.name && Object.prototype.isPrototypeOf.call(maker.prototype ?? {}, value))
      return `${maker.name}`;
  }
  return getPrototypeOf(value) ? 'Object <Complex prototype>' : null;
}

/** @type {(value: Function, kind: string) => string} */
function functionLead(value, kind) {
  const name = hasOwn(value, 'name') && value.name;
  if (/^class\b[^(]*[{(]/.test(Reflect.apply(inspect.toString, value, []))) {
    const parent = getPrototypeOf(value)?.name;
    return `[class ${name || '(anonymous)'}${parent ? ` extends ${parent}` : ''}]`;
  }
  return `[${kind.endsWith('Function') ? kind : 'Function'}${name ? `: ${name}` : ' (anonymous)'}]`;
}

/** @type {(error: Error, name: string | null) => string} */
function errorLead(error, name) {
  const title = name?.endsWith('Error') && error.name === 'Error' ? name : `${error.name}`;
  const heading = error.message ? `${title}: ${error.message}` : title;
  const frames = `${error.stack ?? ''}`
    .split('\n')
    .filter((frame) => frame.startsWith('    at ') && !/evalcell:|\(native\)/.test(frame));
  return frames.length ? [heading, ...frames].join('\n') : `[${heading}]`;
}

/** One call of `inspect`. */
class Printer {
  /** @type {object[]} */
  path = [];
  /** @type {object[]} */
  cyclic = [];
  indent = 0;
  /** The depth of the object that was opened last. */
  deepest = 0;

  /** @param {typeof DEFAULTS} options */
  constructor(options) {
    this.options = options;
  }

  /** @type {(value: any, depth: number) => string} */
  print(value, depth) {
    if (typeof value === 'string') return this.string(value);
    if (typeof value === 'bigint') return `${value}n`;
    if (Object(value) !== value) return Object.is(value, -0) ? '-0' : String(value);
    const shown = value;
    for (let target; (target = host.proxyTarget(value));) value = target;
    const custom = this.options.customInspect && value[CUSTOM];
    if (typeof custom === 'function' && value.constructor?.prototype !== value) {
      const left = this.options.depth - depth;
      const result = custom.call(
        shown,
        left,
        { ...this.options, depth: left, stylize: (/** @type {string} */ text) => text },
        inspect,
      );
      if (result !== shown) return typeof result === 'object' ? this.print(result, depth) : this.indented(`${result}`);
    }
    if (!this.path.includes(value)) return this.object(value, depth);
    if (!this.cyclic.includes(value)) this.cyclic.push(value);
    return `[Circular *${this.cyclic.indexOf(value) + 1}]`;
  }

  /** @param {string} text */
  indented(text) {
    return text.replaceAll('\n', `\n${' '.repeat(this.indent)}`);
  }

  /** @type {(value: unknown, depth: number) => string} */
  inner(value, depth) {
    this.indent += 2;
    const text = this.print(value, depth + 1);
    this.indent -= 2;
    return text;
  }

  /** @param {string} whole */
  string(whole) {
    const text = whole.slice(0, this.options.maxStringLength);
    const rest = text.length < whole.length ? `... ${counted(whole.length - text.length, 'more character')}` : '';
    const isLong = text.length > 16 && text.length > this.options.breakLength - this.indent - 4;
    const lines = (isLong && text.match(/[^\n]*\n|[^\n]+/g)) || [text];
    return lines.map(quote).join(` +\n${' '.repeat(this.indent + 2)}`) + rest;
  }

  /** @type {(holder: any, key: string | symbol, depth: number) => string} */
  field(holder, key, depth) {
    const { value, get, set } = getOwnPropertyDescriptor(holder, key) ?? { value: holder[key] };
    return get || set ? `[${[get && 'Getter', set && 'Setter'].filter(Boolean).join('/')}]` : this.inner(value, depth);
  }

  /** @type {(holder: object, key: string | symbol, depth: number) => string} */
  property(holder, key, depth) {
    let label = typeof key === 'symbol' ? escape(key.toString()) : /^[a-zA-Z_]\w*$/.test(key) ? key : quote(key);
    if (key === '__proto__') label = "['__proto__']";
    else if (!getOwnPropertyDescriptor(holder, key)?.enumerable) label = `[${label}]`;
    return `${label}: ${this.field(holder, key, depth)}`;
  }

  /** @type {<T>(all: Iterable<T>, size: number, print: (item: T) => string) => string[]} */
  some(all, size, print) {
    const items = [];
    for (const item of all) {
      if (items.length >= this.options.maxArrayLength)
        return [...items, `... ${counted(size - items.length, 'more item')}`];
      items.push(print(item));
    }
    return items;
  }

  /** @type {(array: unknown[], depth: number) => string[]} */
  elements(array, depth) {
    const items = [];
    let index = 0;
    /** @type {number[] | undefined} */
    let present;
    while (index < array.length && items.length < this.options.maxArrayLength) {
      if (hasOwn(array, index)) {
        items.push(this.field(array, `${index++}`, depth));
        continue;
      }
      present ??= Object.keys(array).filter(isIndex).map(Number);
      const from = index;
      index = present.find((at) => at > from) ?? array.length;
      items.push(`<${counted(index - from, 'empty item')}>`);
    }
    return index < array.length ? [...items, `... ${counted(array.length - index, 'more item')}`] : items;
  }

  /** @type {(value: any, kind: string, name: string | null, title: (size?: string) => string, depth: number) => Shape} */
  shape(value, kind, name, title, depth) {
    /** @param {unknown} item */
    const print = (item) => this.inner(item, depth);
    const plain = name === kind ? '' : title();
    if (typeof value === 'function') return { lead: functionLead(value, kind) };
    if (hasOwn(BOXES, kind))
      return { lead: `[${kind}: ${this.print(BOXES[kind].prototype.valueOf.call(value), depth)}]` };
    if (kind === 'Error' || kind === 'DOMException') {
      return {
        lead: this.indented(errorLead(value, name)),
        shown: ['cause', 'errors'].filter((key) => hasOwn(value, key)),
      };
    }
    if (kind === 'Array') {
      const open = `${plain && title(`(${value.length})`)}[`;
      return { open, close: ']', isList: true, items: () => this.elements(value, depth) };
    }
    if (ArrayBuffer.isView(value) && kind !== 'DataView') {
      const list = /** @type {Uint8Array} */ (value);
      return {
        open: `${title(`(${list.length})`)}[`,
        close: ']',
        isList: true,
        items: () => this.some(list, list.length, print),
      };
    }
    const open = `${title()}{`;
    switch (kind) {
      case 'Date':
        return {
          lead:
            plain +
            (Number.isNaN(Date.prototype.getTime.call(value))
              ? 'Invalid Date'
              : Date.prototype.toISOString.call(value)),
        };
      case 'RegExp':
        return { lead: plain + RegExp.prototype.toString.call(value) };
      case 'Set':
        return {
          open: `${title(`(${value.size})`)}{`,
          items: value.size ? () => this.some(Set.prototype.values.call(value), value.size, print) : undefined,
        };
      case 'Map': {
        const items = () =>
          this.some(Map.prototype.entries.call(value), value.size, ([key, item]) => `${print(key)} => ${print(item)}`);
        return { open: `${title(`(${value.size})`)}{`, items: value.size ? items : undefined };
      }
      case 'Arguments':
        return { open: '[Arguments] {' };
      case 'Map Iterator':
      case 'Set Iterator':
        // There is no way to look at its items without using them up.
        return { open: `[${kind}] {`, items: () => ['<items unknown>'] };
      case 'WeakSet':
      case 'WeakMap':
        return { open, items: () => ['<items unknown>'] };
      case 'WeakRef':
        return { open, items: () => [print(value.deref())] };
      case 'Promise': {
        const [fulfilled, result] = host.promiseState(value);
        return {
          open,
          items: () => [fulfilled === undefined ? '<pending>' : (fulfilled ? '' : '<rejected> ') + print(result)],
        };
      }
      case 'ArrayBuffer':
      case 'SharedArrayBuffer':
        return { open, items: () => [this.bytes(value), `byteLength: ${value.byteLength}`] };
      case 'DataView':
        return {
          open,
          items: () => ['byteLength', 'byteOffset', 'buffer'].map((key) => `${key}: ${print(value[key])}`),
        };
      default:
        return { open: open === 'Object {' ? '{' : open };
    }
  }

  /** @param {ArrayBuffer} buffer */
  bytes(buffer) {
    const shown = Math.min(buffer.byteLength, this.options.maxArrayLength);
    const hex = Array.from(shown ? new Uint8Array(buffer, 0, shown) : [], (byte) =>
      byte.toString(16).padStart(2, '0'),
    ).join(' ');
    return `[Uint8Contents]: <${hex}${shown < buffer.byteLength ? ` ... ${counted(buffer.byteLength - shown, 'more byte')}` : ''}>`;
  }

  /** @type {(value: any, depth: number) => string} */
  object(value, depth) {
    const kind = host.classOf(value);
    const name = kind.includes('Generator') && typeof value !== 'function' ? 'Object' : className(value);
    const tag = value[Symbol.toStringTag];
    const suffix =
      typeof tag === 'string' && tag && tag !== name && !getOwnPropertyDescriptor(value, Symbol.toStringTag)?.enumerable
        ? `[${tag}] `
        : '';
    const title = (size = '') =>
      name === null ? `[${kind}${size}: null prototype] ${suffix}` : `${name}${size} ${suffix}`;
    const {
      lead = '',
      open = '{',
      close = '}',
      items,
      isList,
      shown = [],
    } = this.shape(value, kind, name, title, depth);

    const indexed = isList || kind === 'String';
    // Listing the keys of a long array would cost more than all that is shown of it.
    const own = indexed && value.length > 10000 ? [] : Reflect.ownKeys(value);
    const keys = own.filter((key) => !(indexed && isIndex(key)) && getOwnPropertyDescriptor(value, key)?.enumerable);
    const visible = keys.filter(
      (key) =>
        kind !== 'Error' ||
        !['name', 'message', 'stack'].includes(/** @type {string} */ (key)) ||
        !lead.includes(value[key]),
    );
    visible.push(...shown.filter((key) => !keys.includes(key)));
    if (!visible.length && (!items || (isList && !value.length))) return lead || open + close;
    if (depth > this.options.depth)
      return kind === 'RegExp' ? lead : name === null ? title().trimEnd() : `[${title().trimEnd()}]`;

    this.path.push(value);
    this.deepest = depth;
    const listed = [...(items?.() ?? []), ...visible.map((key) => this.property(value, key, depth))];
    this.path.pop();

    const { indent, options } = this;
    let entries = listed;
    if (isList && listed.length > 6) {
      const alignRight = listed.every(
        (_, index) => typeof value[index] === 'number' || typeof value[index] === 'bigint',
      );
      entries = inColumns(listed, {
        indent,
        breakLength: options.breakLength,
        hasMore: listed.length > options.maxArrayLength,
        alignRight,
      });
    }
    const mark = this.cyclic.includes(value) ? `<ref *${this.cyclic.indexOf(value) + 1}>` : '';
    const mayJoin = this.deepest - depth < 3 && entries.length === listed.length;
    return enclose(
      { lead: [mark, lead].filter(Boolean).join(' '), open, close, entries },
      { indent, breakLength: options.breakLength, mayJoin },
    );
  }
}

/** @type {(value: unknown, options?: Record<string, unknown>) => string} */
function inspect(value, options) {
  if (!options) return new Printer(DEFAULTS).print(value, 0);
  const given = Object.entries(options).map(([name, setting]) => [name, setting === null ? Infinity : setting]);
  return new Printer({
    ...DEFAULTS,
    ...Object.fromEntries(given.filter(([, setting]) => setting !== undefined)),
  }).print(value, 0);
}

module.exports = { inspect };
