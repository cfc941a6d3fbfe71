//! The plain types of the public API. They import nothing else of ours.

/// Builder methods that set the field of their name.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.$name = $name.into();
            self
        }
    )*};
}

/// Has enums print as the words that their JSON has.
macro_rules! display_as_json {
    ($($name:ident),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )*};
}

pub(crate) mod cell;
pub(crate) mod chunk;
pub(crate) mod command;
pub(crate) mod error;
pub(crate) mod history;
pub(crate) mod json;
pub(crate) mod language;
pub(crate) mod options;
pub(crate) mod outcome;
pub(crate) mod raw_outcome;
pub(crate) mod tool;
pub(crate) mod variables;
