//! `evalcell conformance`: runs cases against real kernels through `serve`, and prints a table.

mod case;
mod client;
mod judge;
mod tools;
mod trial;

use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::Map;

use self::case::{Case, Suite};
use self::trial::{Subject, Verdict};
use crate::cli::failure::Failure;
use crate::cli::flags::Flags;
use crate::cli::text_file;
use crate::service::settings::Settings;

/// A debug build reads the folder at run time, so that editing a case rebuilds nothing.
#[derive(rust_embed::Embed)]
#[folder = "tests/conformance"]
struct BuiltIn;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Files of cases [default: the built-in ones]
    #[arg(value_name = "CASES.toml")]
    files: Vec<PathBuf>,
    /// Only this kernel, which must be available [default: all that are]
    #[arg(short, long)]
    lang: Vec<String>,
    /// Only the cases whose name has this text
    #[arg(short = 'k', long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    filter: String,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(args: Args) -> Result<u8, Failure> {
    let settings = args.flags.settings()?;
    let mut cases = load(&args.files)?;
    cases.retain(|(_, case)| case.name.contains(&args.filter));
    let subjects = subjects(&settings, &args.lang).await?;

    let mut out = io::stdout();
    writeln!(
        out,
        "{}case",
        subjects.iter().fold(String::new(), |row, subject| row + &format!("{:4}  ", subject.name))
    )?;
    let mut passed = 0;
    let mut faults = Vec::new();
    for (suite, case) in &cases {
        let applies = |subject: &Subject| case.applies_to(&subject.driver);
        if !subjects.iter().any(applies) {
            continue;
        }
        let mut row = String::new();
        for subject in &subjects {
            let word = match applies(subject).then(|| trial::run(case, subject, &settings)) {
                None => "-",
                Some(Ok(Verdict::Skipped)) => "skip",
                Some(Ok(Verdict::Passed)) => {
                    passed += 1;
                    "ok"
                }
                Some(Err(fault)) => {
                    faults.push(format!("FAIL [{}] {suite}: {}\n     {fault}", subject.name, case.name));
                    "FAIL"
                }
            };
            let _ = write!(row, "{word:0$}  ", subject.name.len().max(4));
        }
        writeln!(out, "{row}{suite}: {}", case.name)?;
    }
    for fault in &faults {
        writeln!(out, "\n{fault}")?;
    }
    writeln!(out, "\n{passed} passed, {} failed", faults.len())?;
    if passed + faults.len() == 0 {
        return Err(Failure::new(
            "no case ran; check --lang and --filter, and install the packages that the cases need",
        ));
    }
    Ok(u8::from(!faults.is_empty()))
}

/// Each case, with the name of its file.
fn load(files: &[PathBuf]) -> Result<Vec<(String, Case)>, Failure> {
    let mut texts = Vec::new();
    for name in BuiltIn::iter().filter(|_| files.is_empty()) {
        let bytes = BuiltIn::get(&name).map(|file| file.data).unwrap_or_default();
        texts.extend(name.strip_suffix(".toml").map(|name| (name.to_owned(), String::from_utf8_lossy(&bytes).into())));
    }
    for file in files {
        texts.push((
            file.file_stem().unwrap_or_default().display().to_string(),
            text_file::read(file, None, text_file::MAX_BYTES)?,
        ));
    }
    let mut cases = Vec::new();
    for (name, text) in texts {
        let suite: Suite = toml::from_str(&text).map_err(|error| Failure::new(format!("{name}: {error}")))?;
        cases.extend(suite.case.into_iter().map(|case| {
            (
                name.clone(),
                Case {
                    kernels: case.kernels.or(suite.kernels.clone()),
                    platform: case.platform.or(suite.platform.clone()),
                    ..case
                },
            )
        }));
    }
    Ok(cases)
}

/// The kernels that were asked for, or else all that start.
async fn subjects(settings: &Settings, langs: &[String]) -> Result<Vec<Subject>, Failure> {
    // As the cases do, it runs in an empty folder. A sandbox would mark the user's own.
    let folder = tempfile::tempdir()?;
    let session = settings.open(Map::from_iter([("cwd".into(), folder.path().to_string_lossy().into())])).await?;
    let mut names = Vec::new();
    for lang in langs {
        // An empty cell gives the kernel's own name, or the reason why it can't run.
        names.push(session.eval(crate::Cell::new(lang, "")).await?.kernel);
    }
    if langs.is_empty() {
        for kernel in session.kernels().await.into_iter().filter(|kernel| settings.offers(kernel)) {
            match kernel.reason {
                Some(reason) => writeln!(io::stdout(), "skipped: {reason}")?,
                None => names.push(kernel.name),
            }
        }
    }
    session.close().await;
    let driver = |name: &str| Some(settings.defaults.get("kernels")?.get(name)?.get("driver")?.as_str()?.to_owned());
    Ok(names.into_iter().map(|name| Subject { driver: driver(&name).unwrap_or(name.clone()), name }).collect())
}
