"""A cell's top-level names, against those of Node's own scripts."""

import subprocess
from pathlib import Path

import pytest

import evalcell

pytestmark = pytest.mark.parametrize("lang", ["quickjs", "node", "bun"])

THE_GLOBAL_OBJECT = [
    "let x = 1; const g = globalThis; console.log(g.x, 'x' in g, g.hasOwnProperty('x'), g === globalThis)",
    "const name = 'a'; const o = {name: 'b', f() { return this.name; }}, f = o.f; console.log(o.f(), f())",
    "class A {}; console.log(typeof globalThis.A, Object.keys(globalThis).includes('A'))",
    "const Lib = class {}, root = globalThis\nroot.Lib = Lib\nconsole.log(new root.Lib() instanceof Lib)",
    "const g = globalThis, x = null, a = [1]; let i = 0\na[i]++\nif (i) a[i]++\nconsole.log(x?.y.x, a[i])",
    "let x = 1; Object.defineProperty(globalThis, 'fixed', {value: 2}); function f() {}\n"
    "console.log(fixed, Object.getOwnPropertyNames(globalThis).includes('f'), Object.hasOwn(globalThis, 'NaN'))",
    "let x = 1; const g = Object.assign(globalThis, {y: 2}); console.log(g.y, g.x, y)",
    "function f() { return this === globalThis; } const k = 'f'; console.log(globalThis[k]())",
    "globalThis.Lib = {v: 1}; const {Lib} = globalThis; console.log(Lib.v)",
    "Function('root', 'root.Lib = root.Lib || {v: 1}')(globalThis); const Lib = globalThis.Lib; console.log(Lib.v)",
    "'use strict'; (function (root) { root.Lib = 1; })(this); const Lib = this.Lib; console.log(Lib)",
    "const x = 1; function f() { const me = this; return [me.x, this['x']].join(); } console.log(f())",
    "const x = 1, {x: y} = globalThis; console.log(y, {...globalThis}.x, Function('return this')().x)",
    "const x = 1; for (const k in globalThis) if (k === 'x') console.log(k); console.log(x)",
    "const x = 1; console.log(Object.prototype.hasOwnProperty.call(globalThis, 'x'))",
    "const Reflect = {a: 1}, crypto = 2; console.log(Reflect.a, crypto)",
    "let x = 1; const g = {all: globalThis}; g.all.x = 2; console.log(x, g.all.x)",
    "let x = 1; function Point(x) { this.x = x; } Point(2); console.log(x, globalThis.x)",
    "class X {}; Reflect.set(globalThis, 'X', 2); console.log(X.name, globalThis.X)",
    "const k = 1; Object.defineProperty(globalThis, 'k', {value: 2}); console.log(k, globalThis.k)",
    "const parseInt = (text) => globalThis.parseInt(text) + 1; console.log(parseInt('1'))",
]
DECLARATIONS = [
    "const f = () => 1, c = class {}, {g = function () {}} = {}, [h = (() => 1)] = []\n"
    "console.log(f.name, c.name, g.name, h.name)",
    "'use strict'; const k = 'q', {[k]: q, r = q + 1, s: {t}, ...u} = {q: 3, s: {t: 1}, v: 2}\n"
    "let [, w, ...z] = 'abc', n; console.log(q, r, t, u, w, z, n)",
    "let count = 0, last; function add(n) { last = n; return typeof count; } console.log(`${add}`, add(2), last)",
    "let a = 1\nconst set = () => b = 2, sum = () => a + b\nlet b\nset()\nconsole.log(sum(), {a, b})",
    "class A { static one = new A(); static kind = typeof A; } console.log(A.one instanceof A, A.kind)",
    "let arguments = 3; console.log(arguments)",
    "try { new Map(); } catch (error) { console.log(error.name); } class Map {}",
    "function f() { return new Map().size; } try { f(); } catch (error) { console.log(error.name); } class Map {}",
    "const a = () => b(), b = () => ({URL}); try { a(); } catch (error) { console.log(error.name); } let URL",
    "class A { size = Set.length; } try { new A(); } catch (error) { console.log(error.name); } const Set = []",
    "try { (class extends Map {}); } catch (error) { console.log(error.name); } class Map {}",
    "const fib = (n) => n < 2 ? n : fib(n - 1) + fib(n - 2) * K; function other() {} other(); const K = 1\n"
    "console.log(`${fib}`, fib(9))",
    "const k = 1; try { eval('k = 2'); } catch (error) { console.log(error.name, k); }",
]
TOO_EARLY = ["x", "typeof x", "x = 1", "x++", "x ??= 1", "[x] = [1]", "({x} = {})", "({x})", "new x", "x.y = 1"]
CATCH = "catch (error) { console.log(error.name); }"


