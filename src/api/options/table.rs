//! Makes an option's field, default, setter and description from its one definition.

/// An option that one flag can set.
#[derive(Clone, Copy)]
pub(crate) struct OptionInfo {
    pub(crate) name: &'static str,
    pub(crate) kind: OptionKind,
    pub(crate) help: &'static str,
}

/// What an option takes.
#[derive(Clone, Copy)]
pub(crate) enum OptionKind {
    Milliseconds,
    Bytes,
    Count,
    Switch,
    File,
    Folder,
    Names,
}

macro_rules! setter {
    ($(#[$doc:meta])* $name:ident Switch) => { setters! { $(#[$doc])* $name: bool, } };
    ($(#[$doc:meta])* $name:ident File) => { setter! { $(#[$doc])* $name Folder } };
    ($(#[$doc:meta])* $name:ident Folder) => {
        $(#[$doc])*
        pub fn $name(mut self, path: impl Into<PathBuf>) -> Self {
            self.$name = Some(path.into());
            self
        }
    };
    ($(#[$doc:meta])* $name:ident Names) => {
        $(#[$doc])*
        pub fn $name(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.$name = strings(names).into();
            self
        }
    };
    ($(#[$doc:meta])* $name:ident $number:ident) => { setters! { $(#[$doc])* $name: u64, } };
}

macro_rules! options {
    (
        simple { $(#[doc = $help:literal] $kind:ident $name:ident: $type:ty = $default:expr;)* }
        other { $($(#[$attribute:meta])* $other:ident: $other_type:ty;)* }
    ) => {
        /// How a session runs its cells. A time or memory limit of 0 means no limit.
        ///
        /// It deserialises from the object that `open` and `--config` take, and refuses unknown names.
        ///
        /// ```
        /// let options = evalcell::Options::new().timeout_ms(5_000).checkpoint(true).env("TZ", "UTC");
        /// ```
        #[derive(Clone, Serialize, Deserialize)]
        #[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
        #[serde(default, deny_unknown_fields)]
        #[must_use]
        pub struct Options {
            $(#[doc = $help] pub(crate) $name: $type,)*
            $($(#[$attribute])* pub(crate) $other: $other_type,)*
        }

        impl Default for Options {
            fn default() -> Self {
                Self { $($name: $default,)* $($other: Default::default(),)* }
            }
        }

        impl Options {
            /// The options that a flag can set.
            pub(crate) fn list() -> &'static [OptionInfo] {
                const LIST: &[OptionInfo] =
                    &[$(OptionInfo { name: stringify!($name), kind: OptionKind::$kind, help: $help.trim_ascii() }),*];
                LIST
            }

            $(setter! {
                #[doc = $help]
                #[doc = ""]
                #[doc = concat!(" Default: `", stringify!($default), "`.")]
                $name $kind
            })*
        }

        /// It leaves out the other options, which may hold secrets.
        impl fmt::Debug for Options {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct("Options")$(.field(stringify!($name), &self.$name))*.finish_non_exhaustive()
            }
        }
    };
}
