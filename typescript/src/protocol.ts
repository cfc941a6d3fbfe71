// The protocol's types. `scripts/generate_typescript.py` writes this file, so don't edit it.

export const VERSION = 2;

export type Empty = Record<string, any>;

export interface Greeting {
  version: string;
  protocol: number;
  methods: Array<string>;
}

export interface InSession {
  session?: string | null;
  lang?: string | null;
}

export interface KernelList {
  kernels: Array<KernelInfo>;
}

/** A kernel that a session knows, and whether it can start. */
export interface KernelInfo {
  /** The name that outcomes give. */
  name: string;
  /** The language of its cells. */
  language: string;
  /** Whether it started, or for a Jupyter kernel, whether its program is there. */
  available: boolean;
  /** Its interpreter's version. */
  version?: string | null;
  /** Its interpreter's program. */
  path?: string | null;
  /** Why it did not start, and the cure. */
  reason?: string | null;
  /** Its optional behaviours. */
  capabilities: Array<Capability>;
}

/** A behaviour that only some kernels have. */
export type Capability = 'interrupt' | 'checkpoint' | 'variables' | 'resume' | 'fork' | 'sandbox' | 'stdin';

/** A tool's definition. */
export interface ToolSpec {
  /** The name that cells use to call the tool. */
  name: string;
  /** What the tool does, for a model to read. */
  description?: string | null;
  /** A JSON Schema that arguments must fit before the tool runs. */
  input_schema?: any;
  /** A JSON Schema of the result. It is shown to the model, but not enforced. */
  output_schema?: any;
  /** Lets calls of this tool run at the same time as other parallel calls. */
  parallel?: boolean;
  /** Makes each call wait for the approver. */
  approval?: boolean;
  /** Also defines the tool as a global function, without the `tools.` prefix. */
  global?: boolean;
  /** Makes calls from JavaScript block, so that they need no `await`. */
  sync?: boolean;
}

/** Settings for one kernel, as an entry of the `kernels` option. */
export interface KernelOptions {
  driver?: string | null;
  command?: Command | null;
  env?: Record<string, string | null>;
}

/** A program and its arguments. A lone string is a program with no arguments. */
export type Command = string | Array<string>;

/** What sandboxed kernels may use. They can always use `cwd`, a private `TMPDIR`, their own servers on loopback, and the programs on `PATH`. `docs/reference/security.md` says what it stops, and what it doesn't. */
export interface SandboxOptions {
  read?: Array<string>;
  write?: Array<string>;
  hosts?: Array<string>;
  network?: boolean;
  install?: boolean;
}

export interface Eval {
  session?: string | null;
  /** A kernel, or an alias of one. */
  lang: string;
  /** The cell. */
  code: string;
  /** Overrides the session's. */
  timeout_ms?: number | null;
  /** Sends all output before the reply, as `output` notifications. */
  stream?: boolean | null;
  /** Parses the cell as TypeScript. */
  typescript?: boolean | null;
  /** Python: rolls the cell back unless it ends as `ok`. */
  atomic?: boolean | null;
  /** Runs the cell in a new kernel that is then thrown away. The session's state is `kept`. */
  fresh?: boolean | null;
  /** Adds the names that the cell added, rebound and removed to the outcome. */
  changes?: boolean | null;
  /** When retrying a failed cell, reuses the results of its tool calls that succeeded. */
  reuse_calls?: boolean | null;
  /** Adds `rendered`, the outcome as text for a model. */
  render?: boolean | null;
  /** Adds `images`: the cell's pictures, checked and scaled for a model. */
  images?: boolean | null;
  /** JSON, which is assigned to the variable `inputs` first. */
  inputs?: any;
  /** Python and Bash: text for the cell's standard input. */
  stdin?: string | null;
}