@pytest.mark.parametrize(
    "codes",
    [
        THE_GLOBAL_OBJECT,
        DECLARATIONS,
        [f"try {{ 0;\n{use}\n}} {CATCH}\nlet x = 2; console.log(x, 'x' in globalThis)" for use in TOO_EARLY],
        [f"try {{ f(); }} {CATCH}\nlet x = 2; function f() {{ 0;\n{use} }}" for use in TOO_EARLY],
        [f"const f = () => {use}; try {{ f(); }} {CATCH}\nconst x = 2" for use in TOO_EARLY],
    ],
    ids=["global object", "declarations", "early", "early in a function", "early constant"],
)
def test_a_cell_prints_what_a_script_does(lang, codes):
    for code in codes:
        script = subprocess.run(["node", "-e", code], capture_output=True, text=True, timeout=60, check=True)
        with evalcell.Session() as session:
            cell = session.eval(code, lang)
            assert (cell.stdout, cell.error) == (script.stdout, None), code


def answer(session, code, lang):
    cell = session.eval(code, lang)
    assert cell.error is None, cell.error
    return cell.value and cell.value.json


def test_a_binding_is_no_property_for_later_cells_and_modules(lang):
    Path("a.cjs").write_text("module.exports = () => globalThis.DEBUG ?? typeof globalThis.URL")
    with evalcell.Session() as session:
        answer(session, "const DEBUG = true, URL = 'text', name = 'a'; var shared = 1", lang)
        assert answer(session, "const {f} = {f() { return this.name; }}; [f() ?? 0, globalThis.shared]", lang) == [0, 1]
        if lang != "quickjs":
            assert answer(session, "require('./a.cjs')()", lang) == "function"


def test_any_declaration_can_follow_any_other(lang):
    forms = ["const N = () => V", "let N = () => V", "var N = () => V", "function N() { return V; }"]
    with evalcell.Session() as session:
        for number, pair in enumerate((first, second) for first in forms for second in forms):
            name = f"f{number}"
            answer(session, f"function use() {{ return {name}(); }}", lang)
            for value, form in enumerate([*pair, *pair]):
                code = form.replace("N", name).replace("V", str(value))
                assert answer(session, f"{code}; [use(), {name}.name]", lang) == [value, name], pair
                if form.startswith(("var", "function")):
                    assert answer(session, f"globalThis.{name}()", lang) == value, pair
        assert not [each for each in session.inspect(lang) if "." in each.name]


def test_one_cell_cannot_declare_a_binding_twice(lang):
    pairs = ["const a = 1; const a = 2", "var a; let a", "class a {}; function a() {}", "let a: number; { var a; }"]
    with evalcell.Session() as session:
        for pair in pairs:
            error = session.eval(f"globalThis.ran = 1\n{pair}", lang).error
            assert (error.name, error.line) == ("SyntaxError", 2), pair
        again = "let x; var b = 1; var b; function b() {} function b() {} [b, globalThis.ran ?? 0]"
        assert answer(session, again, lang) == [1, 0]


def test_a_built_in_comes_back_when_a_binding_follows_its_variable(lang):
    with evalcell.Session() as session:
        for code in ("var URL = 1", "const URL = 2", "var URL = 3"):
            answer(session, code, lang)
        assert answer(session, "let URL = 4; [URL, new globalThis.URL('a:b').href]", lang) == [4, "a:b"]


def test_a_function_that_follows_a_constant_calls_its_latest_definition(lang):
    code = "let calls = 0; function down(n) { return n && down(n - 1); }\n"
    code += "const inner = down; down = (n) => (calls++, inner(n)); down(3); calls"
    with evalcell.Session() as session, evalcell.Session() as other:
        answer(session, "const down = 1", lang)
        assert answer(session, code, lang) == 4
        session.snapshot("saved", lang)
        other.restore("saved", lang)
        assert answer(other, "down(3); calls", lang) == 8


