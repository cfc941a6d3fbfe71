//! The flags that set a session's options. Most are made from the library's list.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use serde_json::{Map, Value, json};

use crate::api::options::{OptionInfo, OptionKind, Options};
use crate::cli::failure::Failure;
use crate::cli::text_file;
use crate::service::settings::{Settings, extend, layer};

const FILE_LISTS: [&str; 2] = ["protected_files", "secret_files"];

#[derive(clap::Args)]
#[command(next_help_heading = "Session options (for a time or memory, 0 means no limit; --no-NAME turns a switch off)")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Flags {
    /// A TOML file of options, which flags override
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How long a cell may run, such as 500ms, 30s or 2m
    #[arg(long, value_name = "TIME", value_parser = milliseconds, conflicts_with = "timeout_ms")]
    timeout: Option<u64>,
    #[command(flatten)]
    simple: SimpleOptions,
    /// How many kernels may run at once [default: 1024]
    #[arg(long, value_name = "COUNT")]
    max_kernels: Option<u64>,
    /// Set an environment variable for the kernels
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    /// Confine cells to their folder and their own servers, with none of your environment
    #[arg(long)]
    sandbox: bool,
    /// Give cells all of your own rights
    #[arg(long, conflicts_with_all = ["sandbox", "allow_read", "allow_write", "allow_host", "allow_net", "allow_install"])]
    no_sandbox: bool,
    /// Let sandboxed cells read this too. Every --allow-* flag implies --sandbox
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<String>,
    /// Let sandboxed cells write this too
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<String>,
    /// Let sandboxed cells reach this host: example.com (ports 80 and 443), *.example.com or localhost:5432
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<String>,
    /// Let sandboxed cells use the whole network
    #[arg(long)]
    allow_net: bool,
    /// Let pip, uv, npm and Bun read your package indexes from the sandbox, which gets none of your credentials
    #[arg(long)]
    allow_install: bool,
    /// Show this as `[redacted]`. Other users can see command lines, so put real secrets in a --config file
    #[arg(long, value_name = "TEXT")]
    redact: Vec<String>,
    /// An agent's file of MCP servers, whose tools cells can call
    #[arg(long, value_name = "FILE")]
    mcp_config: Option<PathBuf>,
    /// The Python to run
    #[arg(long, value_name = "PATH")]
    python: Option<String>,
    /// The Node to run
    #[arg(long, value_name = "PATH")]
    node: Option<String>,
    /// The Bun to run
    #[arg(long, value_name = "PATH")]
    bun: Option<String>,
}

/// The options whose flags have their names.
struct SimpleOptions(Map<String, Value>);

fn flag(option: &OptionInfo, default: &Value) -> Arg {
    let help = option.help.trim_end_matches('.');
    let help = if default.is_number() { format!("{help} [default: {default}]") } else { help.into() };
    let help = if default == true { format!("{help} [default: on]") } else { help };
    let flag = Arg::new(option.name).long(option.name.replace('_', "-")).help(help);
    match option.kind {
        OptionKind::Switch => flag.action(ArgAction::SetTrue).overrides_with(opposite(option.name)),
        OptionKind::File => flag.value_name("FILE"),
        OptionKind::Folder => flag.value_name("DIR"),
        OptionKind::Names => flag.value_name("NAME,...").value_delimiter(',').action(ArgAction::Append),
        OptionKind::Milliseconds => flag.value_name("MS").value_parser(value_parser!(u64)),
        OptionKind::Bytes => flag.value_name("BYTES").value_parser(value_parser!(u64)),
        OptionKind::Count => flag.value_name("COUNT").value_parser(value_parser!(u64)),
    }
}

/// The name of the flag that turns a switch off.
fn opposite(name: &str) -> String {
    format!("no-{}", name.replace('_', "-"))
}