/** How a cell ended, and what it left. `rendered` is its text for a model, if that was asked for. */
export interface Outcome {
  /** The kernel's own name, whichever alias the cell used. */
  kernel: string;
  /** The cell's number in this kernel. It starts at 1 and continues across restarts. */
  cell: number;
  /** How the cell ended. */
  status: Status;
  /** What happened to the kernel's variables. */
  state: State;
  /** Set if the variables were lost before this cell, other than by `reset`, and no earlier outcome reported that. */
  restarted?: Restarted | null;
  /** The value of the last expression. It is absent if there is none, or it is `None` or `undefined`. */
  value?: Value | null;
  /** What the cell and its children wrote to standard output. Bytes that are not UTF-8 become U+FFFD. The middle is cut if it is too long, beginning with what a progress bar has drawn over. */
  stdout: string;
  /** What the cell wrote to standard error. The start is cut if it is too long. */
  stderr: string;
  /** The last 16 KiB of any output that arrived while no cell was running. */
  background: string;
  /** How many bytes were cut by the size limits. */
  omitted: Omitted;
  /** Why the cell failed. It is set for every status except `Status::Ok`. */
  error?: CellError | null;
  /** Messages that the caller should see, such as which variables a rollback could not restore. */
  notes: Array<string>;
  /** MIME bundles, as in Jupyter, with binary data in base64. */
  displays?: Array<Record<string, any>>;
  /** For each display, how many bytes of standard output came before it. */
  display_offsets?: Array<number>;
  /** Where standard error came among standard output: for each stretch, how many bytes of each came before it. */
  stderr_offsets?: Array<Array<number>>;
  /** Whether the cell ended by `sys.exit`, `process.exit` or `exit`. */
  exited?: boolean;
  /** The cell's tool calls, in order. The host records them, so a cell can't forge one. */
  calls: Array<CallRecord>;
  /** The finisher that ended the cell. */
  finish?: Finish | null;
  /** The variables that the cell changed, if `changes` was set. */
  changes?: Changes | null;
  /** The files that the cell added, changed and removed. It is there only with the `history` option. */
  files?: FileChanges | null;
  /** The files in `spill_dir` that hold the full text of output that was cut. */
  spill?: Spill | null;
  /** The cell's running time, not counting time in the queue or kernel start-up. */
  duration_ms: number;
  rendered?: string | null;
  images?: Array<ModelImage> | null;
}

/** How a cell ended. */
export type Status = 'ok' | 'error' | 'timeout' | 'cancelled' | 'limit' | 'crashed';

/** What happened to a kernel's variables during a cell. */
export type State = 'kept' | 'rolled_back' | 'lost';

/** Reports a loss of variables that no earlier outcome reported. */
export interface Restarted {
  /** Why the earlier kernel ended. */
  reason: string;
}

/** The value of a cell's last expression. */
export interface Value {
  /** Python's `repr`, or what Node's `util.inspect` prints. */
  text: string;
  /** The value itself, if all of it is plain data within `max_value_bytes`. */
  json?: any;
}

/** How many bytes were cut by the size limits. A line in the text marks each cut, and does not count in its limit. */
export interface Omitted {
  /** Exactly how much is missing from the middle of `stdout`. */
  stdout: number;
  /** Exactly how much is missing from the start of `stderr`. */
  stderr: number;
  /** Nonzero if the value was cut. It may not be an exact count. */
  value: number;
}

/** Why a cell did not end as `ok`. Each text is at most 16 KiB. */
export interface CellError {
  /** The exception's class, or `Timeout`, `Cancelled`, `LimitExceeded` or `KernelDied`. */
  name: string;
  /** What went wrong. */
  message: string;
  /** The stack trace, with the source lines of cells. */
  traceback?: string | null;
  /** The line of the innermost frame in this cell, from 1. For an error in destructuring, in a loop's head or in a chain over several lines, QuickJS can name an earlier line. */
  line?: number | null;
  /** The column on that line, in characters from 1. */
  column?: number | null;
  /** The name of the option whose limit was exceeded. */
  limit?: string | null;
  /** What to do next. */
  hint?: string | null;
  /** The tool's own error code, if a tool raised this error and gave one. */
  code?: any;
}

