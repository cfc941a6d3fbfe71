// Runs a cell's top-level `eval` as global code. See `src/lang/javascript/compile/rewrite/evals.rs`.
'use strict';

const { eval: evaluate } = globalThis;

/**
 * Global code can be handed values only through a global name.
 * @type {{scopes: object[], values: unknown[]}}
 */
const pendingEval = { scopes: [], values: [] };

/**
 * Gives an `eval` whose text also sees the properties of these objects, of which the last is innermost.
 * @param {object[]} scopes
 */
function evaluator(scopes) {
  return (/** @type {unknown[]} */ ...values) => {
    pendingEval.scopes = scopes;
    pendingEval.values = values;
    let text = '';
    for (let index = 0; index < scopes.length; index++) text += `with(__evalcell.pendingEval.scopes[${index}])`;
    // It is the same call as the cell's, since `eval` may name the cell's own function.
    text += 'eval(';
    for (let index = 0; index < values.length; index++) text += `__evalcell.pendingEval.values[${index}],`;
    return evaluate(`${text})`);
  };
}

module.exports = { evaluator, pendingEval };
