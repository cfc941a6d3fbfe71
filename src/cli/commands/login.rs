//! `evalcell login` and `logout`: OAuth for an HTTP server in an MCP configuration file.

use std::convert::Infallible;
use std::io::{BufRead, IsTerminal, Read};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use url::Url;

use crate::calls::{Authorization, LoginFile};
use crate::cli::failure::Failure;
use crate::cli::mcp_file;
use crate::config::{Endpoint, oauth_client};
use crate::process::Helper;
use crate::service::settings::from_json;
use crate::{McpServer, Options};

const SIGN_IN_LIMIT: Duration = Duration::from_mins(10);
const REQUEST_LIMIT: Duration = Duration::from_secs(5);
const MAX_PASTED_BYTES: u64 = 1 << 20;
const USUAL_REDIRECT: &str = "http://127.0.0.1:0/callback";

#[derive(clap::Args)]
pub struct Server {
    /// The file that has the server
    #[arg(long, value_name = "FILE", alias = "gateway")]
    mcp_config: PathBuf,
    /// The server's name in that file
    server: String,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: Server,
    /// Ask for this scope too
    #[arg(long, value_name = "SCOPE")]
    scope: Vec<String>,
    /// Only print the address, and open no browser
    #[arg(long)]
    no_browser: bool,
}

impl Server {
    fn failed(&self, fault: impl std::fmt::Display) -> Failure {
        Failure::new(format!("the MCP server `{}`: {fault}", self.server))
    }

    fn find(&self) -> Result<(McpServer, Url, LoginFile), Failure> {
        let servers = mcp_file::servers(&self.mcp_config)?;
        let Some(entry) = servers.get(&self.server) else {
            let names: Vec<_> = servers.keys().map(String::as_str).collect();
            return Err(self.failed(format!("{} has only these: {}", self.mcp_config.display(), names.join(", "))));
        };
        let entry: McpServer = from_json(entry.clone())?;
        match Endpoint::new(&self.server, &entry, &Options::new(), &std::env::current_dir()?) {
            Ok(Endpoint::Http { url, sign_in: Some(sign_in), .. }) => {
                let file = LoginFile::new(&sign_in.folder, &url);
                Ok((entry, url, file))
            }
            Ok(Endpoint::Http { .. }) => {
                Err(self.failed("a login needs HOME, and an entry with no Authorization header"))
            }
            Ok(Endpoint::Program(_)) => Err(self.failed("it is a program, and only a server with a `url` has a login")),
            Err(flaw) => Err(self.failed(flaw)),
        }
    }
}

pub async fn logout(server: Server) -> Result<u8, Failure> {
    let had_login = server.find()?.2.remove().await.map_err(|fault| server.failed(fault))?;
    eprintln!("{} `{}`.", if had_login { "Removed the tokens of" } else { "There was no login for" }, server.server);
    Ok(0)
}

pub async fn login(Args { server, scope, no_browser }: Args) -> Result<u8, Failure> {
    let (entry, url, file) = server.find()?;
    let signing_in = async {
        let client = oauth_client(&entry)?;
        let (listener, redirect) = listen(client.redirect_uri.as_deref().unwrap_or(USUAL_REDIRECT)).await?;
        let scopes = scope.iter().flat_map(|list| list.split_whitespace()).map(Into::into).collect();
        let authorization = Authorization::begin(&url, file, client, redirect.as_str(), scopes).await?;
        let page = authorization.page()?;
        eprintln!("Sign in to `{}` at this address:\n\n{page}\n", server.server);
        eprintln!("If your browser is on another machine, paste here the address that it ends at.");
        if !no_browser {
            open_browser(&page);
        }
        let answer = answer_to(&authorization, &listener, &redirect).await;
        authorization.finish(&answer).await
    };
    let result = tokio::time::timeout(SIGN_IN_LIMIT, signing_in).await;
    result.unwrap_or(Err("nobody signed in within 10 minutes".into())).map_err(|fault| server.failed(fault))?;
    eprintln!("Signed in to `{}`.", server.server);
    Ok(0)
}

/// Returns the address with the port that it got.
async fn listen(redirect: &str) -> Result<(TcpListener, Url), String> {
    let is_local = |url: &Url| url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1"));
    let mut url =
        Url::parse(redirect).ok().filter(is_local).ok_or("its redirectUri must begin with http://localhost")?;
    let port = url.port().unwrap_or(80);
    let failed = |cause| format!("port {port} can't be used for the browser's answer ({cause})");
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(failed)?;
    let _ = url.set_port(Some(listener.local_addr().map_err(failed)?.port()));
    Ok((listener, url))
}

/// The address is printed too, so a failure costs nothing.
fn open_browser(page: &Url) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let words = std::env::var("BROWSER").ok().and_then(|text| shlex::split(&text)).unwrap_or(vec![usual.into()]);
    if let Some((program, args)) = words.split_first() {
        let _ = Helper::daemon(Command::new(program).args(args.iter().filter(|arg| *arg != "%s")).arg(page.as_str()));
    }
}

/// Waits for the browser to come back, or for the user to paste its address.
async fn answer_to(authorization: &Authorization, listener: &TcpListener, redirect: &Url) -> Url {
    let (sender, mut addresses) = mpsc::channel::<String>(16);
    let pasted = sender.clone();
    std::thread::spawn(move || {
        let lines = std::io::stdin().lock().take(MAX_PASTED_BYTES).lines().map_while(Result::ok);
        lines.map(|line| pasted.blocking_send(line)).all(|sent| sent.is_ok())
    });
    loop {
        tokio::select! {
            Ok((stream, _)) = listener.accept() => drop(tokio::spawn(tokio::time::timeout(REQUEST_LIMIT, greet(stream, sender.clone())))),
            Some(address) = addresses.recv() => match redirect.join(address.trim()) {
                Ok(answer) if authorization.is_answered_by(&answer) => return answer,
                _ if address.starts_with("http") && std::io::stdin().is_terminal() => eprintln!("That address is not for this sign-in."),
                _ => {}
            },
        }
    }
}

/// Answers one request of the browser, and then passes on its address.
async fn greet(stream: tokio::net::TcpStream, addresses: mpsc::Sender<String>) {
    let address = parking_lot::Mutex::new(String::new());
    let answer = hyper::service::service_fn(|request: Request<_>| {
        *address.lock() = request.uri().to_string();
        std::future::ready(Ok::<_, Infallible>(Response::new(
            "You can close this page, and return to the terminal.".to_owned(),
        )))
    });
    let _ = hyper::server::conn::http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), answer)
        .await;
    let _ = addresses.send(address.into_inner()).await;
}