/** The record of one tool call. */
export interface CallRecord {
  /** The tool's name. */
  name: string;
  /** Whether the call took effect. */
  status: CallStatus;
  /** The kind of error that the cell received, if any. */
  kind?: ToolErrorKind | null;
  /** The error's message, cut to 1 KiB. */
  message?: string | null;
  /** The tool's own error code, if it gave one. */
  code?: any;
  /** How long the call took, including waits. */
  duration_ms: number;
}

/** Whether a tool call took effect. */
export type CallStatus = 'ok' | 'failed' | 'refused' | 'unsettled' | 'reused';

/** The category of a `ToolError`. */
export type ToolErrorKind = 'unknown_tool' | 'invalid_args' | 'denied' | 'over_budget' | 'too_large' | 'failed';

/** A call of one of the session's `finishers`. */
export interface Finish {
  /** The finisher's name. */
  name: string;
  /** The positional arguments. */
  args: Array<any>;
  /** The keyword arguments, in Python. */
  kwargs?: Record<string, any>;
}

/** The variables that a cell added, reassigned or removed. Changes inside an object are not detected. */
export interface Changes {
  /** The new variables. */
  added: Array<string>;
  /** The variables that now refer to a different object. */
  rebound: Array<string>;
  /** The variables that were deleted. */
  removed: Array<string>;
}

/** The files and links that changed, as sorted paths relative to `cwd`. Folders are not listed. */
export interface FileChanges {
  /** Files that did not exist before. */
  added: Array<string>;
  /** Files with new contents or a new mode. */
  changed: Array<string>;
  /** Files that no longer exist. */
  removed: Array<string>;
  /** How many paths were cut from those lists, each of which has at most 200. */
  omitted?: number;
}

/** The files that hold the full text of output that was cut. */
export interface Spill {
  /** Standard output, if it was cut. */
  stdout?: string | null;
  /** Standard error, if it was cut. */
  stderr?: string | null;
}

/** An image that has been checked, and scaled to a size that models take. */
export interface ModelImage {
  mime_type: string;
  base64: string;
}

/** With `abandon`, the client will ignore the outcome, so the next one repeats any loss in it. */
export interface Cancel {
  /** One JSON value, as compact text. Clones share the text. */
  id: any;
  abandon?: boolean | null;
}

export interface SessionList {
  sessions: Array<SessionInfo>;
}

export interface SessionInfo {
  name: string;
  kernels: Array<RunningKernel>;
}

/** A kernel that is running in a session. */
export interface RunningKernel {
  /** The kernel's name. */
  name: string;
  /** Its process, unless it runs in the host or is still starting. */
  pid?: number | null;
  /** Whether a cell is running or queued. */
  busy: boolean;
}

export interface ToolList {
  tools: Array<ToolSpec>;
}

export interface SetTools {
  session?: string | null;
  lang?: string | null;
  tools: Array<ToolSpec>;
}

export interface Call {
  session?: string | null;
  lang?: string | null;
  name: string;
  /** One JSON value, as compact text. Clones share the text. */
  args?: any;
}

export interface Data {
  /** One JSON value, as compact text. Clones share the text. */
  value: any;
}

export interface Instructions {
  session?: string | null;
  lang: string;
  max_chars?: number | null;
}

export interface Text {
  text: string;
}

export interface Inspect {
  session?: string | null;
  lang: string;
}

export interface VariableList {
  variables: Array<Variable>;
}

/** One of the user's variables, from `Session::inspect`. */
export interface Variable {
  /** The variable's name. */
  name: string;
  /** The variable's type or class, as its language names it. */
  type: string;
  /** The printed value, cut to 1 KiB. */
  preview: string;
  /** Its shape or length, such as `1000 x 5` or `3 items`. */
  size?: string | null;
}

export interface Get {
  session?: string | null;
  lang: string;
  name: string;
  rich?: boolean | null;
  file?: string | null;
}

export interface Set {
  session?: string | null;
  lang: string;
  name: string;
  /** One JSON value, as compact text. Clones share the text. */
  value: any;
}

