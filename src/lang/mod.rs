//! The built-in languages. All that knows one is in its folder.

pub(crate) mod javascript;
pub(crate) mod python;
