// Has a function's `toString` give the text that the user wrote, without the edits of the rewrite.
'use strict';

// Taken now, so that a cell's patches and names can't reach them.
const { Number, Proxy } = globalThis;
const { apply } = Reflect;
const { toString } = Function.prototype;
const { includes } = String.prototype;

/**
 * The text that the engine runs.
 * @type {(code: Function) => string}
 */
const textOf = (code) => apply(toString, code, []);

/**
 * `replace_unseen` in `src/lang/javascript/compile/splice.rs` writes these comments.
 * @type {(text: string) => string}
 */
function withoutEdits(text) {
  // An error must be described even if a cell has broken the methods of strings.
  if (!apply(includes, text, ['/*%evalcell'])) return text;
  const parts = text.split(/ \/\*%evalcell (\d+) ([^*]*)\*\//);
  let written = parts[0];
  for (let index = 1; index < parts.length; index += 3) {
    const old = parts[index + 1].replaceAll('%2A', '*').replaceAll('%25', '%');
    written += withoutEdits(old) + parts[index + 2].slice(Number(parts[index]));
  }
  return written;
}

function hideEdits() {
  /** @type {ProxyHandler<typeof toString>} */
  const handler = { apply: (_, code) => withoutEdits(textOf(code)) };
  // Libraries test whether a built-in is native, and a proxy passes.
  Function.prototype.toString = new Proxy(toString, Object.setPrototypeOf(handler, null));
}

module.exports = { hideEdits, textOf, withoutEdits };
