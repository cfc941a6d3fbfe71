//! What an entry of `mcp_servers` resolves to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use url::Url;

use super::env_file;
use super::expand::Variables;
use crate::api::options::{McpServer, Options};

/// To redact a shorter value, such as `true`, would spoil other output.
const MIN_SECRET_BYTES: usize = 8;
const SECRET_WORDS: [&str; 6] = ["auth", "key", "pass", "secret", "sig", "token"];
const PUBLIC_HEADERS: [&str; 4] = ["accept", "content-type", "mcp-protocol-version", "user-agent"];

type Table = BTreeMap<String, String>;

/// How to reach a server. Equal endpoints are one server.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Endpoint {
    Program(Program),
    Http { url: Url, headers: Table },
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    pub(crate) command: String,
    pub(crate) args: Vec<String>,
    pub(crate) env: Table,
    pub(crate) cwd: Option<PathBuf>,
    /// Where some of `env` came from.
    env_file: Option<PathBuf>,
}

type Expand<'a> = fn(&Variables<'a>, &str) -> Result<String, String>;

struct Resolver<'a> {
    server: &'a McpServer,
    variables: Variables<'a>,
}

impl Endpoint {
    /// The error says why the entry can't be used. It reads the file system.
    pub(super) fn new(server: &McpServer, options: &Options, workspace: &Path) -> Result<Self, String> {
        let variables = Variables { inherited: &options.inherited_env, own: Table::new(), workspace };
        let resolver = Resolver { server, variables };
        let is_program =
            server.transport.as_deref().map_or(server.url.is_none(), |kind| kind == "stdio" || kind == "local");
        match (&server.flaw, &server.url) {
            (Some(flaw), _) => Err(flaw.clone()),
            (_, Some(url)) if !is_program || server.command.is_empty() => resolver.http(url),
            _ if server.command.is_empty() => Err("it has no `command` and no `url`; give one".into()),
            _ => resolver.program().map(Self::Program),
        }
    }

    pub(super) fn env_file(&self) -> Option<PathBuf> {
        if let Self::Program(program) = self { program.env_file.clone() } else { None }
    }

    /// The values of its headers, also without a scheme such as `Bearer`, and what in its address looks like a key.
    pub(super) fn secrets(&self) -> Vec<String> {
        let (url, headers) = match self {
            Self::Http { url, headers } => (url, headers),
            Self::Program(program) => return program.secret_arguments(),
        };
        let private = headers.iter().filter(|(name, _)| !PUBLIC_HEADERS.contains(&&*name.to_lowercase()));
        let values = private.flat_map(|(_, value)| [&**value, value.rsplit(' ').next().unwrap_or_default()]);
        let fields = url.query().unwrap_or_default().split('&').filter_map(|field| field.split_once('='));
        let in_query = fields.filter(|(name, value)| names_secret(name) || looks_random(value)).map(|(_, value)| value);
        let in_path = url.path().split('/').filter(|part| looks_random(part));
        let all = values.chain(url.password()).chain(in_query).chain(in_path);
        all.filter(|value| value.len() >= MIN_SECRET_BYTES).map(Into::into).collect()
    }
}

impl Program {
    /// The values of flags such as `--api-key`. Any process can read them in `/proc`.
    fn secret_arguments(&self) -> Vec<String> {
        let apart = self.args.iter().zip(self.args.iter().skip(1)).map(|(flag, value)| (&**flag, &**value));
        let apart =
            apart.filter(|(flag, value)| flag.starts_with('-') && !flag.contains('=') && !value.starts_with('-'));
        let named = apart
            .chain(self.args.iter().filter_map(|word| word.split_once('=')))
            .filter(|(name, _)| names_secret(name));
        let values =
            named.map(|(_, value)| value).filter(|value| value.len() >= MIN_SECRET_BYTES && !value.starts_with('/'));
        values.map(Into::into).collect()
    }
}

fn names_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word))
}

impl<'a> Resolver<'a> {
    fn expand(&self, text: &str, how: Expand<'a>) -> Result<String, String> {
        if self.server.has_variables { how(&self.variables, text) } else { Ok(text.into()) }
    }

    fn table(&self, table: &Table) -> Result<Table, String> {
        table.iter().map(|(name, value)| Ok((name.clone(), self.expand(value, Variables::in_value)?))).collect()
    }

    fn http(&self, url: &str) -> Result<Endpoint, String> {
        // No message has the address, which may hold a key.
        let url = Url::parse(&self.expand(url, Variables::in_value)?)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or("its `url` must begin with http:// or https://, and name a host")?;
        let headers = self.table(&self.server.headers)?;
        Ok(Endpoint::Http {
            url,
            headers: headers.into_iter().map(|(name, value)| (name, value.trim().into())).collect(),
        })
    }

    fn program(mut self) -> Result<Program, String> {
        let server = self.server;
        let cwd = match server.cwd.as_ref().and_then(|cwd| cwd.to_str()) {
            Some(cwd) => Some(self.expand(cwd, Variables::in_path)?.into()),
            None => server.cwd.clone(),
        };
        let mut env_file = None;
        if let Some(file) = &server.env_file {
            let path = self.variables.workspace.join(self.expand(file, Variables::in_path)?);
            self.variables.own = env_file::read(&path)
                .map_err(|cause| format!("its envFile, {}, can't be read: {cause}", path.display()))?;
            env_file = Some(path);
        }
        let own = self.table(&server.env)?;
        self.variables.own.extend(own);
        let inherited =
            self.variables.inherited.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        Ok(Program {
            command: self.expand(&server.command, Variables::in_path)?,
            args: server.args.iter().map(|arg| self.expand(arg, Variables::in_argument)).collect::<Result<_, _>>()?,
            env: inherited.chain(self.variables.own.clone()).collect(),
            cwd,
            env_file,
        })
    }
}

fn looks_random(text: &str) -> bool {
    text.len() >= 2 * MIN_SECRET_BYTES && text.contains(|c: char| c.is_ascii_digit())
}
