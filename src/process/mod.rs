//! Child processes: how they start, what confines them, and how they end.

pub(crate) mod child;
pub(crate) mod family;
mod folder;
mod limit;
pub(crate) mod sandbox;
mod system;
mod watchdog;

pub(crate) use self::child::Child;
pub use self::child::Pipes;
pub(crate) use self::folder::TemporaryFolder;
pub use self::limit::raise_descriptor_limit;
pub(crate) use self::system::Moment;
