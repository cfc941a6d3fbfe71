// Functions as tools, and how their calls are answered.

import { EvalcellError } from './errors.js';
import type { ToolCall, ToolSpec, Verdict } from './protocol.js';

export interface CallContext extends Omit<ToolCall, 'args'> {
  /** Fires if nobody waits for the answer any more. */
  signal: AbortSignal;
}

/** A function that cells can call. `docs/reference/tools.md` explains the switches. */
export interface Tool<Args = any> extends Omit<ToolSpec, 'input_schema' | 'output_schema'> {
  /** A JSON Schema that the arguments must fit. */
  inputSchema?: object;
  outputSchema?: object;
  execute(args: Args, context: CallContext): unknown;
  /** With `approval`, it decides before the session's approver, which is asked only if this gives `undefined`. */
  decide?(args: Args, context: CallContext): Promise<boolean | string | undefined>;
}

/** Gives true to approve a call, and else false or a reason. */
export type Approver = (call: ToolCall & { signal: AbortSignal }) => boolean | string | PromiseLike<boolean | string>;

export function specOf(tool: Tool): ToolSpec {
  const { execute, decide: _, inputSchema, outputSchema, ...rest } = tool;
  if (typeof execute !== 'function')
    throw new EvalcellError(`the tool \`${tool.name}\` has no \`execute\``, 'invalid_params');
  if (inputSchema && '~standard' in inputSchema && !Object.hasOwn(inputSchema, '$schema')) {
    const message = `the \`inputSchema\` of \`${tool.name}\` must be a JSON Schema, such as z.toJSONSchema gives`;
    throw new EvalcellError(message, 'invalid_params');
  }
  return { ...rest, input_schema: inputSchema, output_schema: outputSchema };
}

/** One session's tools. */
export class Toolbox {
  /** It keeps those that have been taken away, since an earlier cell may still call one. */
  known: ReadonlyMap<string, Tool>;

  constructor(
    public offered: readonly Tool[],
    readonly approver?: Approver,
  ) {
    this.known = new Map(offered.map((tool) => [tool.name, tool]));
  }

  tool({ args, ...call }: ToolCall, signal: AbortSignal): unknown {
    const tool = this.known.get(call.name);
    if (!tool) throw new Error(`this client has no tool \`${call.name}\``);
    return tool.execute(args, { ...call, signal });
  }

  async approve(call: ToolCall, signal: AbortSignal): Promise<Verdict> {
    const decided = await this.known.get(call.name)?.decide?.(call.args, { ...call, signal });
    const verdict = decided ?? (this.approver ? await this.approver({ ...call, signal }) : 'there is no approver');
    return { approved: verdict === true, reason: typeof verdict === 'string' ? verdict : null };
  }
}
