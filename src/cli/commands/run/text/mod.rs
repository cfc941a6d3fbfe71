//! Finds the cells of a text file.

mod markdown;
mod options;
mod pieces;
mod quarto;
mod script;

pub use self::markdown::markdown;
pub use self::options::{MAY_RAISE, SKIP};
pub use self::pieces::{Text, check_conflicts};
pub use self::quarto::working_folder;
pub use self::script::script;
