// Runs one case of `cases.toml` through the TypeScript client, and prints each step's result. The client's folder is the argument.
import { readFileSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';

const { Session, ToolError } = await import(`${process.argv[2]}/index.js`);
const { parse, stringify } = await import(`${process.argv[2]}/json.js`);
const { options, server, steps = [] } = parse(readFileSync(0, 'utf8'));

const number = { type: 'integer' };
const tools = [
  { name: 'add', inputSchema: { type: 'object', properties: { a: number, b: number } }, execute: ({ a, b }) => a + b },
  { name: 'fail', execute: () => Promise.reject(new ToolError('no', { code: 'mine' })) },
  { name: 'secret', approval: true, execute: () => 'told' },
  { name: 'hang', execute: () => new Promise(() => {}) },
];

async function perform(sessions, step) {
  const stop = new AbortController();
  const aborted = Object.assign(new Error(''), { kind: 'aborted' });
  let streamed = 0;
  const onOutput = {
    slow: ({ text }) => setTimeout(5).then(() => (streamed += text.length)),
    throws: () => Promise.reject(aborted),
    aborts: () => stop.abort(aborted),
  }[step.reader];
  const args = (step.args ?? []).map((arg) => (arg === 'NaN' ? NaN : arg.times ? arg.text.repeat(arg.times) : arg));
  const method = step.do.replace(/_(.)/, (_, letter) => letter.toUpperCase());
  const more = onOutput ? [{ ...step.with, onOutput, signal: stop.signal }] : step.with ? [step.with] : [];
  const result = await sessions[step.on ?? 'first'][method](...args, ...more);
  if (result instanceof Session) return void (sessions[result.name] = result);
  return result instanceof Uint8Array ? result.toString() : onOutput ? { ...result, streamed } : result;
}

const report = (promise) =>
  promise.then(
    (result) => ({ result }),
    (error) => ({ fails: error.kind ?? error.stack, says: error.message }),
  );
const sessions = {};
const command = server && ['sh', '-c', server];
const opening = Session.open({ ...options, tools, command, approver: (call) => call.args.allow });
const reports = [await report(opening.then((session) => void (sessions.first = session)))];
for (const step of steps) {
  reports.push(report(perform(sessions, step)));
  if (!step.unawaited) await reports.at(-1);
}
for (const each of await Promise.all(reports)) console.log(stringify(each));
// No session is closed here, since an idle one must not keep a program from ending.
