// Runs rewritten cells, the same way in every engine. `src/lang/javascript/compile/rewrite` makes their scripts.
'use strict';

const { inspectDeep } = require('./deep.js');
const errors = require('./errors.js');
const { evaluator, pendingEval } = require('./evals.js');
const bindings = require('./names.js');
const { TOO_LARGE, quote, toJson } = require('./plain.js');
const { hideEdits } = require('./source.js');
const { createTools } = require('./tools.js');

// Taken now, so that a cell's patches and names can't reach them.
const { Error, Map, Promise, ReferenceError, String, Symbol, SyntaxError } = globalThis;
const { defineProperty } = Object;
const { apply } = Reflect;
const { isView } = ArrayBuffer;
const { then } = Promise.prototype;
const { slice } = String.prototype;
const resolved = Promise.resolve.bind(Promise);
const global = /** @type {Record<string, unknown>} */ (globalThis);

/**
 * @typedef {object} Engine
 * @property {(source: string, file: string) => any} evaluate Runs a global script.
 * @property {(value: unknown, options?: object) => string} inspect
 * @property {() => import('./state/variables.js').Storage} storage
 * @property {typeof import('./process/surroundings.js')} [surroundings]
 * @property {() => boolean} mayChange Whether a timer or I/O may change the variables with no request.
 * @property {(isBusy: () => boolean) => Promise<void>} finish Does what the end of a script does. Tool calls keep it busy.
 * @property {(specifier: string) => unknown} require
 * @property {(resume: () => void) => void} enter Runs a cell's code where it can be interrupted.
 * @property {(owner: Run | undefined, work: () => void) => void} within Makes `work`, and all that follows from it, this cell's.
 * @property {(queueCell: () => void) => void} [withTicksFirst] Has a cell's `nextTick` callbacks run as a script's do.
 * @property {() => Run | undefined} owner The cell that started the code that is running, if that is known.
 * @property {(specifier: string, options?: object, isHoisted?: boolean) => Promise<any>} load Imports a module.
 * @property {() => boolean} [isExiting] Whether `process.exit` is unwinding the code.
 * @property {(cell: number) => boolean} [outlivesExit] Whether the running code is left over from that cell's `process.exit`.
 * @property {(thrown: unknown) => void} [reachedTop] Hears of an error that reached a cell's top level.
 * @property {object} meta What `import.meta` gives.
 * @property {(error: any) => string | undefined} hint
 * @property {(task: () => void) => void} later Runs a task once the pending jobs have run.
 * @property {import('./tools.js').Link['send']} send
 * @property {import('./tools.js').Link['receive']} receive
 * @property {(bundle: string) => void} display Takes JSON, which is null for a bundle that is too large.
 * @property {number} maxDisplayBytes
 * @property {(path: string) => Uint8Array | undefined} [readFile] For a regular file, if the engine has files.
 * @property {number} maxValueBytes
 * @property {number} maxResultBytes
 *
 * @typedef {object} Scripts See `src/lang/javascript/compile/split.rs`.
 * @property {number} [cell]
 * @property {string} file
 * @property {string[]} names
 * @property {string[]} lexical
 * @property {{asked: string[], assigned: string[]}} properties
 * @property {string} functions
 * @property {string} assignments
 * @property {string} body
 * @property {boolean} [is_script] Node would not run it as an ES module.
 *
 * @typedef {object} Run
 * @property {number} [cell] Its number.
 * @property {boolean} live False once the cell may not go on.
 * @property {boolean} open It may call tools: true until it is stopped, or its reply has gone.
 * @property {boolean} [isStopped] The host or a signal stopped it, so nothing that it started may affect a later cell.
 * @property {number} [refusals] How many calls that has cost.
 * @property {boolean} [hasExited] Its code has called `process.exit`.
 * @property {string} [reply] Made, and waiting for the calls in flight.
 * @property {(reply: string) => void} done
 * @property {{error: unknown, at: number}} [blamed] The last top-level `await` or `throw` that raised.
 * @property {number} [lastAt] Where the last expression is, once the cell has reached it.
 */

