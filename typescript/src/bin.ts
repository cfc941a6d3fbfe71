#!/usr/bin/env node
// `npx evalcell`: runs the program with this process's arguments and streams.

import { spawn } from 'node:child_process';
import { constants } from 'node:os';
import { isatty } from 'node:tty';
import { findProgram } from './program.js';

function fail(error: Error): never {
  console.error(`evalcell: ${error.message}`);
  process.exit(2);
}

try {
  const child = spawn(findProgram(), process.argv.slice(2), { stdio: 'inherit' }).on('error', fail);
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    // A terminal sends Ctrl-C to the program itself, which would take a second one as an order to stop at once.
    process.on(signal, () => (signal === 'SIGINT' && [0, 1, 2].some(isatty)) || child.kill(signal));
  }
  child.on('exit', (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : (code ?? 1)));
} catch (error) {
  fail(error as Error);
}
