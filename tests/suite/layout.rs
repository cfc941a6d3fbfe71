//! The source keeps the shape that `ARCHITECTURE.md` gives it, and the docs list what the code has.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use evalcell::Options;

/// Each module, with those that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files(path: PathBuf, extension: &str) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path(), extension)).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|own| own == extension).then_some(path)),
    }
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap().display().to_string()
}

/// What the modules in `folder` name after `prefix`, outside comments.
fn rust_imports(folder: &str, prefix: &str) -> Imports {
    let modules = root().join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let modules = modules.filter(|path| !["lib", "main", "mod", "bin"].contains(&&*stem(path)));
    let named = |file: PathBuf| {
        let text = std::fs::read_to_string(file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let paths = code.flat_map(|line| line.split(prefix).skip(1));
        paths.map(|path| path.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()).collect::<Vec<_>>()
    };
    modules.map(|path| (stem(&path), files(path, "rs").into_iter().flat_map(named).collect())).collect()
}

/// Takes away modules that import no other, until only those in or above a cycle are left.
fn assert_no_cycle(mut imports: Imports, at_least: usize) {
    assert!(imports.len() >= at_least && imports.values().any(|names| !names.is_empty()), "{imports:?}");
    let is_leaf =
        |all: &Imports, name: &String| all[name].iter().all(|other| other == name || !all.contains_key(other));
    while let Some(leaf) = imports.keys().find(|name| is_leaf(&imports, name)).cloned() {
        imports.remove(&leaf);
    }
    assert!(imports.is_empty(), "a cycle among {imports:?}");
}

#[apply(trial!)]
fn the_library_has_no_import_cycle() {
    let imports = rust_imports("src", "crate::");
    assert!(imports["api"].iter().all(|name| name == "api"), "{:?}", imports["api"]);
    assert_no_cycle(imports, 8);
}

#[apply(trial!)]
fn the_program_has_no_import_cycle() {
    let imports = rust_imports("src/cli", "crate::cli::");
    assert!(imports.values().all(|names| !names.contains("commands")), "{imports:?}");
    assert_no_cycle(imports, 6);
}

#[apply(trial!)]
fn only_the_process_folder_starts_or_signals_processes() {
    let calls = [".spawn()", ".output()", "kill_process", "libc::fork", "libc::kill", "waitpid", "setsid"];
    for file in files(root().join("src"), "rs").iter().filter(|file| !file.starts_with(root().join("src/process"))) {
        let text = std::fs::read_to_string(file).unwrap();
        let text: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        let starts_commands = text.contains("process::Command");
        let mut used = calls.iter().filter(|call| starts_commands || !call.starts_with('.'));
        assert_eq!(used.find(|call| text.contains(**call)), None, "{}", file.display());
    }
}

#[apply(trial!)]
fn the_docs_give_each_option_with_its_default() {
    let page = std::fs::read_to_string(root().join("docs/reference/options.md")).unwrap();
    let defaults = serde_json::json!(Options::new());
    for name in defaults.as_object().unwrap().keys() {
        let rows = page.lines().map(|line| line.split('|').map(str::trim).collect::<Vec<_>>());
        let row = rows.into_iter().find(|row| row.len() > 3 && row[1].contains(&format!("`{name}`")));
        let written = row.unwrap_or_else(|| panic!("no row for {name}"))[2].replace(',', "");
        if let Some(default) = defaults[name].as_u64() {
            let (number, unit) = written.split_once(' ').unwrap_or((&written, ""));
            let shift = ["", "KiB", "MiB", "GiB"].iter().position(|known| *known == unit).unwrap() * 10;
            assert_eq!(number.parse::<u64>().unwrap() << shift, default, "{name}");
        }
    }
}
