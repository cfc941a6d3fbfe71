// The kernel's folder and what cells changed in its environment, for a snapshot of the whole session.
'use strict';

const { Object, process } = globalThis;

// What the host gave the kernel. None of that environment is ever saved.
const startFolder = process.cwd();
const startEnvironment = { ...process.env };

/**
 * A changed variable is null if it was removed, and else the parts between which its value at the start stands.
 * @typedef {{start: string, cwd: string, env: Record<string, string[] | null>}} Surroundings
 */

/** @returns {Surroundings} */
function describe() {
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
  try {
    return { start: startFolder, cwd: process.cwd(), env };
  } catch {
    return { start: startFolder, cwd: '', env };
  }
}

/**
 * Gives what could not come back.
 * @param {Surroundings} saved
 */
function enter({ start, cwd, env }) {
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

module.exports = { describe, enter, environment: process.env };