export interface Exchange {
  session?: string | null;
  lang: string;
  file?: string | null;
}

export interface ExchangeInfo {
  language: string;
  folder?: string | null;
  has_file: boolean;
}

export interface Copy {
  session?: string | null;
  lang?: string | null;
  name: string;
  from: string;
  to: string;
}

export interface Snapshot {
  session?: string | null;
  lang: string;
  path: string;
}

/** What a snapshot holds. */
export interface Saved {
  saved: Array<string>;
  skipped: Array<Skipped>;
}

/** A variable that could not be saved, or could not be restored correctly. */
export interface Skipped {
  /** The variable's kernel. It is set in the result of a fork. */
  kernel?: string | null;
  /** The variable's name. */
  name: string;
  /** Why the variable was skipped. */
  reason: string;
}

export interface Restore {
  session?: string | null;
  lang: string;
  path: string;
  replace?: boolean | null;
}

/** What a restore did. Both lists are sorted. */
export interface Restored {
  /** The variables that were restored. */
  restored: Array<string>;
  /** The variables in the snapshot that could not be restored. */
  skipped: Array<Skipped>;
}

export interface Fork {
  session?: string | null;
  into: string;
  cwd?: string | null;
  /** Gives it its own `TMPDIR` and random state. In a sandbox, with `cwd`, it is confined to that folder. */
  private?: boolean | null;
  /** Keeps it out of `state_dir`. */
  temporary?: boolean | null;
  /** Makes it private, with its own copy of the folder. */
  files?: boolean | null;
}

export interface Forked {
  skipped: Array<Skipped>;
}

/** What a merge did to the parent's folder. */
export interface Merged {
  /** The changes that it applied. */
  files: FileChanges;
  /** A sentence for each change that stays in the fork, such as a commit. */
  notes?: Array<string>;
}

export interface Undo {
  session?: string | null;
  lang?: string | null;
  cells?: number | null;
}

/** What an undo or a redo did. */
export interface Undone {
  /** The cells, with the latest first. */
  undone: Array<HistoryCell>;
  /** The files that it wrote or removed, sorted. */
  files: Array<string>;
  /** A sentence for each effect that stays, such as a tool call. */
  not_undone: Array<string>;
  /** The folder with copies of the files that it replaced, since another program may have written to one. */
  backup?: string | null;
}

/** One cell of a session's history. */
export interface HistoryCell {
  /** The cell's kernel, or `merge` for a fork's files. */
  kernel: string;
  /** The cell's number in that kernel. */
  cell: number;
}

export interface Export {
  session?: string | null;
  lang?: string | null;
  path: string;
}

export interface Exported {
  cells: number;
}

export interface Exec {
  session?: string | null;
  lang?: string | null;
  /** A program and its arguments, which stay text. */
  argv?: Array<string> | null;
  /** Code for `bash`, or for `sh` where there is no Bash. */
  command?: string | null;
  cwd?: string | null;
  /** Variables to add to the session's. */
  env?: Record<string, string> | null;
  stdin?: string | null;
  /** Bytes, as standard base64 with padding. */
  stdin_base64?: string | null;
  timeout_ms?: number | null;
  /** Sends all output before the reply, as `output` notifications. */
  stream?: boolean | null;
}

/** How a command ended, and what it printed. */
export interface CommandOutcome {
  /** `ok` for exit code 0, and `error` for any other. The other statuses say why the command was ended. */
  status: Status;
  /** As a shell gives it: 127 for a missing program, and 128 plus the number of a signal. A command that was ended has none. */
  exit_code?: number | null;
  /** The signal that it died of, if the session did not end it. */
  signal?: number | null;
  /** Standard output, within `max_stdout_bytes`. A byte that is not UTF-8 becomes U+FFFD. */
  stdout: string;
  /** Standard error, within `max_stderr_bytes`. */
  stderr: string;
  /** How much of them was cut. */
  omitted: Omitted;
  /** Why the command was ended, and what the sandbox refused. */
  notes: Array<string>;
  /** With `history`, the files that changed while it ran. */
  files?: FileChanges | null;
  /** With `spill_dir`, where the whole of any output that was cut is. */
  spill?: Spill | null;
  /** How long it ran. */
  duration_ms: number;
}

