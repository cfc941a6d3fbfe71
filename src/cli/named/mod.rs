//! Named sessions, which one background server keeps for all of a user's shells.
//!
//! A connection opens with a greeting and its reply. After an `Attach` it goes on as `serve` does.
//!
//! # Where named sessions are kept
//!
//! - The saves and each session's options are in `$XDG_STATE_HOME/evalcell`, or under `~/.local/state`, or in
//!   `EVALCELL_SESSIONS_DIR` if that is set. The options are stored as they were given, with any `env` and `redact`
//!   values, in a file that only you can read.
//! - Restoring runs code, so a sandbox that can write to that folder is refused while other sessions are saved there.
//!   Otherwise it starts, and that server saves no session. When it has expired, its next command must give `--sandbox`
//!   again, and says that it was opened anew.
//! - Its socket is in `$XDG_RUNTIME_DIR/evalcell`, or else in `evalcell-UID` in the temporary folder. That folder must
//!   be the user's own, with mode 700. `EVALCELL_SESSIONS_DIR` names another, and `EVALCELL_SESSIONS_IDLE_MS` replaces
//!   the hour for a server that the command starts.

mod archive;
mod client;
mod greeting;
mod home;
mod server;

pub use self::client::{Attached, attach, greet, saved_names};
pub use self::greeting::Hello;
pub use self::server::serve;
