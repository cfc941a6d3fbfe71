//! `evalcell kernels`.

use std::io::{self, Write};

use serde_json::{Map, json};

use crate::Sandbox;
use crate::cli::failure::Failure;
use crate::cli::flags::Flags;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Print JSON, as the `kernels` method of `serve` gives it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(args: Args) -> Result<u8, Failure> {
    let kernels = args.flags.settings()?.open(Map::new()).await?.kernels().await;
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", json!({"kernels": kernels}))?;
        return Ok(0);
    }
    let width = kernels.iter().map(|kernel| kernel.name.len()).max().unwrap_or(0);
    writeln!(out, "{:width$}  {:10}  {:11}  WHERE", "KERNEL", "LANGUAGE", "VERSION")?;
    for kernel in kernels {
        let version = if kernel.available { kernel.version.unwrap_or_default() } else { "unavailable".into() };
        let place = kernel.reason.or(kernel.path.map(|path| path.display().to_string())).unwrap_or("in process".into());
        writeln!(
            out,
            "{:width$}  {:10}  {version:11}  {}",
            kernel.name,
            kernel.language,
            place.replace('\n', "\n    ")
        )?;
    }
    writeln!(
        out,
        "\nSandbox: {}",
        Sandbox::available().map_or_else(|error| error.to_string(), |()| "available".into())
    )?;
    Ok(0)
}
