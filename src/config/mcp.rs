//! What an entry of `mcp_servers` resolves to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use url::Url;

use super::env_file;
use super::expand::Variables;
use crate::api::options::{McpServer, Options};
use crate::sandbox::logins_folder;

type Table = BTreeMap<String, String>;

/// How to reach a server. Equal endpoints are one server.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Endpoint {
    Program(Program),
    Http { url: Url, headers: Table, sign_in: Option<SignIn> },
}

/// For a server whose entry has no `Authorization` header.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct SignIn {
    /// Where `evalcell login` keeps tokens.
    pub(crate) folder: PathBuf,
    /// What the user must run.
    pub(crate) command: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    pub(crate) command: String,
    pub(crate) args: Vec<String>,
    pub(crate) env: Table,
    pub(crate) cwd: Option<PathBuf>,
    /// The part of `env` that the entry gave.
    pub(super) own_env: Table,
    /// Where some of that came from.
    env_file: Option<PathBuf>,
}

type Expand<'a> = fn(&Variables<'a>, &str) -> Result<String, String>;

struct Resolver<'a> {
    server: &'a McpServer,
    variables: Variables<'a>,
}

impl Endpoint {
    /// The error says why the entry can't be used. It reads the file system.
    pub(crate) fn new(name: &str, server: &McpServer, options: &Options, workspace: &Path) -> Result<Self, String> {
        let variables = Variables { inherited: &options.inherited_env, own: Table::new(), workspace };
        let resolver = Resolver { server, variables };
        let is_program =
            server.transport.as_deref().map_or(server.url.is_none(), |kind| kind == "stdio" || kind == "local");
        match (&server.flaw, &server.url) {
            (Some(flaw), _) => Err(flaw.clone()),
            (_, Some(url)) if !is_program || server.command.is_empty() => resolver.http(name, url),
            _ if server.command.is_empty() => Err("it has no `command` and no `url`; give one".into()),
            _ => resolver.program().map(Self::Program),
        }
    }

    pub(super) fn env_file(&self) -> Option<PathBuf> {
        if let Self::Program(program) = self { program.env_file.clone() } else { None }
    }
}

impl<'a> Resolver<'a> {
    fn expand(&self, text: &str, how: Expand<'a>) -> Result<String, String> {
        if self.server.has_variables { how(&self.variables, text) } else { Ok(text.into()) }
    }

    fn table(&self, table: &Table, how: Expand<'a>) -> Result<Table, String> {
        table.iter().map(|(name, value)| Ok((name.clone(), self.expand(value, how)?))).collect()
    }

    fn http(&self, name: &str, url: &str) -> Result<Endpoint, String> {
        // No message has the address, which may hold a key.
        let url = Url::parse(&self.expand(url, Variables::in_value)?)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or("its `url` must begin with http:// or https://, and name a host")?;
        let headers = self
            .table(&self.server.headers, Variables::in_value)?
            .into_iter()
            .map(|(name, value)| (name, value.trim().to_owned()));
        let headers: Table = headers.filter(|(_, value)| !value.is_empty()).collect();
        let file = self.server.defined_in.as_deref().unwrap_or("FILE");
        let command = shlex::try_join(["evalcell", "login", "--mcp-config", file, name]).unwrap_or_default();
        let has_own_token = headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        let folder = if has_own_token { None } else { logins_folder(self.variables.inherited) };
        Ok(Endpoint::Http { url, headers, sign_in: folder.map(|folder| SignIn { folder, command }) })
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
        let own = self.table(&server.env, Variables::in_variable)?;
        self.variables.own.extend(own);
        let inherited =
            self.variables.inherited.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        Ok(Program {
            command: self.expand(&server.command, Variables::in_path)?,
            args: server.args.iter().map(|arg| self.expand(arg, Variables::in_argument)).collect::<Result<_, _>>()?,
            env: inherited.chain(self.variables.own.clone()).collect(),
            own_env: self.variables.own,
            cwd,
            env_file,
        })
    }
}

/// The entry's OAuth client, with its variables filled in.
#[cfg(feature = "cli")]
pub(crate) fn oauth_client(server: &McpServer) -> Result<crate::api::options::OAuthClient, String> {
    let variables =
        Variables { inherited: &crate::api::options::Env::new(), own: Table::new(), workspace: Path::new(".") };
    let mut client = server.oauth.clone();
    for text in [&mut client.client_id, &mut client.client_secret, &mut client.redirect_uri].into_iter().flatten() {
        *text = variables.in_value(text)?;
    }
    Ok(client)
}
