//! The plain types of the public API. They import nothing else of ours.

pub(crate) mod cell;
pub(crate) mod error;
pub(crate) mod options;
pub(crate) mod outcome;
pub(crate) mod tool;
