// Every method of a session.

import { randomUUID } from 'node:crypto';
import { EvalcellError } from './errors.js';
import type * as protocol from './protocol.js';
import type { Control } from './request.js';
import { Server, type ServerOptions } from './server.js';
import { type Approver, type Tool, Toolbox, specOf } from './tools.js';

const LANG = 'js';
/** A large file crosses in parts of this size, so that the server never holds it whole. */
const FILE_PART_BYTES = 4 << 20;

/** The options are those of `docs/reference/options.md`, by the same names. */
export interface OpenOptions extends protocol.Options, ServerOptions {
  tools?: readonly Tool[];
  /** Gets each call that needs consent. */
  approver?: Approver;
  /** Without it, the session starts a server of its own. */
  server?: Server;
  /** With `state_dir`, the variables are kept under this, or else under `default`. */
  name?: string;
}

export interface EvalOptions extends Control, Partial<Omit<protocol.Eval, 'session' | 'code' | 'stream'>> {}

export interface ExecOptions extends Control, Pick<protocol.Exec, 'cwd' | 'env' | 'timeout_ms'> {
  stdin?: string | Uint8Array;
}

export interface ForkOptions extends Pick<protocol.Fork, 'cwd' | 'private' | 'files'> {
  name?: string;
}

/** The kernel that a method is for. The default is `js`, which is QuickJS. */
export interface InKernel {
  lang?: string;
}

/** What a session's forks share with it. */
interface Family {
  server: Server;
  /** The server closes with its last session. */
  ownsServer: boolean;
  options: protocol.Options;
}

type Method = keyof protocol.Results;

const base64 = (bytes: Uint8Array) => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString('base64');

/** A set of kernels whose variables persist from cell to cell. Requests take effect in the order of the calls. */
export class Session {
  /** For a fork, the variables that it lacks. */
  skipped: protocol.Skipped[] = [];
  readonly #family: Family;
  readonly #toolbox: Toolbox;
  readonly #running = new Set<number>();
  #closed?: Promise<void>;
  /** While a file crosses in parts, later requests wait for this. */
  #transfer?: Promise<unknown>;

  private constructor(
    readonly name: string,
    family: Family,
    toolbox: Toolbox,
  ) {
    if (family.server.toolboxes.has(name)) {
      throw new EvalcellError(
        `the session \`${name}\` is open; close it first, or choose another name`,
        'session_exists',
      );
    }
    family.server.toolboxes.set(name, toolbox);
    [this.#family, this.#toolbox] = [family, toolbox];
  }

  static async open(given: OpenOptions = {}): Promise<Session> {
    const { tools = [], approver, server: shared, command, ready_timeout_ms, name, ...options } = given;
    if (shared && command) throw new EvalcellError('give `server` or `command`, not both', 'invalid_params');
    const specs = tools.map(specOf);
    const server = shared ?? (await Server.start({ command, ready_timeout_ms }));
    // A random name could never be opened again.
    const ownName = name || (options.state_dir ? 'default' : randomUUID());
    const session = new Session(ownName, { server, ownsServer: !shared, options }, new Toolbox(tools, approver));
    await session.#opened(session.#ask('open', { ...options, tools: specs }));
    return session;
  }

  async #opened<T>(opening: Promise<T>): Promise<T> {
    try {
      return await opening;
    } catch (error) {
      await this.#leave();
      throw error;
    }
  }

