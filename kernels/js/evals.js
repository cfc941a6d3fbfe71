// Runs a cell's top-level `eval` as global code. See `src/lang/javascript/compile/rewrite/evals.rs`.
'use strict';

const { eval: evaluate } = globalThis;
const { apply } = Reflect;
const { exec } = RegExp.prototype;
const DECLARES = /\b(var|function|eval)\b/;

/**
 * Global code can be handed values only through a global name.
 * @type {{scopes: object[], values: unknown[]}}
 */
const pendingEval = { scopes: [], values: [] };

/**
 * Gives an `eval` whose text also sees the properties of these objects, of which the last is innermost.
 * @param {object[]} scopes
 * @param {string} names The local names among those, with commas between them.
 * @param {(text: string) => unknown} direct The cell's own `eval`, which is right for text that declares no global name.
 */
function evaluator(scopes, names, direct) {
  return (/** @type {unknown[]} */ ...values) => {
    const first = values[0];
    if (values.length === 1 && typeof first === 'string' && !apply(exec, DECLARES, [first])) return direct(first);
    pendingEval.scopes = scopes;
    pendingEval.values = values;
    // These make the engine refuse a `var` of the same name.
    let text = names && `let ${names};`;
    for (let index = 0; index < scopes.length; index++) text += `with(__evalcell.pendingEval.scopes[${index}])`;
    // It is the same call as the cell's, since `eval` may name the cell's own function.
    text += 'eval(';
    for (let index = 0; index < values.length; index++) text += `__evalcell.pendingEval.values[${index}],`;
    return evaluate(`${text})`);
  };
}

module.exports = { evaluator, pendingEval };