impl clap::Args for SimpleOptions {
    fn augment_args(command: Command) -> Command {
        let defaults = json!(Options::new());
        let switches = Options::list().iter().filter(|option| matches!(option.kind, OptionKind::Switch));
        let off = |name: String| Arg::new(&name).long(name).action(ArgAction::SetTrue).hide(true);
        let flags = Options::list().iter().map(|option| flag(option, &defaults[option.name]));
        command.args(flags).args(switches.map(|option| off(opposite(option.name))))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SimpleOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let value = |&OptionInfo { name, kind, .. }: &OptionInfo| match kind {
            OptionKind::Switch if matches.get_flag(&opposite(name)) => Some(json!(false)),
            OptionKind::Switch => matches.get_flag(name).then_some(json!(true)),
            OptionKind::File | OptionKind::Folder => matches.get_one::<String>(name).map(|path| json!(path)),
            OptionKind::Names => matches.get_many::<String>(name).map(|names| names.cloned().collect()),
            _ => matches.get_one::<u64>(name).map(|number| json!(number)),
        };
        Ok(Self(Options::list().iter().filter_map(|option| Some((option.name.into(), value(option)?))).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

impl Flags {
    pub fn with_mcp_config(self, file: Option<PathBuf>) -> Self {
        Self { mcp_config: file.or(self.mcp_config), ..self }
    }

    pub fn settings(self) -> Result<Settings, Failure> {
        Ok(Settings::new(json!({}), self.given()?)?)
    }

    /// The options that the file and the flags set.
    pub fn given(self) -> Result<Map<String, Value>, Failure> {
        let mut options = Map::new();
        if let Some(path) = &self.config {
            let text = text_file::read(path, None, text_file::MAX_BYTES)?;
            options = toml::from_str(&text).map_err(|error| Failure::new(format!("{}: {error}", path.display())))?;
            protect(&mut options, path)?;
        }
        if let Some(path) = &self.mcp_config {
            let mut file = Map::from_iter([("mcp_servers".into(), super::mcp_file::servers(path)?.into())]);
            protect(&mut file, path)?;
            for list in FILE_LISTS {
                let paths = file.remove(list).and_then(|paths| serde_json::from_value::<Vec<String>>(paths).ok());
                extend(&mut options, &[list], paths.unwrap_or_default());
            }
            layer(&mut options, file);
        }
        let has_grants = [&self.allow_read, &self.allow_write, &self.allow_host].iter().any(|list| !list.is_empty());
        if self.no_sandbox {
            options.insert("sandbox".into(), false.into());
        } else if options.get("sandbox").is_some_and(|given| given == true || (given == false && has_grants)) {
            options.insert("sandbox".into(), json!({}));
        }
        let mut given = self.simple.0;
        given.extend(self.timeout.map(|ms| ("timeout_ms".into(), ms.into())));
        given.extend(self.max_kernels.map(|count| ("max_kernels".into(), count.into())));
        given.insert("env".into(), self.env.into_iter().collect());
        for (name, program) in [("python", self.python), ("node", self.node), ("bun", self.bun)] {
            if let Some(mut program) = program {
                if program.contains('/') {
                    // It was typed here, and the kernel may start in another folder.
                    program = std::path::absolute(&program)?.to_string_lossy().into();
                }
                given.entry("kernels").or_insert(json!({}))[name] = json!({"command": [program]});
            }
        }
        // These add to the file's lists.
        extend(&mut options, &["redact"], self.redact);
        extend(&mut options, &["sandbox", "read"], self.allow_read);
        extend(&mut options, &["sandbox", "write"], self.allow_write);
        extend(&mut options, &["sandbox", "hosts"], self.allow_host);
        if self.sandbox {
            given.insert("sandbox".into(), json!({}));
        }
        for (name, is_allowed) in [("network", self.allow_net), ("install", self.allow_install)] {
            if is_allowed {
                given.entry("sandbox").or_insert(json!({}))[name] = true.into();
            }
        }
        layer(&mut options, given);
        Ok(options)
    }
}

/// Keeps sandboxed cells from the file that these options came from.
fn protect(options: &mut Map<String, Value>, file: &Path) -> std::io::Result<()> {
    let servers = options.get("mcp_servers").and_then(Value::as_object).into_iter().flat_map(Map::values);
    let may_have_key = |server: &Value| {
        let has_env =
            server["env"].as_object().is_some_and(|env| env.keys().any(|name| name != super::mcp_file::ANCESTORS));
        has_env
            || ["args", "url", "headers", "environment"].iter().any(|field| !server[field].is_null())
            || !server["command"].is_string()
    };
    let is_secret = options.contains_key("redact") || servers.into_iter().any(may_have_key);
    let path = std::path::absolute(file)?.to_string_lossy().into();
    extend(options, &[FILE_LISTS[usize::from(is_secret)]], [path]);
    Ok(())
}

/// Whether options ask for a sandbox.
pub fn is_sandboxed(options: &Map<String, Value>) -> bool {
    options.get("sandbox").is_some_and(Value::is_object)
}

pub fn milliseconds(text: &str) -> Result<u64, String> {
    let with_unit = if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.to_owned() };
    let time = humantime::parse_duration(&with_unit)
        .map_err(|cause| format!("{cause}; write a time such as 500ms, 30s or 2m"))?;
    // Rounded up, since 0 would mean no limit.
    Ok(time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}
