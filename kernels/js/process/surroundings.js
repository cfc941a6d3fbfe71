// The kernel's folder and what cells changed in its environment, for a snapshot of the whole session.
'use strict';

const fs = require('node:fs');

const { Math, Object, process } = globalThis;
const { readlinkSync, statSync } = fs;

// What the host gave the kernel. None of that environment is ever saved.
const startFolder = process.cwd();
const startEnvironment = { ...process.env };

/**
 * A changed variable is null if it was removed, and else the parts between which its value at the start stands.
 * @typedef {{start: string, cwd: string, env: Record<string, string[] | null>, umask: number, descriptors: number[]}} Surroundings
 */

/**
 * The open descriptors that a variable may hold as a plain number.
 * @param {unknown[]} values
 */
function usedDescriptors(values) {
  return fs
    .readdirSync('/dev/fd')
    .map(Number)
    .filter((number) => {
      try {
        return fs.fstatSync(number).isFile() || values.includes(number);
      } catch {
        return false; // It was the listing's own.
      }
    });
}

/**
 * Keeps other files from getting these numbers. A write by an old number then fails, and harms nothing.
 * @param {number[]} numbers
 */
function reserve(numbers) {
  // Each gets the lowest free number.
  const opened = [];
  for (let last = 0; last < Math.max(...numbers); opened.push(last)) last = fs.openSync(startFolder, 'r');
  for (const number of opened) if (!numbers.includes(number)) fs.closeSync(number);
}

/** @type {(values: unknown[]) => Surroundings} */
function describe(values) {
  /** @type {Surroundings['env']} */
  const env = {};
  for (const name of Object.keys({ ...startEnvironment, ...process.env })) {
    const old = startEnvironment[name];
    const value = process.env[name];
    if (value === old) continue;
    // So a cell that extends PATH stores only what it added.
    if (value === undefined) env[name] = null;
    else env[name] = old && `:${value}:`.includes(`:${old}:`) ? `${value}`.split(old) : [`${value}`];
  }
  const rest = { start: startFolder, env, umask: process.umask(), descriptors: usedDescriptors(values) };
  try {
    return { ...rest, cwd: process.cwd() };
  } catch {
    return { ...rest, cwd: '' };
  }
}

/**
 * Returns what could not come back.
 * @param {Surroundings} saved
 */
function enter({ start, cwd, env, umask, descriptors }) {
  process.umask(umask);
  reserve(descriptors);
  for (const [name, parts] of Object.entries(env)) {
    if (parts) process.env[name] = parts.join(startEnvironment[name] ?? '');
    else delete process.env[name];
  }
  try {
    // A session that has been given another `cwd` stays there.
    if (start === startFolder) process.chdir(cwd);
    return [];
  } catch (error) {
    const reason = `${/** @type {any} */ (error).code}, so the kernel is in ${startFolder}`;
    return [{ name: `the working folder ${cwd}`.trim(), reason }];
  }
}

/** If the folder has been deleted and made again, as by an undo, the kernel would go on seeing an empty one. */
function enterAgain() {
  try {
    if (statSync('.').nlink === 0) process.chdir(readlinkSync('/proc/self/cwd').replace(/ \(deleted\)$/, ''));
  } catch {
    // It is still gone.
  }
}

module.exports = { describe, enter, enterAgain, environment: process.env };
