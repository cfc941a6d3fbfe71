//! Starts, signals and measures processes. No other folder does.

#[cfg(target_os = "linux")]
mod census;
mod child;
pub(crate) mod descriptors;
mod folder;
mod helpers;
mod launcher;
#[cfg(feature = "cli")]
pub(crate) mod lifeline;
mod limit;
pub(crate) mod system;
#[cfg(target_os = "linux")]
mod template;
mod tree;
mod watchdog;

pub(crate) use rustix::process::Signal;

pub use self::child::Pipes;
pub(crate) use self::child::{Child, describe};
pub(crate) use self::folder::{TemporaryFolder, private_folder};
#[cfg(target_os = "linux")]
pub(crate) use self::helpers::in_child;
pub(crate) use self::helpers::{Helper, complaints_of, is_running, machine_memory, output_within};
#[cfg(target_os = "linux")]
pub(crate) use self::launcher::program_in_memory;
pub(crate) use self::launcher::{Access, Launched, Launcher, LauncherFile};
pub use self::limit::raise_descriptor_limit;
pub(crate) use self::system::Moment;
#[cfg(target_os = "linux")]
pub(crate) use self::template::{Imported, Template};
pub(crate) use self::tree::{Branch, ProcessTree};
