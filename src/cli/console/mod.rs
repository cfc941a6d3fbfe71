//! What a command shows to a person, and the signals that they send.

pub mod images;
pub mod signals;
pub mod terminal;
