// Standard streams and a console that write straight to the pipes.
'use strict';

const { Console } = require('node:console');
const { Writable } = require('node:stream');
const { writeAll } = require('./wire.js');

const { Buffer, Object, Reflect, Symbol, TypeError, Uint8Array } = globalThis;
const { nextTick } = process;

/** @param {() => boolean} isMuted */
function installStreams(isMuted) {
  /** @param {number} fd */
  function open(fd) {
    // Termination would leave `Writable`'s own bookkeeping stuck, so these methods keep none.
    const stream = Object.assign(new Writable({ autoDestroy: false, emitClose: false }), {
      fd,
      _isStdio: true,
      /** @type {(data: unknown, encoding?: any, callback?: any) => boolean} */
      write(data, encoding, callback) {
        if (typeof data !== 'string' && !(data instanceof Uint8Array))
          throw new TypeError('write takes a string or bytes');
        if (!isMuted())
          writeAll(
            fd,
            typeof data === 'string'
              ? Buffer.from(data, typeof encoding === 'string' ? /** @type {BufferEncoding} */ (encoding) : 'utf8')
              : data,
          );
        const done = typeof encoding === 'function' ? encoding : callback;
        if (done) nextTick(done);
        return true;
      },
      /** @param {any[]} args */
      end(...args) {
        if (typeof args.at(-1) === 'function') nextTick(args.pop());
        if (args[0]) stream.write(args[0], args[1]);
        nextTick(() => stream.emit('finish'));
        return stream;
      },
      destroy: () => stream,
    });
    return stream;
  }

  const streams = { stdout: open(1), stderr: open(2) };
  for (const [name, value] of Object.entries(streams)) {
    // Bun's own stream has a descriptor. If the collector freed that later, a restore could not reserve its number.
    if (process.versions.bun) Object.defineProperty(value, Symbol('replaced'), { value: Reflect.get(process, name) });
    Object.defineProperty(process, name, { value, configurable: true, enumerable: true, writable: true });
  }
  const direct = /** @type {any} */ (new Console({ ...streams, ignoreErrors: false, colorMode: false }));
  for (const name of Object.keys(direct)) {
    if (typeof direct[name] === 'function') Reflect.set(console, name, direct[name]);
  }
}

module.exports = { installStreams };
