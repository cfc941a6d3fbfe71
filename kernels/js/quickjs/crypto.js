// `crypto`'s random values, from the system's generator.
'use strict';

const MAX_BYTES = 65536;

const crypto = {
  /** @param {ArrayBufferView} array */
  getRandomValues(array) {
    if (!ArrayBuffer.isView(array) || !/(Int|Uint)\d/.test(host.classOf(array)))
      throw new DOMException('The data argument must be an integer-type TypedArray', 'TypeMismatchError');
    if (array.byteLength > MAX_BYTES)
      throw new DOMException('The requested length exceeds 65,536 bytes', 'QuotaExceededError');
    new Uint8Array(array.buffer, array.byteOffset, array.byteLength).set(host.random(array.byteLength));
    return array;
  },
  randomUUID() {
    const bytes = host.random(16);
    // Version 4, and the usual variant.
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    const hex = Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join('');
    return hex.replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
  },
};

Object.defineProperty(crypto, 'subtle', {
  get: () => require('../notes.js').note('QuickJS has no `crypto.subtle`. Run the cell in node.'),
});

module.exports = { crypto };
