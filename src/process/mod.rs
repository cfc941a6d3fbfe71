//! Child processes: how they start, what confines them, and how they end.

pub(crate) mod child;
pub(crate) mod family;
mod limit;
pub(crate) mod sandbox;
mod system;
mod watchdog;

pub(crate) use self::child::Child;
pub use self::child::Pipes;
pub use self::limit::raise_descriptor_limit;
pub(crate) use self::system::Moment;
