// Why a request could not run. A cell that ran and failed is an outcome, not an exception.

/** A request could not run. */
export class EvalcellError extends Error {
  override name = 'EvalcellError';

  constructor(
    message: string,
    /** Its category, as `evalcell serve` names it, or `server` if the server is missing or has ended. */
    readonly kind: string,
  ) {
    super(message);
  }
}

/** A tool call failed. `Session.call` throws it, and a tool can, to say more than its message. */
export class ToolError extends EvalcellError {
  override name = 'ToolError';
  /** The tool's own category. */
  readonly code: unknown;
  /** The call changed nothing. */
  readonly refused: boolean;
  /** It ends the cell, which can't catch it. */
  readonly fatal: boolean;

  constructor(message: string, more: { code?: unknown; refused?: boolean; fatal?: boolean; kind?: string } = {}) {
    super(message, more.kind ?? 'failed');
    this.code = more.code ?? null;
    this.refused = more.refused ?? false;
    this.fatal = more.fatal ?? false;
  }
}

export interface Fault {
  code: number;
  message: string;
  data?: { kind?: string; code?: unknown; refused?: boolean; fatal?: boolean };
}

export function fromFault({ message, data = {} }: Fault): EvalcellError {
  return 'code' in data ? new ToolError(message, data) : new EvalcellError(message, data.kind ?? 'unknown');
}

/** What a tool threw, as the error of a reply. */
export function toFault(thrown: unknown): Fault {
  if (thrown instanceof ToolError) {
    const { code, refused, fatal, kind } = thrown;
    const known = kind === 'invalid_args' ? { kind } : {};
    return { code: -32000, message: thrown.message, data: { code, refused, fatal, ...known } };
  }
  try {
    return { code: -32000, message: String(thrown).slice(0, 16_000) };
  } catch {
    return { code: -32000, message: 'the tool threw a value that has no text' };
  }
}
