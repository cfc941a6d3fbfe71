// Runs the official MCP suite's server scenarios that need no fixture tools against `evalcell http`.
// The suite can send no token, so a proxy adds it.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer, request } from 'node:http';

const SCENARIOS = [
  'server-initialize',
  'ping',
  'tools-list',
  'server-sse-multiple-streams',
  'dns-rebinding-protection',
];
const env = { ...process.env, EVALCELL_TOKEN: 'made-up' };
const server = spawn(env.EVALCELL_PROGRAM, ['http', '--listen', '127.0.0.1:0'], {
  env,
  stdio: ['ignore', 'pipe', 'inherit'],
});
const address = String(await once(server.stdout, 'data'))
  .trim()
  .split(' ')
  .at(-1);
const proxy = createServer((given, reply) => {
  const headers = { ...given.headers, authorization: 'Bearer made-up' };
  const passed = request(address + given.url, { method: given.method, headers }, (answer) => {
    reply.writeHead(answer.statusCode, answer.headers).flushHeaders();
    answer.pipe(reply);
  });
  given.pipe(passed.on('error', () => reply.destroy()));
}).listen(0, '127.0.0.1');
await once(proxy, 'listening');

let failures = 0;
for (const scenario of SCENARIOS) {
  const args = ['server', '--url', `http://127.0.0.1:${proxy.address().port}/mcp`, '--scenario', scenario];
  const [code] = await once(spawn('conformance', args, { stdio: 'inherit' }), 'exit');
  failures += code === 0 ? 0 : 1;
}
server.kill();
await once(server, 'exit');
process.exit(failures);