export interface ReadFile {
  session?: string | null;
  lang?: string | null;
  path: string;
  offset?: number | null;
  length?: number | null;
}

export interface FileContent {
  /** Bytes, as standard base64 with padding. */
  base64: string;
}

export interface WriteFile {
  session?: string | null;
  lang?: string | null;
  path: string;
  /** Bytes, as standard base64 with padding. */
  base64: string;
  append?: boolean | null;
}

/** A piece of a cell's output, as it happens. */
export interface OutputNotice {
  id: any;
  stream: Stream;
  text: string;
}

/** One of a cell's two output streams. */
export type Stream = 'stdout' | 'stderr';

/** A call that the client must run or approve. */
export interface ToolCall {
  session?: string | null;
  kernel?: string | null;
  cell?: number | null;
  call_id: number;
  name: string;
  /** One JSON value, as compact text. Clones share the text. */
  args: any;
}

/** The client's answer to `approve`. */
export interface Verdict {
  approved?: boolean | null;
  reason?: string | null;
}

export interface CallCancelled {
  call_id: number;
}

/** The category of an `Error`. Every kind except `StateLost` leaves the variables unchanged. */
export type ErrorKind =
  | 'invalid_params'
  | 'unknown_kernel'
  | 'kernel_unavailable'
  | 'start_failed'
  | 'unknown_session'
  | 'session_exists'
  | 'too_many'
  | 'state_lost'
  | 'unknown_variable'
  | 'not_transferable'
  | 'bad_snapshot'
  | 'io'
  | 'unsupported'
  | 'sandbox_unavailable'
  | 'nothing_to_undo'
  | 'conflict';

