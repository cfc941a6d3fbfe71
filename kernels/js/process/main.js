// Sets Node or Bun up as for a script in the working folder, and serves the host's requests.
'use strict';

// It comes first, since Bun's own modules keep the `process.nextTick` that they find.
const { withTicksFirst } = require('./ticks.js');
const { AsyncLocalStorage } = require('node:async_hooks');
const { inspect } = require('node:util');
const { Script } = require('node:vm');
const { createCells } = require('../cells.js');
const { isError, noteHandled, noteUncaught } = require('../ending.js');
const { withNotes } = require('../notes.js');
const { installExits } = require('./status.js');
const { installImports } = require('./imports.js');
const { installStreams } = require('./streams.js');
const surroundings = require('./surroundings.js');
const { installTimers } = require('./timers.js');
const { openWire, writeAll } = require('./wire.js');

const { Buffer, Number, SyntaxError, process, setImmediate } = globalThis;

// A signal may come late, or from elsewhere. The host then has not stopped the cell, and waits for a reply.
const INTERRUPTED = '{"error":{"name":"Interrupted","message":"a SIGINT stopped the cell"}}';

/**
 * What Node and Bun each do in their own way.
 * @typedef {object} Platform
 * @property {{version: string, control?: boolean}} about
 * @property {(resume: () => void) => boolean} enter Returns whether it ran to its end.
 * @property {(fire: () => void) => boolean} hold Returns whether it has put a timer off until after `recover`.
 * @property {() => void} allowBlockingReads From now on, `listen` reads only on the main thread.
 * @property {(scripts: import('../cells.js').Scripts) => void} beforeCell
 * @property {() => boolean} hasPendingIo
 * @property {(isKept: boolean) => void} keepAlive Whether waiting for the host keeps the event loop from being empty.
 * @property {() => void} terminate Ends the running code so that no `catch` sees it. It returns if it can't.
 * @property {() => boolean} [isTerminating] Owners must not be followed until `recover`, or Node 20 would abort.
 * @property {() => void} recover Repairs what an interrupt left.
 * @property {(take: (bytes: Buffer) => void, end: () => void) => void} listen
 */

/** @type {(source: string, file: string) => unknown} */
function evaluate(source, file) {
  let script;
  try {
    script = new Script(source, { filename: file });
  } catch (error) {
    // The place of an early error is a line above the message, not a frame.
    if (error instanceof SyntaxError) error.stack = `    at ${error.stack?.split('\n')[0]}`;
    throw error;
  }
  return script.runInThisContext({ displayErrors: false });
}

