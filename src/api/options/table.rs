//! Makes an option's field, default, setter and description from its one definition.

/// An option that one flag can set, from [`Options::list`](crate::Options::list).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OptionInfo {
    /// Its name in Rust and in JSON.
    pub name: &'static str,
    /// What it takes.
    pub kind: OptionKind,
    /// What it means. Serialise [`Options::new`](crate::Options::new) for the defaults.
    pub help: &'static str,
}

/// What an option takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OptionKind {
    /// A time, where 0 is no limit.
    Milliseconds,
    /// A size.
    Bytes,
    /// A number of things.
    Count,
    /// True or false.
    Switch,
    /// A file's path.
    File,
    /// A folder's path.
    Folder,
    /// A list of names.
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
        /// How a session runs its cells. For a time, or for memory, 0 means no limit.
        ///
        /// It deserialises from the object that `open` and `--config` take, and refuses unknown names.
        #[derive(Clone, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[must_use]
        pub struct Options {
            $(pub(crate) $name: $type,)*
            $($(#[$attribute])* pub(crate) $other: $other_type,)*
        }

        impl Default for Options {
            fn default() -> Self {
                Self { $($name: $default,)* $($other: Default::default(),)* }
            }
        }

        impl Options {
            /// The options that a flag can set, for a front that makes its own flags or help.
            pub fn list() -> &'static [OptionInfo] {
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
