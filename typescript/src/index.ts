// Persistent, notebook-like code cells: a client of `evalcell serve`, for Node and Bun.

export { EvalcellError, ToolError } from './errors.js';
export type * from './protocol.js';
export type { Chunk, Control } from './request.js';
export { Server, type ServerOptions } from './server.js';
export {
  type EvalOptions,
  type ExecOptions,
  type ForkOptions,
  type InKernel,
  type OpenOptions,
  Session,
} from './session.js';
export type { Approver, CallContext, Tool } from './tools.js';
