// What decides a script's exit code: the errors that nothing caught.
'use strict';

const { note } = require('./notes.js');

const { Error, Object, Set } = globalThis;
const MAX_TRACKED = 1000;

/** Rejected promises that no handler has taken yet. */
const rejections = new Set();
let hasUncaught = false;

/** @param {object} [promise] The one that was rejected, which a later cell may still handle. */
function noteUncaught(promise) {
  note('An error or a rejection was not handled. Cells go on, but a script would have failed there.');
  if (promise && rejections.size < MAX_TRACKED) rejections.add(promise);
  else hasUncaught = true;
}

/** @param {object} promise */
const noteHandled = (promise) => void rejections.delete(promise);

const hasFailed = () => hasUncaught || rejections.size > 0;

/**
 * It uses no method, since a cell may have replaced any.
 * @param {string} reply The JSON of a cell's reply, whose first key is `error` or `value`.
 */
const isError = (reply) => reply[2] === 'e';

/** The error of a script that has failed. Its cause has been printed. */
function failure() {
  const error = new Error('an error or a rejection was not handled');
  return Object.assign(error, { name: 'UncaughtError', stack: '' });
}

module.exports = { failure, hasFailed, isError, noteHandled, noteUncaught };
