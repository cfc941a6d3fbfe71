// A worker thread that terminates the main thread's running code when the host says so. No port opens.
'use strict';

const { writeSync } = require('node:fs');
const { Session } = require('node:inspector');
const { Socket } = require('node:net');
const { workerData } = require('node:worker_threads');

/** @param {string} word */
const say = (word) => writeSync(workerData.stdout, `${workerData.marker}="${word}"\n`);

new Socket({ fd: workerData.control, readable: true, writable: false }).on('data', () => {
  // Node waits at its exit for a session that is still connected.
  const session = new Session();
  session.connectToMainThread();
  session.post('Runtime.evaluate', { expression: '__evalcellLeave()' });
  session.post('Runtime.terminateExecution', () => {
    session.disconnect();
    say('terminated');
  });
  say('terminating');
});
