"""Rare forms of JavaScript, and the work that `process.exit` leaves, against the same text as a script."""

import subprocess
from pathlib import Path

import pytest

import evalcell

# Each cell's own work was begun first, and is no slower than this.
SETTLE = """for (let n = 0; n < 5; n++) {
    await require('fs').promises.stat('.');
    await require('timers/promises').setTimeout(10);
}"""


def compare(lang, code):
    file = "a.mjs" if code.startswith(("import", "export")) else "a.cjs"
    Path(file).write_text(code)
    script = subprocess.run([lang, file], capture_output=True, text=True, timeout=60)
    with evalcell.Session() as session:
        cell = session.eval(code, lang)
        later = session.eval(SETTLE, lang)
    assert (cell.stdout, cell.status == "ok") == (script.stdout, script.returncode == 0)
    assert (later.status, later.background, later.stdout, later.stderr) == ("ok", "", "", "")


@pytest.mark.parametrize(
    "code",
    [
        "export default class { static { console.log(this.name) } }",
        "export * from './none.js'",
        "export {none} from 'path'",
        "export {sep} from 'path'; console.log(typeof sep)",
        "export {}; let package = 1",
        "'use strict'; const {eval} = {}",
        "let package = 1, [static] = [2]; console.log(package + static)",
        "export {}; console.log(typeof arguments, (function () { return typeof arguments })())",
        "export {}; try { (() => ({arguments}))() } catch (error) { console.log(error.message) }",
        "switch (1) { case 1: f(); function f() {} }; function g() { return typeof f }; console.log(g())",
        "if (true) function f() {}; l: function h() {}; function g() { return typeof f + typeof h }; console.log(g())",
        "var q = 0; eval('var q = 1'); function g() { return q }; console.log(g())",
        "for (const q of [1]) console.log(eval('q'))",
        "var q = 0; { eval('var q = q + 1') }; function g() { return q }; console.log(g())",
        "for (let n = 0; n < 4; n++) eval('n++; function h() { return n }'); function g() { console.log(h()) }; g()",
        "try { throw 1 } catch (e) { { let b = 3; eval('var q = e + b') } }; function g() { console.log(q) }; g()",
        "for (let i = 0; i < 3; i++) { eval('for (var i = 0; i < 5; i++);'); console.log(i) }",
        "{ let a = 1; const f = function () { 'use strict'; return this }; console.log(eval('[f(), delete a]')) }",
        "var text = 'var q = 1'; eval('eval(text)'); console.log(q)",
        "{ const c = 1; try { eval('c = 2') } catch (error) { console.log(error.name, c) } }",
        "{ console.log(eval('f()'), eval(7), eval()); function f() { return 1 } }",
        "{ console.log(eval('\"use strict\"; var s = 1; s'), typeof s) }",
        "with ({a: 1}) { let b = 2; with ({b: 3}) eval('var q = a + b') }; function g() { return q }; console.log(g())",
        "function eval(a, b) { return a + b }; { console.log(eval(1, 2)) } { let eval = isNaN; console.log(eval(1)) }",
        "switch (1) { case 1: let z = 5; console.log(eval('[z, typeof toString, typeof none]')) }",
        "const a = 1; function f() { a = 2; ({a} = {}); return import('fs') }; console.log(String(f))",
        "const f = () => 4/later, g = () => ({later}); try { f(), g() } catch {}; const later = 2; console.log(f + g)",
        "export {}; const m = () => import.meta; class A { f() { return x => x } }; console.log(`${m} ${A}`)",
        "async function f(n) { 'use strict'\nfor await (n of f) await n }; console.log(String(f)); process.exit(0)",
        "console.log(/native code/.test(Function.prototype.toString), String(Math.max))",
    ],
)
def test_a_rare_form_means_what_it_does_in_a_script(code):
    compare("node", code)


@pytest.mark.parametrize("lang", ["node", "bun"])
@pytest.mark.parametrize(
    "code",
    [
        "require('timers').setInterval(console.log, 1, 'no')",
        "import {setTimeout} from 'timers'; setTimeout(console.log, 1, 'no')",
        "import {setTimeout} from 'timers/promises'; setTimeout(1).then(console.log)",
        "require('timers/promises').scheduler.wait(1).then(console.log)",
        "require('util').promisify(setTimeout)(1, 'no').then(console.log)",
        "globalThis.Bun?.sleep(1).then(console.log)",
        "require('fs').stat('.', () => console.log('no'))",
        "require('fs').promises.stat('.').then(function () { console.log('no') }).catch(console.error)",
        "(async () => { try { await require('fs').promises.stat('/none') } catch { console.log('no') } })()",
        "(async () => { console.log('a'); await require('fs').promises.stat('.'); console.log('no') })()",
        "(async () => { for await (const _ of require('timers/promises').setInterval(1)) console.log('no') })()",
        "process.on('uncaughtException', console.log); require('fs').stat('.', () => {})",
        "process.on('exit', (code) => console.log(`${code}`))",
        "process.once('exit', () => { console.log('once'); process.exit(2) })",
        "process.exit('text')",
    ],
)
def test_an_exit_ends_the_work_of_its_cell(lang, code):
    compare(lang, f"{code}; process.exit(0)")


@pytest.mark.parametrize("lang", ["quickjs", "node", "bun"])
def test_the_checks_for_an_exit_show_in_no_message(lang):
    code = "async function f() {\nconst api = {}\nawait api;\n(await api).json()\n}\nawait f(); process.exit()"
    with evalcell.Session() as session:
        error = session.eval(code, lang).error
        assert (error.name, error.line, "evalcell" in error.traceback) == ("TypeError", 4, False)