/** How a session runs its cells. A time or memory limit of 0 means no limit. */
export interface Options {
  /** Time limit for a cell, not counting time in the queue, kernel start-up or tool calls. */
  timeout_ms?: number;
  /** Wall-clock limit for a cell, including tool calls but not approval waits. Default: timeout + 10 min. */
  deadline_ms?: number | null;
  /** How long an interrupted cell may take to stop before its kernel is killed. With 0 it may run on. */
  grace_ms?: number;
  /** Time limit for starting a kernel or an MCP server, or for making a checkpoint. */
  start_timeout_ms?: number;
  /** Stop a kernel that has been idle for this long. With `state_dir` it keeps its variables. */
  idle_timeout_ms?: number;
  /** Size limit for a cell's source. A larger cell does not run, and has the status `limit`. */
  max_source_bytes?: number;
  /** How much stdout an outcome keeps. The middle of longer output is cut. */
  max_stdout_bytes?: number;
  /** How much stderr an outcome keeps. The start of longer output is cut. */
  max_stderr_bytes?: number;
  /** Size limit for a cell's value. A larger value has its text cut and its JSON left out. */
  max_value_bytes?: number;
  /** Total size limit for a cell's displays, such as images. Past it, or past 100,000, they are dropped. */
  max_display_bytes?: number;
  /** Memory limit for a kernel and its child processes. By default only QuickJS has one, of 256 MiB. */
  max_memory_bytes?: number | null;
  /** Total size limit for data waiting in the host: tool arguments, and queued cells' inputs (at most half). */
  max_pending_bytes?: number;
  /** Size limit for a snapshot. Variables that don't fit are skipped. */
  max_snapshot_bytes?: number;
  /** Save the session's variables in this folder, and restore them when a session of that name reopens. */
  state_dir?: string | null;
  /** If another process is using this saved session, use a separate one with a number in its name. */
  state_fallback?: boolean;
  /** When output is cut, save the full text in this folder, with mode 0600. It is created if it is missing. */
  spill_dir?: string | null;
  /** Size limit for one file in `spill_dir`. */
  max_spill_bytes?: number;
  /** Delete the oldest spill files in `spill_dir` above this total size. By default none are deleted. */
  max_total_spill_bytes?: number | null;
  /** The kernels' working folder. Default: the host's working folder when the session opens. */
  cwd?: string | null;
  /** Allow only these kernels. Aliases such as `js` are accepted. A client of `serve` can give another list. */
  enabled_kernels?: Array<string> | null;
  /** Python modules that are already imported when a kernel starts. It binds no names. */
  preload?: Array<string>;
  /** After a crash or a kill, roll back to just before the cell, in kernels that support checkpoints. */
  checkpoint?: boolean;
  /** How many of the latest cells can be undone. Above 0, outcomes name changed files, and `export` works. */
  history?: number;
  /** Size limit for the old contents of files that `history` keeps on disk. */
  max_history_bytes?: number;
  /** Parse and run QuickJS cells in a child process, which can be killed. */
  out_of_process?: boolean;
  /** Reload an edited project file the next time it is imported, even through another module. */
  reload_modules?: boolean;
  /** Make Python print, order and update its output as Jupyter does, and Bash take its cells for one script. */
  notebook_output?: boolean;
  /** Define functions that end a cell with the status `ok` and put their arguments in its outcome. */
  finishers?: Array<string>;
  /** Append each tool call, with its arguments and result, to this JSON Lines file. */
  call_log?: string | null;
  /** Parse an MCP result into data if it is a single text block that holds a JSON object or list. */
  parse_json_text?: boolean;
  /** Time limit for one tool call. */
  call_timeout_ms?: number;
  /** How many tool calls a cell may make. */
  max_calls?: number;
  /** How many of a cell's parallel calls run at once. */
  max_concurrent_calls?: number;
  /** How many tool calls the whole session may make. */
  max_session_calls?: number | null;
  /** Size limit for the arguments or the result of one tool call, as JSON. */
  max_result_bytes?: number;
  /** Total size limit for the tool results of one cell, and for those that a kernel keeps for reuse. */
  max_total_result_bytes?: number;
  /** When a tool budget runs out, end the cell with the status `limit` instead of raising a catchable error. */
  fatal_budgets?: boolean;
  /** Variables to add to the host's. Null removes one. */
  env?: Record<string, string | null>;
  /** Changes the kernel of each name, or with a `driver` adds one. */
  kernels?: Record<string, KernelOptions>;
  /** The program for `out_of_process`. It is `evalcell` on `PATH`, or the `evalcell` program itself. */
  worker_command?: Command | null;
  /** MCP servers whose tools cells can call, as in an agent's configuration. */
  mcp_servers?: Record<string, Record<string, any>>;
  /** JSON values, which are defined in each kernel at every start. */
  globals?: Record<string, any>;
  /** Code by language, which runs after `globals` at each start. It is no cell, calls no tools, and has `start_timeout_ms`. A failure is `start_failed`. */
  prelude?: Record<string, string>;
  /** Turns on rich values. The Python package sets it. */
  rich_mark?: string | null;
  /** Confines the kernels: `true`, `false`, or what they may use. */
  sandbox?: SandboxOptions | boolean | null;
  /** Files that sandboxed cells can't change or read. */
  protected_files?: Array<string>;
  /** As `protected_files`. If one can't be hidden, the session does not open. */
  secret_files?: Array<string>;
  /** Strings to keep out of outcomes. */
  redact?: Array<string>;
}

/** The result of each method. */
export interface Results {
  hello: Greeting;
  kernels: KernelList;
  open: Empty;
  eval: Outcome;
  cancel: Empty;
  reset: Empty;
  close: Empty;
  sessions: SessionList;
  tools: ToolList;
  set_tools: Empty;
  call: Data;
  instructions: Text;
  inspect: VariableList;
  get: Data;
  set: Empty;
  exchange: ExchangeInfo;
  copy: Empty;
  snapshot: Saved;
  restore: Restored;
  fork: Forked;
  merge: Merged;
  undo: Undone;
  redo: Undone;
  export: Exported;
  exec: CommandOutcome;
  read_file: FileContent;
  write_file: Empty;
}
