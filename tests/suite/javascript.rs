//! The rewrite against the engines' own scripts, and QuickJS's printing against Node's.

use evalcell::{Cell, Options};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use crate::support::{block_on, open, value};

/// `N` is a new name, `E` an expression of the earlier ones, and `M` a variable that may change.
/// The second text is how later statements read the new name.
const STATEMENTS: [(&str, &str); 20] = [
    ("const N = E", "N"),
    ("let N = E, N_ = 'é🙂'.length", "(N + N_)"),
    ("let N", "(N ?? 1)"),
    ("var N = E", "N"),
    ("const {a: N = E, b: [, N_], ...N__} = {b: [0, E], c: E}", "(N + N_ + N__.c)"),
    ("let [N, ...N_] = [E, E]", "(N + N_[0])"),
    ("function N(a = 2) { var local = a; return local + E }", "N()"),
    ("const N = () => M++", "(N() + N.name.length)"),
    ("class N { static s = E; v = E; get twice() { return this.v * 2 } }", "(new N().twice + N.s)"),
    ("function* N() { yield E }", "N().next().value"),
    ("const N = await Promise.resolve(E)", "N"),
    ("if (E % 2) var N = E\nelse var N = 0", "N"),
    ("for (var N = 0, N_; N < 3; N++) M += N", "N"),
    ("for (var N in {k: 1}) M++", "N.length"),
    ("for await (var [N] of [[E], Promise.resolve([E])]) log.push(N)", "N"),
    ("try { throw E } catch (e) { var N = e } finally { M++ }", "N"),
    ("{ let M = 5; function N() { return M } }", "N()"),
    ("outer: for (const i of [1, 2]) { switch (i) { case 1: var N = E; continue outer } }", "N"),
    ("M = E // comment", "M"),
    ("log.push(`${E}`.length, /[/(]/.test('('))", "log.length"),
];

/// The cells of a program, from each statement's kind, its choices, and how it ends.
fn cells(plan: &[(usize, u64, usize)]) -> Vec<String> {
    let mut reads = vec!["7".to_owned(), "m0".into(), "m1".into()];
    let mut cells = vec!["const log = []; let m0 = 1; var m1 = 2;".to_owned()];
    for (index, &(kind, seed, ending)) in plan.iter().enumerate() {
        let mut random = fastrand::Rng::with_seed(seed);
        let [statement, read] = <[&str; 2]>::from(STATEMENTS[kind])
            .map(|text| text.replace('N', &format!("n{index}")).replace('M', &format!("m{}", seed % 2)));
        let mut expression =
            || format!("({} * 3 + {}) % 101", random.choice(&reads).unwrap(), random.choice(&reads).unwrap());
        let statement: String = statement.chars().map(|c| if c == 'E' { expression() } else { c.into() }).collect();
        *cells.last_mut().unwrap() += &(statement + ["\n", "\n;", "\n"][ending]);
        cells.extend((ending == 2).then(String::new));
        reads.push(read);
    }
    *cells.last_mut().unwrap() += &format!("log.push({});", reads.join(", "));
    cells
}

#[apply(trial!)]
#[each(["quickjs", "node", "bun"])]
fn a_program_split_into_cells_gives_what_it_gives_as_one_script(kernel: &str) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let session = runtime.block_on(open(Options::new()));
    let plans = prop::collection::vec((0..STATEMENTS.len(), any::<u64>(), 0..3usize), 1..14);
    let config = Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let checked = TestRunner::new(config).run(&plans, |plan| {
        runtime.block_on(async {
            let cells = cells(&plan);
            // Inside a string, the script is out of the rewrite's reach.
            let script = json!(format!("{}\nreturn log", cells.concat()));
            let whole =
                value(&session, Cell::new(kernel, format!("new (async () => {{}}).constructor({script})()"))).await;
            for cell in cells {
                let outcome = session.eval(Cell::new(kernel, &cell)).await.unwrap();
                prop_assert_eq!(outcome.error, None, "{}", cell);
            }
            prop_assert_eq!(value(&session, Cell::new(kernel, "log")).await, whole);
            Ok(())
        })
    });
    checked.unwrap();
}

#[apply(trial!)]
#[each(["node"])]
fn quickjs_prints_as_node_does(node: &str) {
    block_on(async {
        let session = open(Options::new()).await;
        for code in include_str!("values.txt").lines().skip(1) {
            let ours = session.eval(Cell::new("quickjs", code)).await.unwrap();
            let theirs = session.eval(Cell::new(node, code)).await.unwrap();
            assert_eq!(theirs.error, None, "{code}");
            assert_eq!(
                (ours.error, ours.value, ours.stdout, ours.stderr),
                (None, theirs.value, theirs.stdout, theirs.stderr),
                "{code}"
            );
        }
    });
}

#[apply(trial!)]
#[each(["node"])]
fn a_typescript_file_that_node_cannot_load_gets_a_hint(node: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.ts"), "const n: number = 1").unwrap();
    block_on(async {
        let session = open(Options::new().cwd(folder.path())).await;
        let can_load = value(&session, Cell::new(node, "Boolean(process.features.typescript)")).await == true;
        for code in ["import './a.ts'", "require('./a.ts')"] {
            let error = session.eval(Cell::new(node, code)).await.unwrap().error;
            let is_hinted = error.map(|error| error.hint.is_some_and(|hint| hint.contains("bun kernel")));
            assert_eq!(is_hinted, (!can_load).then_some(true), "{code}");
        }
    });
}
