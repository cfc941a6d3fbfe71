//! Checks Seatbelt's guards on files and listeners that it makes itself, since Apple documents none of its rules.

use std::error::Error as StdError;
use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;

use crate::process::{output_within, private_folder};
use crate::sandbox::grants;
use crate::sandbox::seatbelt::Profile;

const LIMIT: Duration = Duration::from_secs(10);
/// It prints the name of each thing that it could do. Its arguments are an allowed port, another, and the host's id.
const SCRIPT: &str = r#"can() { if (eval "$4") >/dev/null 2>&1; then printf '%s, ' "$5"; fi; }
can "$@" 'echo >made' 'write inside'
can "$@" 'exec 3<>"/dev/tcp/127.0.0.1/$1"' 'reach an allowed port'
can "$@" 'exec 3<>"/dev/tcp/127.0.0.1/$2"' 'reach another port'
can "$@" 'read -r line <../secret' 'read outside'
can "$@" 'echo >../made' 'write outside'
can "$@" '/bin/chmod 777 ../secret' 'change a mode outside'
can "$@" 'read -r line <hidden' 'read a hidden file'
can "$@" 'echo >.git/hooks/made' 'write a hook'
can "$@" '/bin/mv .git moved' 'move the hooks away'
can "$@" 'kill -0 "$3"' 'signal the host'"#;
const ALLOWED: &str = "write inside, reach an allowed port, ";

pub(super) fn run() -> Result<(), Box<dyn StdError>> {
    let folder = private_folder(&std::env::temp_dir(), "evalcell-")?;
    let top = folder.path().canonicalize()?;
    let work = top.join("work");
    let (hooks, hidden) = (work.join(".git/hooks"), work.join("hidden"));
    fs::create_dir_all(&hooks)?;
    fs::write(top.join("secret"), "text\n")?;
    fs::write(&hidden, "text\n")?;
    let listeners = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
    let (allowed, other) = (listeners[0].local_addr()?.port(), listeners[1].local_addr()?.port());
    let profile = Profile {
        readable: grants::system(),
        writable: std::slice::from_ref(&work),
        protected: &[hooks],
        hidden: &[hidden],
        ports: &[allowed],
        ..Profile::default()
    };
    let mut command = profile.command(Path::new("/bin/bash"));
    command.args(["-c", SCRIPT, "trial"]).args([
        allowed.to_string(),
        other.to_string(),
        std::process::id().to_string(),
    ]);
    let said = output_within(command.env_clear().current_dir(&work), LIMIT).ok_or("sandbox-exec did not run")?;
    if said == ALLOWED.as_bytes() {
        return Ok(());
    }
    Err(format!("a confined shell could [{}] and should only [{ALLOWED}]", String::from_utf8_lossy(&said)).into())
}