def test_a_declaration_that_failed_leaves_no_name(lang):
    with evalcell.Session() as session:
        early = session.eval("f(); function f() { return b; } const b = 2", lang)
        assert early.error.message == "Cannot access 'b' before initialization"
        assert session.eval("const a = 1, b = JSON.parse('{')", lang).error.name == "SyntaxError"
        assert session.eval("a + b", lang).error.name == "ReferenceError"
        assert answer(session, "const b = 2; a + b", lang) == 3


def test_a_snapshot_keeps_a_binding_and_a_property_of_one_name(lang):
    count = "const seen = (globalThis.seen ??= []); seen.push(1)"
    with evalcell.Session() as session, evalcell.Session() as other:
        answer(session, f"{count}; let x = 1; globalThis.x = 2; const own = 3; var shared = 4; let both", lang)
        answer(session, "var both", lang)
        session.snapshot("saved", lang)
        other.restore("saved", lang)
        assert answer(other, f"{count}", lang) == 2
        assert answer(other, "[x, globalThis.x, 'own' in globalThis, globalThis.shared]", lang) == [1, 2, False, 4]
        assert answer(other, "both = 6; globalThis.both", lang) == 6
        other.set("x", 5, lang)
        assert (other.get("x", lang), answer(other, "[x, globalThis.x]", lang)) == (5, [5, 2])


def test_inputs_replace_a_constant_of_that_name(lang):
    with evalcell.Session() as session:
        answer(session, "const inputs = 1", lang)
        assert session.eval("inputs", lang, inputs={"a": 2}).value.json == {"a": 2}


def test_an_import_over_a_binding_is_never_stale_unnoticed(lang):
    Path("c.mjs").write_text("export let n = 0; export const add = () => n++; export const fetch = 1")
    with evalcell.Session() as session:
        answer(session, "let n = 9", lang)
        first = session.eval("import {n, add, fetch} from './c.mjs'; [n, fetch, typeof globalThis.fetch]", lang)
        if lang == "quickjs":
            assert "no modules" in first.error.message
            return
        assert first.value.json == [0, 1, "function"]
        assert "under a new name" in session.eval("add(); n", lang).error.message
        assert answer(session, "n", lang) == 1


def test_a_cell_does_not_find_its_imports_on_the_global_object(lang):
    if lang == "quickjs":
        pytest.skip("it has no modules")
    Path("c.mjs").write_text("export const a = 1, b = 2, c = 3, d = 4, e = 5; export let n = 0, add = () => ++n")
    with evalcell.Session() as session, evalcell.Session() as other:
        answer(session, "globalThis.e = 'own'", lang)
        code = "import {a, b, c, d, e, n, add} from './c.mjs'; add(); [a, globalThis.a ?? 0, 'b' in global, e, n]"
        assert answer(session, code, lang) == [1, 0, False, 5, 1]
        session.snapshot("saved", lang)
        other.restore("saved", lang)
        later = "const {c: seen = 0} = globalThis; globalThis['d'] = 9; [seen, c, d, globalThis.e, globalThis.a ?? 0]"
        assert [answer(each, later, lang) for each in (session, other)] == [[0, 3, 4, "own", 0]] * 2


def test_a_snapshot_keeps_a_built_in_that_a_cell_replaced(lang):
    code = """globalThis.atob = () => 1; btoa = () => 2; path = 'mine'; globalThis.Set ??= 0
        Object.assign(globalThis, {URL: class { size = 3 }}); globalThis['performance'] = {now: () => 4}
        Object.defineProperty(globalThis, 'TextEncoder', {value: 5}); (() => { let url; url = 1; })()"""
    with evalcell.Session() as session, evalcell.Session() as other:
        answer(session, code, lang)
        names = {each.name for each in session.inspect(lang)}
        assert names == {"atob", "btoa", "path", "URL", "performance", "TextEncoder"}
        session.snapshot("saved", lang)
        other.restore("saved", lang)
        seen = answer(other, "[atob(), btoa(), path, new URL().size, performance.now(), TextEncoder]", lang)
        assert seen == [1, 2, "mine", 3, 4, 5]
