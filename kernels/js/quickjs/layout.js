// Where `util.inspect` breaks its lines, and how it quotes a string.
'use strict';

const WIDE =
  /[\u1100-\u115f\u2e80-\u303e\u3040-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff01-\uff60\uffe0-\uffe6\u{20000}-\u{3fffd}\p{Emoji_Presentation}]/u;
const INVISIBLE = /[\p{Mn}\p{Me}\p{Cc}\p{Cf}]/u;
/** @type {Record<string, string>} */
const ESCAPES = { '\b': '\\b', '\t': '\\t', '\n': '\\n', '\f': '\\f', '\r': '\\r', '\\': '\\\\' };

/**
 * How many columns of a terminal `text` takes.
 * @param {string} text
 */
function width(text) {
  if (/^[ -~]*$/.test(text)) return text.length;
  let total = 0;
  for (const character of text.normalize()) total += INVISIBLE.test(character) ? 0 : WIDE.test(character) ? 2 : 1;
  return total;
}

/** @param {string} text */
function escape(text) {
  return text.replace(/[\p{Cc}\p{Cs}\\]/gu, (character) => {
    const code = character.charCodeAt(0);
    return (
      ESCAPES[character] ??
      (code > 255 ? `\\u${code.toString(16)}` : `\\x${code.toString(16).toUpperCase().padStart(2, '0')}`)
    );
  });
}

/**
 * In the first kind of quotes that needs no escape.
 * @param {string} text
 */
function quote(text) {
  const mark = ["'", '"', '`'].find((kind) => !text.includes(kind) && (kind !== '`' || !text.includes('${')));
  return mark ? mark + escape(text) + mark : `'${escape(text).replaceAll("'", "\\'")}'`;
}

/**
 * Sets short items in aligned columns, and gives the rows. Others come back as they are.
 * @param {string[]} items
 * @param {{indent: number, breakLength: number, hasMore: boolean, alignRight: boolean}} options
 */
function inColumns(items, { indent, breakLength, hasMore, alignRight }) {
  const cells = hasMore ? items.slice(0, -1) : items;
  const widths = cells.map(width);
  const widest = widths.reduce((most, each) => Math.max(most, each), 0);
  const total = widths.reduce((sum, each) => sum + each + 2, 0);
  const slot = widest + 2;
  if (slot * 3 + indent >= breakLength || (total / slot <= 5 && widest > 6)) return items;
  // Aims at a square block, given that a character is about 2.5 times as high as it is wide.
  const effective = Math.max(slot - 3 - Math.sqrt(slot - total / items.length), 1);
  const square = Math.round(Math.sqrt(2.5 * effective * cells.length) / effective);
  const count = Math.min(square, Math.floor((breakLength - indent) / slot), 12);
  if (count <= 1) return items;
  const columns = Array.from({ length: count }, () => 0);
  widths.forEach((each, index) => (columns[index % count] = Math.max(columns[index % count], each)));
  const rows = [];
  for (let start = 0; start < cells.length; start += count) {
    const row = cells.slice(start, start + count).map((cell, column, all) => {
      const padding = ' '.repeat(columns[column] - widths[start + column]);
      const isLast = column === all.length - 1;
      return alignRight ? padding + cell + (isLast ? '' : ', ') : cell + (isLast ? '' : `, ${padding}`);
    });
    rows.push(row.join(''));
  }
  return hasMore ? [...rows, items[items.length - 1]] : rows;
}

/**
 * Puts entries between braces: on one line if that is allowed and they fit, else one to a line.
 * @param {{lead: string, open: string, close: string, entries: string[]}} parts
 * @param {{indent: number, breakLength: number, mayJoin: boolean}} options
 */
function enclose({ lead, open, close, entries }, { indent, breakLength, mayJoin }) {
  const start = lead ? `${lead} ${open}` : open;
  const length = entries.reduce((sum, entry) => sum + entry.length + 2, indent + open.length + lead.length + 10);
  if (mayJoin && length <= breakLength && ![lead, ...entries].some((text) => text.includes('\n')))
    return `${start} ${entries.join(', ')} ${close}`;
  const margin = `\n${' '.repeat(indent)}`;
  return `${start}${margin}  ${entries.join(`,${margin}  `)}${margin}${close}`;
}

module.exports = { enclose, escape, inColumns, quote, width };
