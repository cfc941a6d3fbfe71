//! Sessions by name, and the methods on them.

pub mod methods;
pub mod sessions;
