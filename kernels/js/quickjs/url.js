// `URL`, which the host parses, and `URLSearchParams`.
'use strict';

const { wellFormed } = require('../plain.js');

const CUSTOM = Symbol.for('nodejs.util.inspect.custom');
const PARTS = [
  'href',
  'origin',
  'protocol',
  'username',
  'password',
  'host',
  'hostname',
  'port',
  'pathname',
  'search',
  'hash',
];
const SEARCH = PARTS.indexOf('search');

/** @param {unknown} value */
const asText = (value) => wellFormed(`${value}`);

/** @param {string} text */
function unescape(text) {
  /** @param {string} run */
  const decode = (run) =>
    host.decode(
      Uint8Array.from(run.slice(1).split('%'), (hex) => Number.parseInt(hex, 16)),
      false,
    ) ?? '';
  return text.replaceAll('+', ' ').replace(/(%[\da-f]{2})+/gi, decode);
}

/** @param {string} text */
function escape(text) {
  /** @param {number} byte */
  const encode = (byte) => (byte === 32 ? '+' : `%${byte.toString(16).toUpperCase().padStart(2, '0')}`);
  return text.replace(/[^\w*.-]+/g, (run) => Array.from(host.encode(run), encode).join(''));
}

/** @param {string} query */
function parseQuery(query) {
  return query
    .replace(/^\?/, '')
    .split('&')
    .filter(Boolean)
    .map((pair) => {
      const [name, ...value] = pair.split('=');
      return [unescape(name), unescape(value.join('='))];
    });
}

/** @type {(params: URLSearchParams, query: string, changed: (query: string) => void) => void} */
let attach;

class URLSearchParams {
  /** @type {string[][]} */
  #pairs = [];
  /** @type {((query: string) => void) | undefined} */
  #changed;

  static {
    attach = (params, query, changed) => {
      params.#pairs = parseQuery(query);
      params.#changed = changed;
    };
  }

  /** @param {any} init */
  constructor(init = '') {
    if (Object(init) !== init) this.#pairs = parseQuery(asText(init ?? ''));
    else this.#pairs = [...(init[Symbol.iterator] ? init : Object.entries(init))].map((pair) => [...pair].map(asText));
    if (this.#pairs.some((pair) => pair.length !== 2))
      throw new TypeError('Each query pair must be a [name, value] tuple');
  }

  /** @param {string[][]} pairs */
  #update(pairs) {
    this.#pairs = pairs;
    this.#changed?.(this.toString());
  }

  /** @type {(name: unknown, value?: unknown) => (pair: string[]) => boolean} */
  #matching(name, value) {
    return (pair) => pair[0] === asText(name) && (value === undefined || pair[1] === asText(value));
  }

  get size() {
    return this.#pairs.length;
  }

  /** @type {(name: unknown, value: unknown) => void} */
  append(name, value) {
    this.#pairs.push([asText(name), asText(value)]);
    this.#update(this.#pairs);
  }

  /** @type {(name: unknown, value?: unknown) => void} */
  delete(name, value) {
    const matches = this.#matching(name, value);
    this.#update(this.#pairs.filter((pair) => !matches(pair)));
  }

  /** @param {unknown} name */
  get(name) {
    return this.getAll(name)[0] ?? null;
  }

  /** @param {unknown} name */
  getAll(name) {
    return this.#pairs.filter(this.#matching(name)).map((pair) => pair[1]);
  }

  /** @type {(name: unknown, value?: unknown) => boolean} */
  has(name, value) {
    return this.#pairs.some(this.#matching(name, value));
  }

  /** @type {(name: unknown, value: unknown) => void} */
  set(name, value) {
    const matches = this.#matching(name);
    const first = this.#pairs.find(matches);
    if (!first) return this.append(name, value);
    first[1] = asText(value);
    this.#update(this.#pairs.filter((pair) => pair === first || !matches(pair)));
  }

  sort() {
    this.#update(this.#pairs.toSorted(([a], [b]) => Number(a > b) - Number(a < b)));
  }

  /** @type {(visit: Function, self?: unknown) => void} */
  forEach(visit, self) {
    for (const [name, value] of this) visit.call(self, value, name, this);
  }

  *entries() {
    for (let index = 0; index < this.#pairs.length; index++) yield [...this.#pairs[index]];
  }

  *keys() {
    for (const [name] of this) yield name;
  }

  *values() {
    for (const [, value] of this) yield value;
  }

  [Symbol.iterator]() {
    return this.entries();
  }

  toString() {
    return this.#pairs.map((pair) => pair.map(escape).join('=')).join('&');
  }

  /** @type {(depth: number, options: object, inspect: (value: unknown) => string) => string} */
  [CUSTOM](_depth, _options, inspect) {
    return `URLSearchParams {${this.#pairs.map(([name, value]) => ` ${inspect(name)} => ${inspect(value)}`).join(',')}${this.size ? ' ' : ''}}`;
  }
}

/** @type {(url: unknown, base?: unknown) => string[] | undefined} */
const parse = (url, base) => host.parseUrl(asText(url), base === undefined ? base : asText(base));

class URL {
  /** @type {string[]} */
  #parts = [];
  #params = new URLSearchParams();

  static {
    PARTS.forEach((part, index) => {
      Object.defineProperty(URL.prototype, part, {
        /** @this {URL} */
        get() {
          return this.#parts[index];
        },
        /** @this {URL} */
        set(value) {
          this.#become(
            part === 'href' ? parse(value) : (host.changeUrl(this.#parts[0], part, asText(value)) ?? this.#parts),
          );
        },
        enumerable: true,
        configurable: true,
      });
    });
  }

  /**
   * @param {unknown} url
   * @param {unknown} [base]
   */
  constructor(url, base) {
    this.#become(parse(url, base));
  }

  /** @param {string[] | undefined} parts */
  #become(parts) {
    if (!parts) throw Object.assign(new TypeError('Invalid URL'), { code: 'ERR_INVALID_URL' });
    this.#parts = parts;
    attach(
      this.#params,
      parts[SEARCH],
      (query) => (this.#parts = host.changeUrl(this.#parts[0], 'search', query) ?? this.#parts),
    );
  }

  /** @type {(url: unknown, base?: unknown) => boolean} */
  static canParse(url, base) {
    return parse(url, base) !== undefined;
  }

  /** @type {(url: unknown, base?: unknown) => URL | null} */
  static parse(url, base) {
    return URL.canParse(url, base) ? new URL(url, base) : null;
  }

  get searchParams() {
    return this.#params;
  }

  toString() {
    return this.#parts[0];
  }

  toJSON() {
    return this.#parts[0];
  }

  /** @type {(depth: number, options: object, inspect: (value: unknown) => string) => string} */
  [CUSTOM](_depth, _options, inspect) {
    /** @type {unknown[][]} */
    const fields = PARTS.map((part, index) => [part, this.#parts[index]]);
    fields.splice(SEARCH + 1, 0, ['searchParams', this.#params]);
    return `URL ${inspect(Object.fromEntries(fields))}`;
  }
}

for (const kind of [URL, URLSearchParams])
  Object.defineProperty(kind.prototype, Symbol.toStringTag, { value: kind.name, configurable: true });

module.exports = { URL, URLSearchParams };
