//! JavaScript.

pub(crate) mod compile;
pub(crate) mod quickjs;
pub(crate) mod records;
