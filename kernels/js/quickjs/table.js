// `console.table`.
'use strict';

const { inspect } = require('./inspect.js');
const { width } = require('./layout.js');

/** @param {unknown} value */
function cell(value) {
  const isWide = typeof value === 'object' && value !== null && !Array.isArray(value) && Object.keys(value).length > 2;
  return inspect(value, { depth: isWide ? -1 : 0, maxArrayLength: 3, breakLength: Infinity });
}

/**
 * The heading and then the rows.
 * @type {(data: any, only?: string[]) => string[][]}
 */
function grid(data, only) {
  if (data instanceof Map)
    return [['(iteration index)', 'Key', 'Values'], ...[...data].map((pair, index) => [index, ...pair].map(cell))];
  if (data instanceof Set)
    return [['(iteration index)', 'Values'], ...[...data].map((item, index) => [index, item].map(cell))];
  const rows = Object.entries(data);
  /** @param {unknown} row */
  const isRecord = (row) => Object(row) === row;
  const fields =
    only ??
    Object.keys(
      Object.fromEntries(rows.flatMap(([, row]) => (isRecord(row) ? Object.keys(row).map((key) => [key, 0]) : []))),
    );
  const hasValues = !only && !rows.every(([, row]) => isRecord(row));
  const body = rows.map(([index, row]) => [
    index,
    ...fields.map((field) => (isRecord(row) && Object.hasOwn(row, field) ? cell(row[field]) : '')),
    ...(hasValues ? [isRecord(row) ? '' : cell(row)] : []),
  ]);
  return [['(index)', ...fields.map(String), ...(hasValues ? ['Values'] : [])], ...body];
}

/** @type {(data: object, only?: string[]) => string} */
function table(data, only) {
  const rows = grid(data, only);
  const widths = rows[0].map((_, column) => rows.reduce((most, row) => Math.max(most, width(row[column])), 0));
  const [heading, ...body] = rows.map(
    (row) => `│ ${row.map((text, column) => text + ' '.repeat(widths[column] - width(text))).join(' │ ')} │`,
  );
  /** @param {string} joints */
  const rule = (joints) => joints[0] + widths.map((each) => '─'.repeat(each + 2)).join(joints[1]) + joints[2];
  return [rule('┌┬┐'), heading, rule('├┼┤'), ...body, rule('└┴┘')].join('\n');
}

module.exports = { table };
