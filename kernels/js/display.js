// The MIME bundles that `display` makes.
'use strict';

const { TOO_LARGE, toJson } = require('./plain.js');

const SIGNATURES = { 'image/png': [137, 80, 78, 71, 13, 10, 26, 10], 'image/jpeg': [255, 216, 255] };

/** @param {any} value */
function bytesOf(value) {
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  return value instanceof Uint8Array ? value : undefined;
}

/**
 * The image that a value holds, if any.
 * @param {unknown} value
 */
function image(value) {
  const bytes = bytesOf(value);
  const found = Object.entries(SIGNATURES).find(([, start]) => start.every((byte, at) => bytes?.[at] === byte));
  return found && { [found[0]]: bytes };
}

/**
 * The image that a path names, if any.
 * @type {(engine: import('./cells.js').Engine, value: unknown) => object | undefined}
 */
function imageFile(engine, value) {
  const ending = typeof value === 'string' && /\.(png|jpe?g|gif|webp)$/i.exec(value)?.[1].toLowerCase();
  const bytes = ending && engine.readFile?.(value);
  return bytes ? { [`image/${ending.replace('jpg', 'jpeg')}`]: bytes } : undefined;
}

/** @type {(engine: import('./cells.js').Engine, bundle: unknown) => void} */
function send(engine, bundle) {
  if (typeof bundle !== 'object' || bundle === null || Array.isArray(bundle))
    throw new TypeError('a raw display is an object from MIME types to data');
  const entries = Object.entries(bundle).map(([kind, data]) => {
    const bytes = bytesOf(data);
    return [kind, bytes ? engine.storage().toBase64(bytes) : data];
  });
  const json = toJson(Object.fromEntries(entries), engine.maxDisplayBytes);
  if (typeof json !== 'string' && json !== TOO_LARGE)
    throw new TypeError("a display's values are text, bytes or plain data");
  engine.display(typeof json === 'string' ? json : 'null');
}

module.exports = { image, imageFile, send };
