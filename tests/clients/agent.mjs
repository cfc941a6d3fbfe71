// A real agent of the AI SDK with a scripted model, in a project that has installed the packed client.
import assert from 'node:assert/strict';
import { generateText, stepCountIs, tool } from 'ai';
import { MockLanguageModelV4 } from 'ai/test';
import { Session } from 'evalcell';
import { codeTool } from 'evalcell/ai';
import { z } from 'zod';

async function results(cells, inputs) {
  const usage = { inputTokens: { total: 0 }, outputTokens: { total: 0 } };
  const calls = inputs.map((input, n) => ({
    type: 'tool-call',
    toolCallId: `${n}`,
    toolName: 'eval',
    input: JSON.stringify(input),
  }));
  const model = new MockLanguageModelV4({
    doGenerate: [
      { content: calls, finishReason: { unified: 'tool-calls' }, usage, warnings: [] },
      { content: [{ type: 'text', text: 'done' }], finishReason: { unified: 'stop' }, usage, warnings: [] },
    ],
  });
  await generateText({ model, prompt: 'go', tools: { eval: cells }, stopWhen: stepCountIs(2) });
  return model.doGenerateCalls[1].prompt.at(-1).content.map((part) => part.output);
}

const rate = tool({
  description: 'A rate.',
  inputSchema: z.object({ currency: z.string().trim() }),
  execute: ({ currency }) => ({ EUR: 2 })[currency],
});
const pay = tool({ inputSchema: z.object({}), needsApproval: true, execute: () => assert.fail('it was not approved') });
const double = { name: 'double', execute: ({ n }) => n * 2 };
const PIXEL = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==';

const session = await Session.open({ sandbox: {}, checkpoint: true, tools: [double] });
const cells = codeTool(session, { tools: { rate, pay } });
assert.match(cells.description, /- rate\(\{currency: string\}\) A rate\./);
const [sum, , crash, plot, denied] = await results(cells, [
  { code: 'await tools.double({n: await tools.rate({currency: " EUR "})})' },
  { lang: 'python', code: 'import os; x = tools.rate(currency="EUR")' },
  { lang: 'python', code: 'os._exit(1)' },
  { lang: 'python', code: `display({'image/png': '${PIXEL}'}, raw=True); x` },
  { code: 'await tools.pay({})' },
]);
assert.match(sum.value, /^4\n/);
assert.match(crash.value, /exit code 1/);
assert.deepEqual([plot.value[0].text.at(-1), plot.value[1].mediaType], ['2', 'image/png']);
assert.match(denied.value, /not approved/);

const whose = tool({ inputSchema: z.object({}), needsApproval: () => false, execute: (_, { context }) => context.user });
const rules = [
  { rate: { type: 'denied', reason: 'not today' } },
  { rate: ({ currency }) => currency === 'EUR' && { type: 'denied', reason: 'not today' } },
  ({ toolCall }) => (toolCall.toolName === 'rate' ? { type: 'denied', reason: 'not today' } : undefined),
];
for (const toolApproval of rules) {
  const guarded = codeTool(session, { tools: { rate, whose }, toolApproval, toolsContext: { whose: { user: 'me' } } });
  const [no, yes] = await results(guarded, [{ code: 'await tools.rate({currency: "EUR"})' }, { code: 'await tools.whose({})' }]);
  assert.match(no.value, /not today/);
  assert.match(yes.value, /^.?me\b/);
}
await session.close();

const unconfined = await Session.open();
const [refused] = await results(codeTool(unconfined), [{ lang: 'bash', code: 'true' }]);
assert.match(refused.value, /use one of js/);
await unconfined.close();
console.log('ok');
