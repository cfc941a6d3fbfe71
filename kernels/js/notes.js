// Notes for the outcome of the running cell, or between cells for the next.
'use strict';

const { quote } = require('./plain.js');

const MAX_NOTES = 8;

/** @type {string[]} */
let pending = [];

/** @param {string} text */
function note(text) {
  if (pending.length < MAX_NOTES && !pending.includes(text)) pending.push(text);
}

/** @param {string} reply */
function withNotes(reply) {
  if (!pending.length) return reply;
  const texts = pending.map(quote).join(',');
  pending = [];
  return `${reply.slice(0, -1)}${reply === '{}' ? '' : ','}"notes":[${texts}]}`;
}

module.exports = { note, withNotes };
