// Drives `evalcell mcp` with the official TypeScript SDK's client, and prints what it got.
const { writeFileSync } = require('node:fs');
const { Client } = require('@modelcontextprotocol/sdk/client/index.js');
const { StdioClientTransport } = require('@modelcontextprotocol/sdk/client/stdio.js');
const { ElicitRequestSchema } = require('@modelcontextprotocol/sdk/types.js');

async function main() {
  const client = new Client({ name: 'sdk', version: '1' }, { capabilities: { elicitation: { form: {} } } });
  client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
    const [field] = params.requestedSchema.required;
    return { action: 'accept', content: { [field]: params.message.includes('yes') } };
  });
  const args = ['mcp', '--gateway', 'servers.json'];
  await client.connect(new StdioClientTransport({ command: process.argv[2], args, env: process.env }));
  await client.listTools();
  const run = (code, options) => client.callTool({ name: 'eval', arguments: { lang: 'python', code } }, undefined, options);
  const firstLine = (result) => result.content[0].text.split('\n')[0];

  const photographs = await run("for n in range(6): display(f'{n}.png')");
  let progress;
  const onprogress = ({ message }) => {
    progress = message;
    if (message) writeFileSync('go', '');
  };
  await run("import os, time\nprint('working')\nwhile not os.path.exists('go'): time.sleep(0.01)", { onprogress });
  const got = {
    number: firstLine(await run('6 * 7')),
    images: photographs.content.length - 1,
    bytes: JSON.stringify(photographs).length,
    progress,
    allowed: firstLine(await run("tools.s.wipe(sure='yes')['tool']")),
    refused: (await run("tools.s.wipe(sure='no')")).isError,
  };
  console.log(JSON.stringify(got));
  await client.close();
}

main();
