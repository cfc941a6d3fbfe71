// A server process, as lines of text each way.

import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { EvalcellError } from './errors.js';

const TAIL_CHARACTERS = 4096;
/** About the longest string that V8 can make. */
const MAX_LINE_BYTES = 500 << 20;
/** Another process may hold the server's pipes open after its end. */
const LAST_OUTPUT_MS = 1000;
const EXIT_MS = 6000;

export interface Listener {
  line(text: string): void;
  /** It is called once, when the server has gone. */
  ended(error: EvalcellError): void;
}

export class ServerProcess {
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #name: string;
  readonly #gone: Promise<void>;
  #tail = '';
  #isKept = true;

  constructor([program, ...args]: readonly string[], listener: Listener) {
    this.#name = program;
    // In a Unix session of its own, it does not get the terminal's Ctrl-C.
    const child = (this.#child = spawn(program, args, { detached: true }));
    this.#gone = new Promise<string>((resolve) => {
      const status = () => `ended with status ${child.signalCode ?? child.exitCode}`;
      child.on('error', (error) => resolve(`can't be run (${error.message}); install it, or give \`command\``));
      child.on('close', () => resolve(status()));
      child.on('exit', () => setTimeout(() => resolve(status()), LAST_OUTPUT_MS).unref());
    }).then((cause) => {
      for (const stream of [child.stdin, child.stdout, child.stderr]) stream?.destroy();
      listener.ended(this.failure(cause));
    });
    // The exit tells why a write failed.
    child.stdin?.on('error', () => {});
    child.stderr?.setEncoding('utf8').on('data', (text) => (this.#tail = (this.#tail + text).slice(-TAIL_CHARACTERS)));
    let parts: Buffer[] = [];
    let length = 0;
    child.stdout?.on('data', (bytes: Buffer) => {
      for (let end; (end = bytes.indexOf(10)) >= 0; bytes = bytes.subarray(end + 1)) {
        const line = Buffer.concat([...parts, bytes.subarray(0, end)]).toString();
        [parts, length] = [[], 0];
        listener.line(line);
      }
      if ((length += bytes.length) > MAX_LINE_BYTES) child.kill('SIGKILL');
      else parts.push(bytes);
    });
  }

  get unsentBytes(): number {
    return this.#child.stdin.writableLength;
  }

  write(line: string): void {
    if (this.#child.stdin?.writable) this.#child.stdin.write(`${line}\n`);
  }

  setPaused(isPaused: boolean): void {
    if (isPaused) this.#child.stdout.pause();
    else this.#child.stdout.resume();
  }

  /** An idle server must not keep the program from ending. */
  setKeepsAlive(isKept: boolean): void {
    // Bun counts the calls of `ref`, so each needs its own `unref`.
    if (isKept === this.#isKept) return;
    this.#isKept = isKept;
    const { stdin, stdout, stderr } = this.#child;
    for (const handle of [this.#child, stdin, stdout, stderr] as Array<{ ref?(): void; unref?(): void } | object>) {
      if (handle && 'ref' in handle) handle[isKept ? 'ref' : 'unref']?.();
    }
  }

  /** Ends the server, and waits for that. */
  async stop(): Promise<void> {
    this.setPaused(false);
    this.setKeepsAlive(true);
    this.#child.stdin?.end();
    // The end of input reaches a server behind `ssh` too. The signals are for one that does not heed it.
    const timers = [
      setTimeout(() => this.#child.kill('SIGTERM'), LAST_OUTPUT_MS),
      setTimeout(() => this.#child.kill('SIGKILL'), EXIT_MS),
    ];
    await this.#gone;
    timers.forEach(clearTimeout);
  }

  failure(cause: string): EvalcellError {
    const tail = this.#tail.trim();
    return new EvalcellError(`the server \`${this.#name}\` ${cause}${tail && `\nIts last output:\n${tail}`}`, 'server');
  }
}