/** @param {import('./wire.js').Boot} boot */
function serve(boot) {
  const { exit } = process;
  if (!process.versions.bun && Number.parseInt(process.versions.node) < 20) {
    writeAll(2, Buffer.from(`evalcell needs Node 20 or later, and this is ${process.version}\n`));
    exit(1);
  }
  const wire = openWire(boot);
  // `fork` and workers would run the driver again.
  process.execArgv = process.execArgv.slice(0, -3);
  /** @type {AsyncLocalStorage<import('../cells.js').Run | undefined>} */
  const owners = new AsyncLocalStorage();
  const owner = () => owners.getStore();
  /** @type {import('../cells.js').Engine['within']} */
  const within = (run, work) => (platform.isTerminating?.() ? work() : owners.run(run, work));
  const platform = process.versions.bun
    ? require('./bun.js').open(wire, () => cells.interrupt(INTERRUPTED))
    : require('./node.js').open(wire, boot, owners);
  const hasTimers = installTimers(platform, owner, within);
  // It takes the timers that are there now, before a cell can give their names to something else.
  const { finish, finishFiles } = require('./exit.js');
  /** There if the cell threw or called `process.exit`, either of which ends a script at once. @type {number | undefined} */
  let endCode;
  /** @type {number | undefined} */
  let lastEndCode;
  let isFinishing = false;
  const imports = installImports(boot, (specifier) => cells.fetchModule('require', specifier));
  /** @type {ReturnType<typeof createCells>} */
  const cells = createCells({
    evaluate,
    inspect,
    enter: platform.enter,
    within,
    owner,
    withTicksFirst,
    later: (task) => void setImmediate(task),
    send: (call) => void wire.send(`{"call":${call}}`),
    receive,
    display: (bundle) => wire.send(`{"display":{"bundle":${bundle}}}`),
    readFile(path) {
      const fs = require('node:fs');
      return fs.existsSync(path) && fs.statSync(path).isFile() ? fs.readFileSync(path) : undefined;
    },
    maxDisplayBytes: boot.max_display_bytes,
    maxValueBytes: boot.max_value_bytes,
    maxResultBytes: boot.max_result_bytes,
    storage: () => require('./storage.js'),
    surroundings,
    isExiting: () => exits.isExiting(),
    outlivesExit: (cell) => exits.outlivesExit(cell),
    reachedTop: (thrown) => exits.reachedTop(thrown),
    mayChange: () => hasTimers() || platform.hasPendingIo(),
    finish(isBusy) {
      isFinishing = true;
      exits.endScript();
      return finish(platform, isBusy, lastEndCode);
    },
    ...imports.engine,
  });

  // The step that ends a script is no cell of the user's.
  const runningCell = () => (isFinishing ? undefined : cells.running());
  const exits = installExits(platform, owner, runningCell, (reply, code) => {
    endCode = code;
    setImmediate(imports.forgetUnfinished);
    return cells.end(reply);
  });
  installStreams(exits.isExiting);
  /** @type {(event: string, thrown: unknown, promise?: object) => void} */
  const report = (event, thrown, promise) => {
    exits.reachedTop(thrown);
    // An exit drops the jobs that would have handled the failure of its cell's I/O.
    if (promise && exits.outlivesExit(owner()?.cell ?? 0)) return;
    const text = cells.uncaught(thrown);
    writeAll(2, Buffer.from(text));
    // With a handler of its own, a script would go on.
    if (text && process.listenerCount(event) + process.listenerCount('uncaughtException') === 2) noteUncaught(promise);
  };
  process
    .on('uncaughtException', (thrown) => report('uncaughtException', thrown))
    .on('unhandledRejection', (thrown, promise) => report('unhandledRejection', thrown, promise))
    .on('rejectionHandled', noteHandled)
    .on('SIGINT', () => {});

  /** @type {(id: number, reply: string) => void} */
  const answer = (id, reply) => {
    exits.forget();
    platform.keepAlive(true);
    wire.answer(id, reply);
  };
  let lastCell = 0;
  /** What has been read, and has yet to be acted on. @type {any[]} */
  const lines = [];
  let next = 0;
  /** @param {Buffer} bytes */
  const add = (bytes) => {
    if (next === lines.length) lines.length = next = 0;
    const more = wire.receive(bytes);
    for (let index = 0; index < more.length; index++) {
      // A stop makes all that came before it void.
      if (more[index].op === 'stop') next = lines.length;
      lines[lines.length] = more[index];
    }
  };
  /** @returns {import('../tools.js').Answer | undefined} */
  function receive() {
    while (next === lines.length) {
      const bytes = wire.readNow();
      if (!bytes.length) return undefined;
      add(bytes);
    }
    const answer = lines[next].op ? undefined : lines[next++];
    // The event loop will hear nothing of the rest.
    if (next < lines.length) setImmediate(act);
    return answer;
  }
  function act() {
    while (next < lines.length) {
      const line = lines[next++];
      const { id, op } = line;
      if (op === 'scripts') {
        lastCell = id;
        if (line.setup.tool_names?.sync.length) platform.allowBlockingReads();
        isFinishing = false;
        lastEndCode = endCode;
        endCode = undefined;
        surroundings.enterAgain();
        platform.beforeCell(line.scripts);
        imports.beforeCell();
        cells.start(line.scripts, line.setup, (reply) => {
          if (isError(reply)) endCode ??= 1;
          imports.afterCell();
          answer(id, withNotes(exits.judge(reply)));
        });
      } else if (op === 'variables') {
        cells.variables(line.task, (reply) => answer(id, reply));
      } else if (op) {
        platform.recover();
        cells.stop(line.request === lastCell);
        answer(id, '{}');
      } else {
        cells.answer(line);
      }
    }
    lines.length = next = 0;
  }
  /** @param {Buffer} bytes */
  const take = (bytes) => {
    add(bytes);
    act();
  };
  const leave = () => {
    process.exitCode = 0;
    try {
      exit();
    } finally {
      process.kill(process.pid, 'SIGKILL');
    }
  };
  platform.listen(take, () => void finishFiles().then(leave, leave));
  wire.greet(platform.about);
}

module.exports = { serve };
