// The conversation with one server, which any number of sessions can share.

import { EvalcellError, fromFault, toFault } from './errors.js';
import { parse, stringify } from './json.js';
import { ServerProcess } from './process.js';
import { findProgram } from './program.js';
import { type ToolCall, VERSION } from './protocol.js';
import { type Control, Request } from './request.js';
import type { Toolbox } from './tools.js';

const MAX_LINE_BYTES = 128 << 20;
const MAX_UNSENT_BYTES = 512 << 20;
/** With this much unread, a cell waits for its callback, unless that would hold up other requests. */
const WAIT_CHARACTERS = 1 << 20;

export interface ServerOptions {
  /** Starts the server in another way, such as `['ssh', 'host', 'evalcell', 'serve']`. */
  command?: readonly string[];
  /** How long it has to answer. The default is a minute. */
  ready_timeout_ms?: number;
}

/** A running `evalcell serve`, for sessions to share. */
export class Server {
  /** @internal By the name of the session. */
  readonly toolboxes = new Map<string, Toolbox>();
  readonly #process: ServerProcess;
  readonly #requests = new Map<number, Request>();
  readonly #calls = new Map<number, AbortController>();
  #lastId = 0;
  #failure?: EvalcellError;
  #stopped?: Promise<void>;

  private constructor(command: readonly string[]) {
    this.#process = new ServerProcess(command, {
      line: (text) => this.#receive(text),
      ended: (error) => this.#fail(error),
    });
  }

  static async start({ command, ready_timeout_ms = 60_000 }: ServerOptions = {}): Promise<Server> {
    if (command && !(Array.isArray(command) && command.length)) {
      throw new EvalcellError('`command` is a list of a program and its arguments', 'invalid_params');
    }
    const server = new Server(command ?? [findProgram(), 'serve']);
    const giveUp = (cause: string) => server.#fail(server.#process.failure(cause));
    const late = 'did not answer in time; check that its command is `evalcell serve`';
    const timer = setTimeout(giveUp, ready_timeout_ms, late);
    const greeting = await server.send('hello', {}).finally(() => clearTimeout(timer));
    if (greeting?.protocol === VERSION) return server;
    throw giveUp('speaks another version of the protocol; install the same release of evalcell on both sides');
  }

  /** Ends the server and its sessions. */
  async close(): Promise<void> {
    this.#fail(new EvalcellError('the server has been closed', 'server'));
    await this.#stopped;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal The request is written before this returns, so calls keep their order. `running` has its id meanwhile. */
  async send(method: string, params: object, control: Control = {}, running?: Set<number>): Promise<any> {
    control.signal?.throwIfAborted();
    if (this.#failure) throw this.#failure;
    if (this.#process.unsentBytes > MAX_UNSENT_BYTES) {
      throw new EvalcellError('the server is not taking its requests; wait for some replies', 'too_many');
    }
    const id = ++this.#lastId;
    this.#write({ id, method, params });
    const abandoned = () => void this.send('cancel', { id, abandon: true }).catch(() => {});
    const request = new Request(control, { abandoned, read: () => this.#regulate() });
    this.#requests.set(id, request);
    this.#regulate();
    running?.add(id);
    return request.result.finally(() => running?.delete(id));
  }

  #write(message: object): void {
    const line = stringify({ jsonrpc: '2.0', ...message });
    if (Buffer.byteLength(line) > MAX_LINE_BYTES) {
      throw new EvalcellError(
        `a message has at most ${MAX_LINE_BYTES} bytes; pass large data through a file`,
        'invalid_params',
      );
    }
    this.#process.write(line);
  }

  #regulate(): void {
    if (this.#failure) return;
    const [first] = this.#requests.values();
    this.#process.setPaused(this.#requests.size === 1 && first.unread > WAIT_CHARACTERS);
    this.#process.setKeepsAlive(this.#requests.size > 0);
  }

  #receive(line: string): void {
    let message;
    try {
      message = parse(line);
    } catch {
      return; // It is a wrapper's own output, such as a login banner.
    }
    const { id, method, params, result, error } = message ?? {};
    if (method === 'tool' || method === 'approve') {
      void this.#answer(id, method, params);
    } else if (method === 'tool_cancelled') {
      this.#calls.get(params.call_id)?.abort();
    } else if (method === 'output') {
      this.#requests.get(params.id)?.add({ stream: params.stream, text: params.text });
    } else if (!method) {
      if (error) this.#requests.get(id)?.fail(fromFault(error));
      else this.#requests.get(id)?.succeed(result);
      this.#requests.delete(id);
    }
    this.#regulate();
  }

  async #answer(id: unknown, method: 'tool' | 'approve', call: ToolCall): Promise<void> {
    const controller = new AbortController();
    this.#calls.set(call.call_id, controller);
    try {
      const toolbox = this.toolboxes.get(call.session ?? '');
      if (!toolbox) throw new Error('the session is closed');
      this.#write({ id, result: (await toolbox[method](call, controller.signal)) ?? null });
    } catch (thrown) {
      try {
        this.#write({ id, error: toFault(thrown) });
      } catch (unsendable) {
        this.#write({ id, error: toFault(unsendable) });
      }
    } finally {
      if (this.#calls.get(call.call_id) === controller) this.#calls.delete(call.call_id);
    }
  }

  #fail(error: EvalcellError): EvalcellError {
    if (this.#failure) return this.#failure;
    this.#failure = error;
    for (const request of this.#requests.values()) request.fail(error);
    for (const call of this.#calls.values()) call.abort(error);
    this.#requests.clear();
    this.#stopped = this.#process.stop();
    return error;
  }
}
