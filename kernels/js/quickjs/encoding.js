// `TextEncoder` and `TextDecoder`, for UTF-8.
'use strict';

const { wellFormed } = require('../plain.js');

/**
 * How many bytes at the end begin a character that is not yet whole.
 * @param {Uint8Array} bytes
 */
function unfinished(bytes) {
  for (let back = 1; back <= 3 && back <= bytes.length; back++) {
    const byte = bytes[bytes.length - back];
    if (byte >> 6 !== 2) return (byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : byte >= 0xc0 ? 2 : 1) > back ? back : 0;
  }
  return 0;
}

/** @param {unknown} input */
function asBytes(input) {
  if (ArrayBuffer.isView(input)) return new Uint8Array(input.buffer, input.byteOffset, input.byteLength);
  if (Object(input) === input && host.classOf(Object(input)).endsWith('ArrayBuffer'))
    return new Uint8Array(Object(input));
  throw new TypeError('The "input" argument must be an ArrayBuffer or a view of one');
}

class TextEncoder {
  get encoding() {
    return 'utf-8';
  }

  encode(text = '') {
    return host.encode(wellFormed(`${text}`));
  }

  /** @type {(text: string, into: Uint8Array) => {read: number, written: number}} */
  encodeInto(text, into) {
    const head = this.encode(text).subarray(0, into.length);
    const whole = head.subarray(0, head.length - unfinished(head));
    into.set(whole);
    return { read: host.decode(whole, false)?.length ?? 0, written: whole.length };
  }
}

class TextDecoder {
  #held = new Uint8Array();
  #begun = false;

  constructor(label = 'utf-8', { fatal = false, ignoreBOM = false } = {}) {
    if (!/^\s*(unicode-1-1-)?utf-?8\s*$/i.test(label))
      throw new RangeError(`The "${label}" encoding is not supported: QuickJS has only UTF-8`);
    this.encoding = 'utf-8';
    this.fatal = Boolean(fatal);
    this.ignoreBOM = Boolean(ignoreBOM);
  }

  decode(input = new Uint8Array(), { stream = false } = {}) {
    const fresh = asBytes(input);
    const bytes = new Uint8Array(this.#held.length + fresh.length);
    bytes.set(this.#held);
    bytes.set(fresh, this.#held.length);
    const end = bytes.length - (stream ? unfinished(bytes) : 0);
    this.#held = bytes.slice(end);
    const text = host.decode(bytes.subarray(0, end), this.fatal);
    const dropMark = !this.#begun && !this.ignoreBOM;
    this.#begun = stream && (this.#begun || end > 0);
    if (text === undefined) throw new TypeError('The encoded data was not valid for encoding utf-8');
    return dropMark && text[0] === '\ufeff' ? text.slice(1) : text;
  }
}

module.exports = { TextDecoder, TextEncoder };
