//! Python.

pub(crate) mod pickle;
