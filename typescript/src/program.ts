// Finds the `evalcell` program.

import { createRequire } from 'node:module';
import { EvalcellError } from './errors.js';

/** `EVALCELL_PROGRAM`, or else the program in this platform's package. */
export function findProgram(): string {
  const name = `evalcell-${process.platform}-${process.arch}`;
  try {
    return process.env.EVALCELL_PROGRAM || createRequire(import.meta.url).resolve(`${name}/evalcell`);
  } catch {
    const cure = 'install evalcell with its optional dependencies, or name a build of the program in EVALCELL_PROGRAM';
    throw new EvalcellError(`the package ${name} is not installed; ${cure}`, 'server');
  }
}