  async #leave(): Promise<void> {
    const { server, ownsServer } = this.#family;
    server.toolboxes.delete(this.name);
    if (ownsServer && !server.toolboxes.size) await server.close();
  }

  /** Starts `work` after the files that are crossing. If it `isTransfer`, later work waits for its end. */
  async #inTurn<T>(work: () => Promise<T>, isTransfer = false): Promise<T> {
    if (this.#closed) throw new EvalcellError('the session is closed; open a new one', 'unknown_session');
    const before = this.#transfer;
    const result = before ? before.then(work) : work();
    const awaited = isTransfer ? result : before;
    const release = () => this.#transfer === own && (this.#transfer = undefined);
    const own: Promise<unknown> | undefined = (this.#transfer = awaited?.then(release, release));
    return result;
  }

  #ask<M extends Method>(method: M, params: object = {}, control?: Control): Promise<protocol.Results[M]> {
    return this.#inTurn(() => this.#send(method, params, control));
  }

  #send<M extends Method>(method: M, params: object, control?: Control): Promise<protocol.Results[M]> {
    const whole = { ...params, session: this.name, ...(control && { stream: Boolean(control.onOutput) }) };
    return this.#family.server.send(method, whole, control, control && this.#running);
  }

  /** @internal */
  get given(): { options: protocol.Options; tools: readonly Tool[] } {
    return { options: this.#family.options, tools: this.#toolbox.offered };
  }

  /** Runs a cell. One that fails gives an outcome too. */
  eval(code: string, { signal, onOutput, lang = LANG, ...params }: EvalOptions = {}): Promise<protocol.Outcome> {
    return this.#ask('eval', { ...params, lang, code }, { signal, onOutput });
  }

  /** Runs a command beside the cells: a list is a program with its arguments, and a string is for the shell. */
  exec(line: string | readonly string[], options: ExecOptions = {}): Promise<protocol.CommandOutcome> {
    const { signal, onOutput, stdin, ...params } = options;
    const input = stdin instanceof Uint8Array ? { stdin_base64: base64(stdin) } : { stdin };
    const what = typeof line === 'string' ? { command: line } : { argv: line };
    return this.#ask('exec', { ...params, ...input, ...what }, { signal, onOutput });
  }

  /** Reads a file with a cell's rights. One of over `max_bytes`, by default 1 GiB, is an error. */
  readFile(path: string, { max_bytes = 1 << 30 } = {}): Promise<Buffer> {
    return this.#inTurn(() => this.#readParts(path, max_bytes), true);
  }

  async #readParts(path: string, max_bytes: number): Promise<Buffer> {
    const parts = [];
    for (let offset = 0; offset <= max_bytes;) {
      const length = Math.min(FILE_PART_BYTES, max_bytes + 1 - offset);
      const part = Buffer.from((await this.#send('read_file', { path, offset, length })).base64, 'base64');
      parts.push(part);
      if (part.length < length) return Buffer.concat(parts);
      offset += length;
    }
    throw new EvalcellError(
      `EFBIG: can't read ${path}: it has more than ${max_bytes} bytes; raise \`max_bytes\``,
      'io',
    );
  }

  /** Writes a file with a cell's rights, and makes the folders above it. Text is written as UTF-8. */
  writeFile(path: string, data: Uint8Array | string): Promise<void> {
    return this.#inTurn(() => this.#writeParts(path, typeof data === 'string' ? Buffer.from(data) : data), true);
  }

  async #writeParts(path: string, bytes: Uint8Array): Promise<void> {
    for (let start = 0; start === 0 || start < bytes.length; start += FILE_PART_BYTES) {
      const part = base64(bytes.subarray(start, start + FILE_PART_BYTES));
      await this.#send('write_file', { path, base64: part, append: start > 0 });
    }
  }

  /** Cancels the running commands, and the running and queued cells, whose callers get their outcomes. */
  async cancel(): Promise<void> {
    // A cell that waits behind a file has no id yet.
    if (this.#transfer) await this.#transfer;
    await Promise.all([...this.#running].reverse().map((id) => this.#family.server.send('cancel', { id })));
  }

  /** Discards the variables of one kernel, or with no `lang` of all. */
  async reset({ lang }: InKernel = {}): Promise<void> {
    await this.#ask('reset', { lang });
  }

  /** Ends its kernels, and the server if that was its own and no fork uses it. It throws only if a last save failed. */
  close(): Promise<void> {
    const unlessGone = (error: EvalcellError) => (error.kind === 'io' ? Promise.reject(error) : undefined);
    return (this.#closed ??= this.#ask('close')
      .then(() => {}, unlessGone)
      .finally(() => this.#leave()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** The server's version, protocol and methods. */
  hello(): Promise<protocol.Greeting> {
    return this.#ask('hello');
  }

  /** Each session of the server, with its running kernels. */
  async sessions(): Promise<protocol.SessionInfo[]> {
    return (await this.#ask('sessions')).sessions;
  }

  /** Each kernel, started on trial. */
  async kernels(): Promise<protocol.KernelInfo[]> {
    return (await this.#ask('kernels')).kernels;
  }

  /** The definitions of the tools that cells can call. */
  async tools(): Promise<protocol.ToolSpec[]> {
    return (await this.#ask('tools')).tools;
  }

  /** Replaces the tools for later cells. */
  async setTools(tools: readonly Tool[]): Promise<void> {
    const { known } = this.#toolbox;
    // A running cell keeps its definitions, such as that a name needs no approval.
    if (this.#running.size && tools.some(({ name, execute }) => (known.get(name)?.execute ?? execute) !== execute)) {
      throw new EvalcellError("a tool's name can't be given to another function while a cell runs", 'unsupported');
    }
    const specs = tools.map(specOf);
    this.#toolbox.known = new Map([...known, ...tools.map((tool) => [tool.name, tool] as const)]);
    try {
      await this.#ask('set_tools', { tools: specs });
      this.#toolbox.offered = tools;
    } catch (error) {
      this.#toolbox.known = known;
      throw error;
    }
  }

  /** Calls one tool with no cell, under the same rules. A failure throws a `ToolError`. */
  async call(name: string, args: unknown = {}): Promise<any> {
    return (await this.#ask('call', { name, args })).value;
  }

  /** Text for a model's prompt: how to use the kernel, its limits, and the tools. */
  async instructions({ lang = LANG, max_chars }: InKernel & { max_chars?: number } = {}): Promise<string> {
    return (await this.#ask('instructions', { lang, max_chars })).text;
  }

  /** The user's variables, sorted. */
  async inspect({ lang = LANG }: InKernel = {}): Promise<protocol.Variable[]> {
    return (await this.#ask('inspect', { lang })).variables;
  }

  /** One variable of plain data. */
  async get(name: string, { lang = LANG }: InKernel = {}): Promise<any> {
    return (await this.#ask('get', { name, lang })).value;
  }

  /** Assigns plain data to a variable. */
  async set(name: string, value: unknown, { lang = LANG }: InKernel = {}): Promise<void> {
    await this.#ask('set', { name, value, lang });
  }

  /** Copies a variable of plain data from one kernel to another. */
  async copy(name: string, kernels: { from: string; to: string }): Promise<void> {
    await this.#ask('copy', { name, ...kernels });
  }

  /** Saves the variables in a file on the server's machine. */
  snapshot(path: string, { lang = LANG }: InKernel = {}): Promise<protocol.Saved> {
    return this.#ask('snapshot', { path, lang });
  }

  /** Brings a snapshot's variables back, which runs code from it. With `replace`, the others go. */
  restore(path: string, { lang = LANG, replace }: InKernel & { replace?: boolean } = {}): Promise<protocol.Restored> {
    return this.#ask('restore', { path, lang, replace });
  }

  /** A new session on the same server, which begins with this one's variables, options and tools. */
  async fork({ name, ...params }: ForkOptions = {}): Promise<Session> {
    const fork = new Session(
      name || randomUUID(),
      this.#family,
      new Toolbox(this.#toolbox.offered, this.#toolbox.approver),
    );
    fork.#toolbox.known = this.#toolbox.known;
    fork.skipped = (await fork.#opened(this.#ask('fork', { ...params, into: fork.name, temporary: !name }))).skipped;
    return fork;
  }

  /** Applies the files that this fork has changed to its parent's folder: all, or with the error `conflict` none. */
  merge(): Promise<protocol.Merged> {
    return this.#ask('merge');
  }

  /** Takes back the latest cells, with their files and Python's variables. It needs the option `history`. */
  undo({ cells }: { cells?: number } = {}): Promise<protocol.Undone> {
    return this.#ask('undo', { cells });
  }

  /** Brings back what the last `undo` took. */
  redo(): Promise<protocol.Undone> {
    return this.#ask('redo');
  }

  /** Writes the cells as a notebook, Markdown or a script, relative to `cwd`. Gives their number. */
  async export(path: string): Promise<number> {
    return (await this.#ask('export', { path })).cells;
  }
}
