// An `eval` tool for the AI SDK, in which the agent's other tools are functions.

import { AsyncLocalStorage } from 'node:async_hooks';
import {
  type Tool as AiTool,
  type ToolApprovalConfiguration,
  type ToolApprovalStatus,
  type ToolSet,
  asSchema,
  jsonSchema,
} from 'ai';
import { EvalcellError, ToolError } from './errors.js';
import type { ModelImage, Status } from './protocol.js';
import type { Session } from './session.js';
import type { CallContext, Tool } from './tools.js';

const DESCRIPTION =
  'Run a cell of code. Variables and functions last from call to call, apart for each `lang`. ' +
  'You get what it prints, its last expression, and its plots as images.';
const CALLING = 'These tools are functions: `await tools.name({a: 1})` in JavaScript, and `tools.name(a=1)` in Python.';
/** A model has no way to ask for that. */
const REUSE_ADVICE = /\n\[.*`reuse_calls`.*\]/;

export interface CodeToolOptions {
  /** Tools of the AI SDK for cells to call, beside the session's own. */
  tools?: ToolSet;
  /** As for `generateText`, whose own settings a tool can't see. `user-approval` asks the session's approver. */
  toolApproval?: ToolApprovalConfiguration<ToolSet, any>;
  toolsContext?: Record<string, any>;
  runtimeContext?: unknown;
  /** The kernels to offer, of which the first is the default. */
  langs?: readonly string[];
}

export interface CodeInput {
  code: string;
  lang?: string;
}

export interface CodeResult {
  status: Status;
  /** The outcome, as bounded text for a model. */
  text: string;
  images: ModelImage[];
}

type ExecuteOptions = Parameters<NonNullable<ToolSet[string]['execute']>>[1];

/** The last cell of each session. The next waits for it, since each brings its own tools and context. */
const turns = new WeakMap<Session, Promise<unknown>>();
/** The session whose cell waits for the tool that is running. */
const waiting = new AsyncLocalStorage<Session>();

function signature(name: string, description: unknown, schema: any): string {
  const parameter = ([key, about]: [string, any]) =>
    `${key}${schema.required?.includes(key) ? '' : '?'}: ${about?.type ?? 'any'}`;
  const summary = typeof description === 'string' ? description.trim().split('\n')[0] : '';
  return `- ${name}({${Object.entries(schema?.properties ?? {})
    .map(parameter)
    .join(', ')}}) ${summary}`.trim();
}

function verdictOf(status: ToolApprovalStatus): boolean | string | undefined {
  const { type = 'approved', reason } = typeof status === 'object' ? status : { type: status, reason: undefined };
  if (type === 'user-approval') return undefined;
  return type === 'approved' || type === 'not-applicable' || (reason ?? false);
}

async function lastOf(result: any): Promise<unknown> {
  if (!result?.[Symbol.asyncIterator]) return result;
  let last;
  for await (last of result);
  return last;
}

/**
 * Gives a model cells in `session`.
 *
 * Only QuickJS, which has no files or network, is offered unless the session has a `sandbox` option, even `false`.
 */
