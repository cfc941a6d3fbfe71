// `structuredClone`.
'use strict';

const ERRORS = ['EvalError', 'RangeError', 'ReferenceError', 'SyntaxError', 'TypeError', 'URIError'];
const BOXES = ['Number', 'String', 'Boolean', 'BigInt'];

/** @type {(target: object, key: string, value: unknown, enumerable?: boolean) => void} */
const put = (target, key, value, enumerable = true) =>
  void Object.defineProperty(target, key, { value, enumerable, writable: true, configurable: true });

/** @type {(value: unknown, options?: {transfer?: Iterable<ArrayBuffer>}) => unknown} */
function structuredClone(value, options) {
  /** @type {Map<unknown, unknown>} */
  const copies = new Map();

  /**
   * The copy, without the contents that may lead back to it.
   * @type {(source: any, kind: string) => any}
   */
  const shell = (source, kind) => {
    if (kind === 'Object') return {};
    if (kind === 'Array') return Object.assign([], { length: source.length });
    if (kind === 'Map') return new Map();
    if (kind === 'Set') return new Set();
    if (kind === 'Date') return new Date(source.getTime());
    if (kind === 'RegExp') return new RegExp(source.source, source.flags);
    if (kind === 'ArrayBuffer') return source.slice(0);
    if (kind === 'Error')
      return new (ERRORS.includes(source.name) ? Reflect.get(globalThis, source.name) : Error)(source.message);
    if (BOXES.includes(kind)) return Object(source.valueOf());
    if (ArrayBuffer.isView(source)) {
      const View = Reflect.get(globalThis, kind);
      return new View(copy(source.buffer), source.byteOffset, source.byteLength / (View.BYTES_PER_ELEMENT ?? 1));
    }
    throw new DOMException(
      `${typeof source === 'object' ? `#<${kind}>` : String(source)} could not be cloned.`,
      'DataCloneError',
    );
  };

  /** @type {(source: any) => unknown} */
  const copy = (source) => {
    if (Object(source) !== source && typeof source !== 'symbol') return source;
    if (copies.has(source)) return copies.get(source);
    const kind = typeof source === 'object' && !host.proxyTarget(source) ? host.classOf(source) : 'Proxy';
    const result = shell(source, kind);
    copies.set(source, result);
    if (kind === 'Map') for (const [key, item] of source) result.set(copy(key), copy(item));
    if (kind === 'Set') for (const item of source) result.add(copy(item));
    if (kind === 'Object' || kind === 'Array')
      for (const key of Object.keys(source)) put(result, key, copy(source[key]));
    if (kind === 'Error')
      for (const key of ['stack', 'cause']) if (key in source) put(result, key, copy(source[key]), false);
    return result;
  };

  const result = copy(value);
  for (const buffer of options?.transfer ?? []) buffer.transfer(0);
  return result;
}

module.exports = { structuredClone };