// What a snapshot may name, as it is before any cell.
const BUILT_INS = `AggregateError Array ArrayBuffer BigInt BigInt64Array BigUint64Array Boolean Buffer DataView Date Error
  EvalError Float32Array Float64Array Function Int16Array Int32Array Int8Array JSON Map Math Number Object Promise Proxy
  RangeError ReferenceError Reflect RegExp Set String Symbol SyntaxError TypeError URIError Uint16Array Uint32Array
  Uint8Array Uint8ClampedArray console globalThis parseFloat parseInt`;
const builtIns = Object.fromEntries(BUILT_INS.split(/\s+/).map((name) => [name, global[name]]));

/** Thrown to unwind a cell that has already ended. */
const ENDED = new Error('the cell has ended');

/** @param {Engine} engine */
function createCells(engine) {
  /** @type {Run | undefined} */
  let current;

  bindings.setUp(engine.evaluate);
  hideEdits();
  /** What cells have imported, so that a snapshot can name it. @type {import('./state/variables.js').World['modules']} */
  const modules = new Map();
  /** @type {(via: string, specifier: string, options?: any, isHoisted?: boolean) => any} */
  function fetchModule(via, specifier, options, isHoisted) {
    /** @param {unknown} exports */
    const note = (exports) => {
      modules.set(`${via} ${specifier}`, { via, specifier, options, exports });
      require('./state/assignments.js').remember(`${specifier}`, exports);
      return exports;
    };
    return via === 'import' ? engine.load(specifier, options, isHoisted).then(note) : note(engine.require(specifier));
  }

  defineProperty(global, '__evalcell', {
    value: Object.freeze({
      /** @type {Engine['load']} */
      import: (specifier, options) => fetchModule('import', specifier, options),
      meta: engine.meta,
      constant: bindings.constant,
      need: bindings.need,
      pendingEval,
      /** @type {(pairs: string[][], specifier: string, options: object, namespace: object) => void} */
      bind(pairs, specifier, options, namespace) {
        for (const [local, name] of pairs) bindings.bind(local, namespace, { specifier, options, name });
      },
      /** @param {number} cell */
      passExitOn(cell) {
        if (engine.isExiting?.() || engine.outlivesExit?.(cell)) throw ENDED;
      },
      /** @type {<T>(cell: number, value: T) => T} */
      resumed(cell, value) {
        if (engine.outlivesExit?.(cell)) throw ENDED;
        return value;
      },
      /** @returns {never} */
      get arguments() {
        throw new ReferenceError('arguments is not defined');
      },
      finish: () => engine.finish(() => !tools.isIdle()),
      /** @type {(specifier: string, options: object, names: string[], isForTypes?: boolean) => Promise<object>} */
      async link(specifier, options, names, isForTypes) {
        const loading = fetchModule('import', specifier, options, true);
        // Such a module may be only a file of declarations.
        const namespace = await (isForTypes ? loading.catch(() => ({})) : loading);
        const missing = names.find((name) => !(name in namespace));
        if (missing !== undefined) throw new SyntaxError(`the module '${specifier}' has no export named '${missing}'`);
        return namespace;
      },
    }),
  });
  Error.stackTraceLimit = 50;

  const tools = createTools({
    send: engine.send,
    receive: engine.receive,
    halt() {
      stop();
      return ENDED;
    },
    isOpen: () => current?.open ?? false,
    owner: engine.owner,
    within: engine.within,
    maxBytes: engine.maxResultBytes,
    finish() {
      end('{}');
      throw ENDED;
    },
  });

  /** @type {(value: unknown, options?: {raw?: boolean}) => void} */
  const display = (value, options) => {
    const { image, imageFile, send } = require('./display.js');
    const text = () => inspectDeep(engine, value, typeof toJson(value, engine.maxValueBytes) === 'string');
    send(engine, options?.raw ? value : (image(value) ?? imageFile(engine, value) ?? { 'text/plain': text() }));
  };
  defineProperty(global, 'display', { value: display, writable: true, configurable: true });

  /** The running cell never resumes, and makes no reply. */
  function stop() {
    if (current) {
      current.live = false;
      current.open = false;
      current.reply = undefined;
    }
    bindings.end();
    tools.drop(current);
  }

  /**
   * Ends the running cell with `reply`, and says whether there was one. Throw `ENDED` next.
   * @param {string} reply
   */
  function end(reply) {
    if (!current?.open || engine.owner()?.isStopped) return false;
    stop();
    current.reply = reply;
    replyWhenIdle(current);
    return true;
  }

  /**
   * By then the cell's stray jobs and rejections have been seen to, and may have made more calls.
   * @param {Run} run
   */
  function replyWhenIdle(run) {
    engine.later(() => {
      const { reply } = run;
      if (reply === undefined || !tools.isIdle()) return;
      stop();
      run.done(reply);
    });
  }

  /** @param {unknown} value */
  function present(value) {
    if (value === undefined) return '{}';
    const json = toJson(value, engine.maxValueBytes);
    const shown = apply(slice, inspectDeep(engine, value, typeof json === 'string'), [0, engine.maxValueBytes + 2]);
    if (isView(value)) {
      const { image, send } = require('./display.js');
      const bundle = image(value);
      if (bundle) send(engine, { ...bundle, 'text/plain': shown });
    }
    const text = quote(shown);
    return typeof json === 'string'
      ? `{"value":{"text":${text},"json":${json}}}`
      : `{"value":{"text":${text}},"cut":${json === TOO_LARGE}}`;
  }

  /** @type {(run: Run, thrown: unknown) => string} */
  function describe(run, thrown) {
    const at = run.blamed && run.blamed.error === thrown ? run.blamed.at : (run.lastAt ?? null);
    bindings.explain(thrown);
    return errors.describe(engine, thrown, at);
  }

  /** @type {(run: Run, reply: () => string) => void} */
  function finish(run, reply) {
    if (!run.live) return;
    let json;
    try {
      json = reply();
    } catch (thrown) {
      json = describe(run, thrown);
    }
    if (!run.live) return;
    run.live = false;
    run.reply = json;
    replyWhenIdle(run);
  }

  /**
   * What the rewrite calls as `__cell`.
   * @param {Run} run
   */
  function helpers(run) {
    /** @type {<T>(at: number, error: T) => T} */
    const blame = (at, error) => {
      run.blamed = { error, at };
      return error;
    };

    /** @param {() => void} work */
    const resume = (work) => engine.enter(() => engine.within(run, work));

    /**
     * An `await` that never returns once the cell has been stopped.
     * @type {(at: number, awaited: unknown) => Promise<unknown>}
     */
    const wait = (at, awaited) =>
      new Promise((resolve, reject) => {
        apply(then, resolved(awaited), [
          (/** @type {unknown} */ value) => run.live && resume(() => resolve(value)),
          (/** @type {unknown} */ error) =>
            run.live ? resume(() => reject(blame(at, error))) : engine.reachedTop?.(error),
        ]);
      });

    /** @type {(at: number, iterable: any) => AsyncIterable<unknown>} */
    const each = (at, iterable) => {
      const inner = iterable?.[Symbol.asyncIterator]?.() ?? awaitEach(iterable);
      const stoppable = {
        next: () => wait(at, inner.next()),
        return: () => wait(at, inner.return?.() ?? { done: true }),
      };
      return { [Symbol.asyncIterator]: () => /** @type {AsyncIterator<unknown>} */ (stoppable) };
    };

    return {
      blame,
      each,
      evaluator,
      wait,
      let: bindings.declaration,
      seal: bindings.seal,
      verify: bindings.verify,
      caught() {
        if (!run.live) throw ENDED;
      },
      /** @param {number} at */
      last(at) {
        run.lastAt = at;
      },
    };
  }

  /** @type {(scripts: Scripts, setup: import('./tools.js').Setup, done: Run['done']) => void} */
  function start(scripts, setup, done) {
    /** @type {Run} */
    const run = (current = { cell: scripts.cell, live: true, open: true, done });
    /** @param {unknown} thrown */
    const fail = (thrown) => {
      engine.reachedTop?.(thrown);
      engine.enter(() => finish(run, () => describe(run, thrown)));
    };
    try {
      tools.prepare(setup);
      // This only makes a function, so a cell with an early error in either script runs nothing.
      const main = engine.evaluate(scripts.body, scripts.file);
      bindings.begin(scripts);
      // From a job of its own, the cell has no driver frames beneath it.
      const begin = () => {
        const result = apply(then, resolved(helpers(run)), [main]);
        apply(then, result, [
          (/** @type {unknown} */ value) => engine.enter(() => finish(run, () => present(bindings.verify(value)))),
          fail,
        ]);
      };
      const withTicksFirst = scripts.is_script && engine.withTicksFirst;
      engine.enter(() => engine.within(run, withTicksFirst ? () => withTicksFirst(begin) : begin));
    } catch (thrown) {
      fail(thrown);
    }
  }

  /** @type {(task: object, done: Run['done']) => void} */
  function variables(task, done) {
    /** @type {Run} */
    const run = (current = { live: true, open: false, done });
    const { evaluate, inspect } = engine;
    /** @type {typeof bindings.assign} */
    const assign = (name, value, kind) => {
      if (!run.live) throw ENDED;
      bindings.assign(name, value, kind);
    };
    engine.enter(async () => {
      try {
        const world = {
          global,
          builtIns,
          names: bindings.list,
          assign,
          modules,
          fetchModule,
          evaluate,
          inspect,
          storage: engine.storage(),
          surroundings: engine.surroundings,
          mayChange: engine.mayChange,
        };
        const reply = await require('./state/variables.js').perform(world, task);
        finish(run, () => reply);
      } catch (thrown) {
        finish(run, () => describe(run, thrown));
      }
    });
  }

  return {
    start,
    variables,
    fetchModule,
    end,
    /** The cell whose code may still go on. */
    running: () => (current?.live && current.open ? current : undefined),
    /**
     * Returns the cell if it is the one that the host stopped, which it is not if that one never began.
     * @param {boolean} hasBegun
     */
    stop(hasBegun) {
      stop();
      if (!current || !hasBegun) return undefined;
      current.isStopped = true;
      return current;
    },
    /**
     * Stops the running cell on a signal that the host may not know of, and so with a reply.
     * @param {string} reply
     */
    interrupt(reply) {
      if (end(reply) && current) current.isStopped = true;
    },
    /**
     * Ends the request with an error that no `catch` could see, and says whether it was that request's.
     * @param {unknown} thrown
     */
    fail(thrown) {
      const run = current;
      if (!run?.live || (run.open && engine.owner() !== run)) return false;
      finish(run, () => describe(run, thrown));
      return true;
    },
    /** @param {import('./tools.js').Answer} answer */
    answer(answer) {
      if (!tools.awaits(answer)) return;
      engine.enter(() => tools.take(answer));
      if (current?.reply) replyWhenIdle(current);
    },
    /**
     * The text for an error that nothing caught.
     * @param {unknown} thrown
     */
    uncaught(thrown) {
      try {
        return thrown === ENDED || tools.isRefusal(thrown) ? '' : `Uncaught ${engine.inspect(thrown)}\n`;
      } catch {
        return 'Uncaught error\n';
      }
    },
  };
}

/** @param {Iterable<unknown>} iterable */
async function* awaitEach(iterable) {
  for (const item of iterable) yield item;
}

module.exports = { ENDED, createCells };
