//! Named sessions, which one background server keeps for all of a user's shells.
//!
//! A connection opens with a greeting and its reply. After an `Attach` it goes on as `serve` does.

mod archive;
mod client;
mod greeting;
mod home;
mod server;

pub use self::client::{Attached, attach, greet, saved_names};
pub use self::greeting::Hello;
pub use self::server::serve;
