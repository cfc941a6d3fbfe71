// The methods that depend on a locale. Each gives Node's answer, or throws.
'use strict';

const { wellFormed } = require('../plain.js');

const { apply } = Reflect;
const { max, min, floor } = Math;

/** Options whose usual value is the only one that is honoured. @type {Record<string, string>} */
const USUAL = {
  usage: 'sort',
  style: 'decimal',
  notation: 'standard',
  roundingMode: 'halfExpand',
  roundingIncrement: '1',
  roundingPriority: 'auto',
  trailingZeroDisplay: 'auto',
  collation: 'default',
  numberingSystem: '',
};

/** @param {string} what */
function differs(what) {
  throw new RangeError(`QuickJS can't honour ${what}. Run the cell in node.`);
}

/** @type {(method: string, options: any) => void} */
function checkOptions(method, options) {
  for (const name in USUAL) {
    const value = options[name];
    if (value !== undefined && `${value}` !== USUAL[name])
      differs(`\`${name}: ${`${value}`.slice(0, 40)}\` in ${method}`);
  }
}

/** @param {any} locales */
function firstOf(locales) {
  // No language has so long a code, so people write 'default' for the usual one.
  const tags = (Array.isArray(locales) ? locales : [locales ?? 'en-US']).filter((tag) => !/^[a-z]{5,8}$/i.test(tag));
  if (tags.length > 1 && !/^en\b/.test(tags[0])) differs('a choice among locales');
  return `${tags[0] ?? 'en-US'}`;
}

/** @type {(options: any, name: string, allowed: string[]) => string} */
function choice(options, name, allowed) {
  const value = options[name];
  if (value !== undefined && !allowed.includes(`${value}`))
    throw new RangeError(`Value ${value} out of range for options property ${name}`);
  return `${value ?? allowed[0]}`;
}

/** @type {(options: any, name: string, least: number, most: number) => number | undefined} */
function digits(options, name, least, most) {
  if (options[name] === undefined) return undefined;
  const value = Number(options[name]);
  if (!(value >= least && value <= most)) throw new RangeError(`${name} value is out of range.`);
  return floor(value);
}

/** @type {<T>(result: T | undefined) => T} */
function ofValidLocale(result) {
  if (result === undefined) throw new RangeError('Incorrect locale information provided');
  return result;
}

/** @type {(locales: unknown, options: any) => string} */
function collation(locales, options) {
  checkOptions('localeCompare', options);
  return JSON.stringify({
    locale: firstOf(locales),
    sensitivity: choice(options, 'sensitivity', ['variant', 'base', 'accent', 'case']),
    case_first: options.caseFirst === undefined ? null : choice(options, 'caseFirst', ['false', 'upper', 'lower']),
    numeric: options.numeric === undefined ? null : Boolean(options.numeric),
    ignores_punctuation: options.ignorePunctuation === undefined ? null : Boolean(options.ignorePunctuation),
  });
}
const USUAL_COLLATION = collation(undefined, {});

/** @type {(text: unknown, other: unknown, locales: unknown, options: unknown) => number} */
function compare(text, other, locales, options) {
  if (text === undefined || text === null)
    throw new TypeError('String.prototype.localeCompare called on null or undefined');
  const how = locales === undefined && options === undefined ? USUAL_COLLATION : collation(locales, options ?? {});
  return ofValidLocale(host.compare(wellFormed(`${text}`), wellFormed(`${other}`), how));
}

/** @type {(number: number | bigint, locales: unknown, options?: any) => string} */
function formatNumber(number, locales, options = {}) {
  checkOptions('toLocaleString', options);
  const locale = firstOf(locales);
  const grouping = options.useGrouping ?? 'auto';
  const isFinite = typeof number === 'bigint' || Number.isFinite(number);
  const isEnglish = /^en\b/.test(locale);
  if (!isFinite && !(isEnglish && options.signDisplay === undefined)) differs(`a locale for ${number}`);
  if (!isFinite) return `${number}`.replace('Infinity', '∞');
  if ((grouping === true || grouping === 'always') && !isEnglish) differs('`useGrouping` in toLocaleString');
  const least = digits(options, 'minimumFractionDigits', 0, 100);
  const most = digits(options, 'maximumFractionDigits', least ?? 0, 100) ?? max(least ?? 0, 3);
  const leastSignificant = digits(options, 'minimumSignificantDigits', 1, 21);
  const mostSignificant = digits(options, 'maximumSignificantDigits', leastSignificant ?? 1, 21);
  const how = {
    locale,
    grouping: grouping === 'min2' ? grouping : grouping ? 'auto' : 'never',
    sign: choice(options, 'signDisplay', ['auto', 'always', 'never', 'exceptZero', 'negative']),
    whole: digits(options, 'minimumIntegerDigits', 1, 21) ?? 1,
    fraction: [min(least ?? 0, most), most],
    significant: leastSignificant || mostSignificant ? [leastSignificant ?? 1, mostSignificant ?? 21] : null,
  };
  const text = Object.is(number, -0) ? '-0' : `${number}`.replace('+', '');
  return ofValidLocale(host.formatNumber(text, JSON.stringify(how)));
}

/** @type {(items: ArrayLike<any>, args: unknown[]) => string} */
const formatList = (items, args) => Array.from(items, (item) => item?.toLocaleString(...args) ?? '').join(',');

/** @type {(method: Function, text: unknown, locales: unknown) => string} */
function changeCase(method, text, locales) {
  if (/^(az|el|hy|lt|tr)\b/i.test(firstOf(locales))) differs(`the locale in ${method.name}`);
  return apply(method, text, []);
}

/**
 * It knows only the default: American English, in the local zone.
 * @type {(method: Function, date: any, locales?: unknown, options?: object) => string}
 */
function formatDate(method, date, locales, options) {
  if (Number.isNaN(apply(Date.prototype.getTime, date, []))) return 'Invalid Date';
  const hasOptions = Object.values(options ?? {}).some((value) => value !== undefined);
  if (hasOptions || !/^en(-US)?$/i.test(firstOf(locales)) || date.getFullYear() < 1)
    differs(`a locale or options in a date's ${method.name}`);
  const [minutes, seconds] = [date.getMinutes(), date.getSeconds()].map((number) => `${number}`.padStart(2, '0'));
  const day = `${date.getMonth() + 1}/${date.getDate()}/${date.getFullYear()}`;
  const time = `${date.getHours() % 12 || 12}:${minutes}:${seconds} ${date.getHours() < 12 ? 'AM' : 'PM'}`;
  if (method.name === 'toLocaleString') return `${day}, ${time}`;
  return method.name === 'toLocaleDateString' ? day : time;
}

module.exports = { changeCase, compare, formatDate, formatList, formatNumber };
