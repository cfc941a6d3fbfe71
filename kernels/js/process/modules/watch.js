// Notices when a loaded module's file changes. With `reload_modules`, the next import then runs the new code.
'use strict';

const { existsSync, realpathSync } = require('node:fs');
const { isAbsolute, join, relative } = require('node:path');
const { note } = require('../../notes.js');
const { Source, withoutVersion } = require('./source.js');

/** A flood of cells or imports may look at this many files at once, and then at this many a millisecond. */
const MAX_LOOKS = 20000;
const LOOKS_A_MS = 10;
const MAX_NAMES = 8;
const PACKAGE = /^.*\/node_modules\/(?:@[^/]+\/)?[^/]+(?=\/)/;

/**
 * What Node and Bun each do in their own way.
 * @typedef {object} Loader
 * @property {(via: 'import' | 'require') => void} prepare Comes before a project's file is loaded.
 * @property {() => string[]} imported The files imported since the last call that `require.cache` may lack.
 * @property {(path: string) => Iterable<string>} uses The files that one has loaded.
 * @property {(path: string) => boolean} forget Returns whether each way to load it will now run it again.
 * @property {(specifier: string, fresh: string[], error: any) => void} failed Lets the import be tried again.
 *
 * @typedef {{cwd: string, require: NodeJS.Require, reloads: boolean, sources: Record<string, string>}} Project
 */

/**
 * @param {Project} project
 * @param {Loader} loader
 */
function createWatch({ cwd, require: load, reloads }, loader) {
  /** The project's files. @type {Map<string, InstanceType<typeof Source>>} */
  const files = new Map();
  /** Each package's manifest and first file, by its folder. @type {Map<string, InstanceType<typeof Source>[]>} */
  const packages = new Map();
  /** @type {Set<string>} */
  const known = new Set();
  /** Edited files that were forgotten, of which the user has yet to hear. @type {Set<string>} */
  const untold = new Set();
  let scannedAt = Date.now();
  let lookedAt = scannedAt;
  let looks = MAX_LOOKS;
  let hasHoisted = false;

  /** @param {string[]} paths */
  function listed(paths) {
    const names = paths.slice(0, MAX_NAMES).map((path) => `\`${relative(cwd, path).split('node_modules/').pop()}\``);
    return names.join(', ') + (paths.length > MAX_NAMES ? ` and ${paths.length - MAX_NAMES} more` : '');
  }

  function mayLook() {
    const now = Date.now();
    if (now > lookedAt) looks += (now - lookedAt) * LOOKS_A_MS;
    if (looks > MAX_LOOKS) looks = MAX_LOOKS;
    lookedAt = now;
    if (looks < 0) return false;
    looks -= 1 + files.size + 2 * packages.size + known.size / 10;
    return true;
  }

  /** @param {string} path */
  function record(path) {
    if (known.has(path) || !isAbsolute(path)) return;
    known.add(path);
    const folder = PACKAGE.exec(path)?.[0];
    if (!folder) files.set(path, new Source(path, scannedAt));
    else if (!packages.has(folder))
      packages.set(
        folder,
        [join(folder, 'package.json'), path].map((file) => new Source(file, Infinity)),
      );
  }

  function scan(imported = loader.imported()) {
    const now = Date.now();
    for (const path of [...imported, ...Object.keys(load.cache)]) record(withoutVersion(path));
    scannedAt = now;
  }

  /** @param {string[]} edited */
  function forget(edited) {
    const gone = new Set(edited);
    const uses = [...files.keys()].map((path) => ({ path, used: new Set(loader.uses(path)) }));
    // This shows what an ES module took with a `require` of its own, and what was required by a computed name.
    for (const path of files.keys())
      uses.push({ path: load.cache[path]?.parent?.filename ?? '', used: new Set([path]) });
    // The set's iterator also visits what is added meanwhile.
    for (const each of gone) for (const { path, used } of uses) if (used.has(each) && files.has(path)) gone.add(path);
    const stuck = [...gone].filter((path) => !loader.forget(path));
    for (const path of gone) {
      files.delete(path);
      known.delete(path);
    }
    for (const path of edited) untold.add(path);
    if (stuck.length)
      note(`\`require\` can't run an ES module again, so it gives the old code of ${listed(stuck)}. Use \`import\`.`);
  }

  function check() {
    scan();
    const edited = [...files.values()].filter((file) => file.hasChanged()).map((file) => file.path);
    const fixed = edited.filter((path) => path.endsWith('.node'));
    for (const [folder, sources] of packages) {
      if (sources.some((source) => source.hasChanged())) {
        packages.set(folder, []);
        fixed.push(folder);
      }
    }
    if (fixed.length)
      note(
        `Upgraded, rebuilt or removed since it was imported: ${listed(fixed)}. The old version runs until the kernel is reset.`,
      );
    const stale = edited.filter((path) => !fixed.includes(path));
    if (stale.length && reloads) forget(stale);
    else if (stale.length)
      note(
        `Edited since it was imported: ${listed(stale)}. The old code still runs, also after an import. Set the option reload_modules, or reset the kernel.`,
      );
  }

  /**
   * The manifest of the installed package that a specifier names. A workspace's link leads to the project's own files.
   * @param {string} specifier
   */
  function installed(specifier) {
    const name = /^(?:@[^/]+\/)?[\w-][^/:]*(?=\/|$)/.exec(specifier)?.[0];
    const folders = name ? (load.resolve.paths(name) ?? []).map((folder) => join(folder, name)) : [];
    const found = folders.find((folder) => existsSync(folder));
    const manifest = found && join(realpathSync(found), 'package.json');
    return manifest && PACKAGE.test(manifest) ? manifest : undefined;
  }

  return {
    beforeCell: () => mayLook() && check(),
    afterCell() {
      if (untold.size || mayLook()) scan();
      const old = [...untold].filter((path) => !files.has(path));
      untold.clear();
      if (old.length)
        note(`Edited: ${listed(old)}. What was imported from it earlier is still the old code, so import it again.`);
      const late = hasHoisted && mayLook() ? [...files.keys()].filter((path) => files.get(path)?.differs()) : [];
      hasHoisted = false;
      if (late.length)
        note(`\`import\` statements run first, so they did not see this cell's edit of ${listed(late)}.`);
    },
    /** @param {string} specifier */
    require(specifier) {
      const isWatched = mayLook();
      if (isWatched) check();
      if (!installed(specifier)) loader.prepare('require');
      try {
        return load(specifier);
      } finally {
        if (isWatched) scan();
      }
    },
    /** @type {(specifier: string, start: () => Promise<unknown>, isHoisted?: boolean) => Promise<unknown>} */
    async import(specifier, start, isHoisted = false) {
      if (mayLook()) check();
      const manifest = installed(specifier);
      if (!manifest) loader.prepare('import');
      hasHoisted ||= isHoisted && !manifest;
      try {
        const namespace = await start();
        scan();
        if (manifest) record(manifest);
        return namespace;
      } catch (error) {
        const fresh = loader.imported().filter((path) => !known.has(path) && !PACKAGE.test(path));
        loader.failed(specifier, [...new Set(fresh)], error);
        scan([]);
        throw error;
      }
    },
  };
}

module.exports = { createWatch };