export function codeTool(session: Session, given: CodeToolOptions = {}): AiTool<CodeInput, CodeResult> {
  const { tools = {}, langs, toolApproval, toolsContext = {}, runtimeContext } = given;
  const { sandbox, enabled_kernels } = session.given.options;
  const offered =
    langs ??
    (sandbox === undefined || sandbox === null ? ['js'] : (enabled_kernels ?? ['js', 'python', 'node', 'bash']));
  const added = Object.entries(tools).filter(([, tool]) => tool.execute);
  let current: ExecuteOptions;

  const adapt = async ([name, tool]: [string, ToolSet[string]]): Promise<Tool> => {
    const schema = asSchema(tool.inputSchema as any);
    const rule = typeof toolApproval === 'function' ? toolApproval : toolApproval?.[name];
    const prepare = async (args: unknown, { signal, call_id }: CallContext): Promise<[unknown, ExecuteOptions]> => {
      const checked = (await schema.validate?.(args)) ?? { success: true as const, value: args };
      if (!checked.success) throw new ToolError(checked.error.message, { kind: 'invalid_args', refused: true });
      const toolCallId = `${current.toolCallId}-${call_id}`;
      return [checked.value, { ...current, toolCallId, abortSignal: signal, context: toolsContext[name] }];
    };
    const statusOf = async (input: unknown, options: ExecuteOptions): Promise<ToolApprovalStatus> => {
      if (typeof toolApproval === 'function') {
        const toolCall = { type: 'tool-call' as const, toolName: name, toolCallId: options.toolCallId, input };
        return toolApproval({ toolCall, tools, toolsContext, runtimeContext, messages: options.messages });
      }
      if (typeof rule === 'function')
        return (rule as Function)(input, { ...options, toolContext: options.context, runtimeContext });
      const { needsApproval } = tool;
      const asks = async () =>
        typeof needsApproval === 'function' ? (needsApproval as Function)(input, options) : needsApproval;
      return rule ?? ((await asks()) ? 'user-approval' : 'approved');
    };
    return {
      name,
      description: typeof tool.description === 'string' ? tool.description : undefined,
      inputSchema: await schema.jsonSchema,
      parallel: true,
      approval: Boolean(rule ?? tool.needsApproval),
      decide: async (args, context) => verdictOf(await statusOf(...(await prepare(args, context)))),
      async execute(args, context) {
        const prepared = await prepare(args, context);
        return waiting.run(session, async () => lastOf(await (tool.execute as Function)(...prepared)));
      },
    };
  };
  let adapted: Promise<Tool[]> | undefined;

  async function run({ code, lang = offered[0] }: CodeInput, options: ExecuteOptions): Promise<CodeResult> {
    // The model's input is not checked against the schema.
    if (!offered.includes(lang)) throw new EvalcellError(`lang: use one of ${offered.join(', ')}`, 'unknown_kernel');
    current = options;
    const before = session.given.tools;
    if (added.length) {
      const own = await (adapted ??= Promise.all(added.map(adapt)));
      await session.setTools([...before.filter(({ name }) => !own.some((tool) => tool.name === name)), ...own]);
    }
    try {
      const outcome = await session.eval(code, { lang, signal: options.abortSignal, render: true, images: true });
      return {
        status: outcome.status,
        text: (outcome.rendered ?? '').replace(REUSE_ADVICE, ''),
        images: outcome.images ?? [],
      };
    } finally {
      // Another agent may share the session, and must not get these.
      if (added.length) await session.setTools(before).catch(() => {});
    }
  }

  const lines = [
    ...session.given.tools.map((tool) => signature(tool.name, tool.description, tool.inputSchema)),
    ...added.map(([name, tool]) => signature(name, tool.description, asSchema(tool.inputSchema as any).jsonSchema)),
  ];
  return {
    description: [DESCRIPTION, ...(lines.length ? [CALLING, ...lines] : [])].join('\n'),
    inputSchema: jsonSchema<CodeInput>({
      type: 'object',
      properties: {
        code: { type: 'string' },
        lang: { type: 'string', enum: [...offered], description: `The default is ${offered[0]}. js is QuickJS.` },
      },
      required: ['code'],
    }),
    async execute(input: CodeInput, options: ExecuteOptions) {
      if (waiting.getStore() === session)
        throw new EvalcellError('a cell is waiting for this tool, so no other can run', 'unsupported');
      const result = (turns.get(session) ?? Promise.resolve()).then(() => run(input, options));
      turns.set(
        session,
        result.catch(() => {}),
      );
      return result;
    },
    toModelOutput({ output: { text, images } }: { output: CodeResult }) {
      const pictures = images.map(({ base64, mime_type }) => ({
        type: 'file' as const,
        data: { type: 'data' as const, data: base64 },
        mediaType: mime_type,
      }));
      return pictures.length
        ? { type: 'content', value: [{ type: 'text', text }, ...pictures] }
        : { type: 'text', value: text };
    },
  };
}
