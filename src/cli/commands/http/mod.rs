//! `evalcell http`: MCP and whole scripts, for clients on other machines.

mod access;
mod reply;
mod rooms;
mod routes;
mod run_code;
mod visitor;

use std::convert::Infallible;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use self::access::{TOKEN_VARIABLE, Token};
use self::rooms::Rooms;
use self::routes::Routes;
use self::run_code::RunCode;
use super::mcp;
use crate::Sandbox;
use crate::cli::console::signals::Signals;
use crate::cli::failure::Failure;
use crate::cli::flags::{is_sandboxed, milliseconds};
use crate::service::settings::layer;

/// A connection that sends no request for this long is closed.
const HEADER_LIMIT: Duration = Duration::from_secs(30);
/// How long the last replies may take to be sent.
const LAST_REPLIES: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Where to listen. With port 0 the system picks one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: String,
    /// How many connections are served at once. More wait
    #[arg(long, value_name = "COUNT", default_value_t = 2048, value_parser = clap::value_parser!(u16).range(1..))]
    max_connections: u16,
    /// How many MCP clients may be connected, and how many sessions may be open
    #[arg(long, value_name = "COUNT", default_value_t = 256)]
    max_sessions: usize,
    /// Close an MCP session that nobody has used for this long
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = milliseconds)]
    session_timeout: u64,
    /// How many scripts run at once [default: the number of processors]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    max_scripts: Option<u16>,
    /// How many more scripts may wait. Past that, the answer is 429
    #[arg(long, value_name = "COUNT", default_value_t = 1024)]
    max_queued: u16,
    #[command(flatten)]
    sessions: mcp::Args,
}

pub async fn run(args: Args) -> Result<u8, Failure> {
    let mut signals = Signals::catch()?;
    let (token, made_up) = Token::find()?;
    let mut given = args.sessions.given()?;
    given.entry("sandbox").or_insert(json!({}));
    if is_sandboxed(&given) {
        Sandbox::available()?;
    }
    layer(&mut given, [("env".into(), json!({TOKEN_VARIABLE: Value::Null}))].into_iter().collect());
    let listener = TcpListener::bind(&args.listen).await.map_err(|cause| {
        Failure::new(format!(
            "can't listen on {} ({cause}); give --listen a free address, such as 127.0.0.1:8081",
            args.listen
        ))
    })?;
    let runtime = mcp::sessions_runtime()?;
    let idle_limit = crate::api::options::time_limit(args.session_timeout);
    let scripts = RunCode::new(given.clone(), args.max_scripts, args.max_queued, runtime.clone())?;
    let rooms = Arc::new(Rooms::new(given, args.max_sessions, idle_limit, runtime).await?);
    let routes = Arc::new(Routes::new(token, rooms.clone(), scripts));

    let mut stdout = std::io::stdout();
    writeln!(stdout, "Listening on http://{}", listener.local_addr()?)?;
    made_up.map(|token| writeln!(stdout, "The token is {token}")).transpose()?;

    let connections = GracefulShutdown::new();
    let stopping = async {
        signals.next().await;
        // A model must still be able to ask for the result of its cell, so connections are still taken.
        tokio::select! {
            () = routes.drain() => 0,
            code = signals.next() => code,
        }
    };
    let code = tokio::select! {
        code = stopping => code,
        never = accept(&listener, args.max_connections, &routes, &connections) => match never {},
        never = rooms.close_idle() => match never {},
    };
    drop(listener);
    let saved = routes.close().await;
    let _ = tokio::time::timeout(LAST_REPLIES, connections.shutdown()).await;
    Failure::after(Ok(code), saved)
}

async fn accept(listener: &TcpListener, most: u16, routes: &Arc<Routes>, connections: &GracefulShutdown) -> Infallible {
    let places = Arc::new(Semaphore::new(most.into()));
    loop {
        let place = places.clone().acquire_owned().await;
        let Ok((stream, _)) = listener.accept().await else {
            // The host is out of descriptors for now.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let routes = routes.clone();
        let respond = service_fn(move |request| {
            let routes = routes.clone();
            async move { Ok::<_, Infallible>(routes.respond(request).await) }
        });
        let mut protocol = http1::Builder::new();
        protocol.timer(TokioTimer::new()).header_read_timeout(HEADER_LIMIT);
        let connection = connections.watch(protocol.serve_connection(TokioIo::new(stream), respond));
        tokio::spawn(async move {
            let _place = place;
            let _ = connection.await;
        });
    }
}
