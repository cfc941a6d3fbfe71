// A loaded module's file, and whether it has changed since.
'use strict';

const { createHash } = require('node:crypto');
const { readFileSync, statSync } = require('node:fs');

/** A file's times may be this coarse, so until then only its content shows a second edit. */
const SETTLED_MS = 2000;

/** @param {string} path */
function stampOf(path) {
  try {
    const { mtimeMs, ctimeMs, size, ino } = statSync(path);
    return { changedAt: ctimeMs, text: `${mtimeMs} ${ctimeMs} ${size} ${ino}` };
  } catch {
    return { changedAt: 0, text: '' };
  }
}

class Source {
  stamp = '';
  digest = '';
  isSettled = false;

  /**
   * @param {string} path
   * @param {number} loadedAfter If it has changed since then, what was loaded is unknown.
   */
  constructor(path, loadedAfter) {
    this.path = path;
    if (stampOf(path).changedAt < loadedAfter + 1) this.read();
  }

  read() {
    const now = Date.now();
    const { changedAt, text } = stampOf(this.path);
    this.stamp = text;
    this.isSettled = now - changedAt > SETTLED_MS;
    try {
      this.digest = createHash('sha1').update(readFileSync(this.path)).digest('base64');
    } catch {
      this.digest = 'gone';
    }
  }

  /** Says so once for each change. */
  hasChanged() {
    if (this.isSettled && stampOf(this.path).text === this.stamp) return false;
    const old = this.digest;
    this.read();
    return this.digest !== old;
  }

  /** As `hasChanged`, but leaves the change to be found again. */
  differs() {
    return stampOf(this.path).text !== this.stamp && new Source(this.path, Infinity).digest !== this.digest;
  }
}

/** @param {string} key What a cache knows a file by. */
const withoutVersion = (key) => key.replace(/\?reload=\d+$/, '');

module.exports = { Source, withoutVersion };
