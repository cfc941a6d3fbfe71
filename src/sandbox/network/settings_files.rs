//! Reads the installers' files of settings. Asking pip and npm themselves would add half a second to a session's start.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::api::options::{Env, variable};
use crate::sandbox::grants::read_start;

pub(super) type Settings = BTreeMap<String, String>;

/// The user's environment, and the files that no cell can change.
pub(super) struct Sources<'a> {
    pub(super) user: &'a Env,
    pub(super) is_exposed: &'a dyn Fn(&Path) -> bool,
}

impl Sources<'_> {
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        variable(self.user, name)?.into_string().ok().filter(|value| !value.is_empty())
    }

    fn in_home(&self, name: &str) -> Option<PathBuf> {
        Some(Path::new(&self.variable("HOME")?).join(name))
    }

    fn in_config(&self, name: &str) -> Option<PathBuf> {
        Some(self.variable("XDG_CONFIG_HOME").map(PathBuf::from).or_else(|| self.in_home(".config"))?.join(name))
    }

    fn named(&self, name: &str) -> Option<PathBuf> {
        self.variable(name).or_else(|| self.variable(&name.to_lowercase())).map(PathBuf::from)
    }

    /// The texts of those that are there.
    fn read(&self, files: impl IntoIterator<Item = Option<PathBuf>>) -> Vec<String> {
        let present = files.into_iter().flatten().filter(|file| file.is_file() && !(self.is_exposed)(file));
        present.filter_map(|file| Some(read_start(&file).ok()?.trim_start_matches('\u{feff}').into())).collect()
    }

    /// The settings of `pip install` that have these names, which are written as in `index-url`.
    pub(super) fn pip(&self, names: &[&str]) -> Settings {
        let environment = self.named("VIRTUAL_ENV").or_else(|| self.named("CONDA_PREFIX"));
        let given = self.named("PIP_CONFIG_FILE");
        let is_off = given.as_deref() == Some(Path::new("/dev/null"));
        let files = [
            Some("/etc/xdg/pip/pip.conf".into()),
            Some("/etc/pip.conf".into()),
            self.in_home(".pip/pip.conf"),
            self.in_home("Library/Application Support/pip/pip.conf"),
            self.in_config("pip/pip.conf"),
            environment.map(|folder| folder.join("pip.conf")),
            given,
        ];
        let entries: Vec<_> =
            self.read(files.into_iter().filter(|_| !is_off)).iter().flat_map(|text| ini(text)).collect();
        let value = |name: &str| {
            let last_in = |wanted: &str| entries.iter().rfind(|(section, key, _)| section == wanted && key == name);
            let in_file = last_in("install").or_else(|| last_in("global")).map(|(_, _, value)| value.clone());
            self.variable(&pip_variable(name)).or(in_file)
        };
        names.iter().filter_map(|&name| Some((name.into(), value(name)?))).collect()
    }

    /// All of npm's, with `${NAME}` filled in. Bun reads them too.
    pub(super) fn npm(&self) -> Settings {
        let global = ["/usr/etc/npmrc", "/usr/local/etc/npmrc", "/etc/npmrc"].map(|file| Some(file.into()));
        let own = [
            self.named("NPM_CONFIG_GLOBALCONFIG"),
            self.named("NPM_CONFIG_USERCONFIG").or_else(|| self.in_home(".npmrc")),
        ];
        let mut settings = Settings::new();
        for text in self.read(global.into_iter().chain(own)) {
            let lines = text.lines().map(str::trim).filter(|line| !line.starts_with([';', '#']));
            let entries = lines.filter_map(|line| line.split_once('='));
            settings.extend(
                entries.map(|(key, value)| (key.trim().into(), self.filled(value.trim().trim_matches(['"', '\''])))),
            );
        }
        for name in ["registry", "cafile"] {
            let given = self.named(&format!("NPM_CONFIG_{}", name.to_uppercase()));
            settings.extend(given.map(|value| (name.into(), value.display().to_string())));
        }
        settings
    }

    fn filled(&self, value: &str) -> String {
        let mut parts = value.split("${");
        let start = parts.next().unwrap_or_default().to_owned();
        parts.filter_map(|part| part.split_once('}')).fold(start, |text, (name, rest)| {
            text + &self.variable(name.trim_end_matches('?')).unwrap_or_default() + rest
        })
    }

    /// The user's tables come first.
    pub(super) fn uv(&self) -> Vec<toml::Table> {
        self.tables([self.named("UV_CONFIG_FILE"), self.in_config("uv/uv.toml"), Some("/etc/uv/uv.toml".into())])
    }

    pub(super) fn bun(&self) -> Vec<toml::Table> {
        self.tables([self.in_config(".bunfig.toml"), self.in_home(".bunfig.toml")])
    }

    fn tables(&self, files: impl IntoIterator<Item = Option<PathBuf>>) -> Vec<toml::Table> {
        self.read(files).iter().filter_map(|text| text.parse().ok()).collect()
    }

    /// The login and password that `.netrc` has for a host.
    pub(super) fn netrc(&self, host: &str) -> Option<(String, String)> {
        let text = self.read([self.named("NETRC").or_else(|| self.in_home(".netrc"))]).pop()?;
        let words: Vec<_> = text.split_whitespace().map(|word| word.trim_matches('"')).collect();
        let entry =
            words.split(|&word| word == "machine" || word == "default").find(|entry| entry.first() == Some(&host))?;
        let field = |name| Some(entry.windows(2).find(|pair| pair[0] == name)?[1].to_owned());
        Some((field("login").unwrap_or_default(), field("password")?))
    }
}

pub(super) fn pip_variable(name: &str) -> String {
    format!("PIP_{}", name.to_uppercase().replace('-', "_"))
}

/// Each section, key and value, as Python's `configparser` has them.
fn ini(text: &str) -> Vec<(String, String, String)> {
    let mut entries: Vec<(String, String, String)> = Vec::new();
    let (mut section, mut open_indent) = ("", None);
    for line in text.lines() {
        let content = line.trim();
        let indent = line.len() - line.trim_start().len();
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        if let Some((_, _, value)) = entries.last_mut().filter(|_| open_indent.is_some_and(|open| indent > open)) {
            *value = format!("{value} {content}").trim_start().into();
        } else if let Some(name) = content.strip_prefix('[') {
            (section, open_indent) = (name.trim_end_matches(']'), None);
        } else if let Some((key, value)) = content.split_once(['=', ':']) {
            entries.push((section.into(), key.trim().to_lowercase().replace('_', "-"), value.trim().into()));
            open_indent = Some(indent);
        }
    }
    entries
}
