//! Finds the servers that hold a package's files, in its page of an index. A link in a description does not count.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};

use serde::Deserialize;
use url::Url;

const MAX_UNPACKED_BYTES: u64 = 128 << 20;
const ARCHIVES: [&str; 5] = [".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip"];

/// The JSON of Python's simple index has `files`, and npm's has `versions`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    files: Vec<File>,
    versions: Versions,
}

#[derive(Deserialize)]
struct File {
    #[serde(alias = "tarball")]
    url: String,
}

#[derive(Deserialize)]
struct Version {
    dist: File,
}

#[derive(Default)]
struct Versions(Vec<Version>);

/// Python's page has this key too, with a list of numbers.
impl<'de> Deserialize<'de> for Versions {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = Box::<serde_json::value::RawValue>::deserialize(from)?;
        let by_number: BTreeMap<String, Version> = serde_json::from_str(text.get()).unwrap_or_default();
        Ok(Self(by_number.into_values().collect()))
    }
}

/// One link for each server. A relative link leads to the index itself, and is left out.
pub(super) fn servers(page: &[u8], is_json: bool, is_gzip: bool) -> Vec<Url> {
    let unpacked: Box<dyn Read> = if is_gzip { Box::new(flate2::read::GzDecoder::new(page)) } else { Box::new(page) };
    let text = std::io::read_to_string(BufReader::new(unpacked.take(MAX_UNPACKED_BYTES))).unwrap_or_default();
    let links: Vec<String> = if is_json {
        let Page { files, versions } = serde_json::from_str(&text).unwrap_or_default();
        files.into_iter().chain(versions.0.into_iter().map(|version| version.dist)).map(|file| file.url).collect()
    } else {
        let values = text.split("href=").skip(1).filter_map(|rest| rest.split(['"', '\'']).nth(1));
        let paths = values.filter_map(|link| link.split(['#', '?']).next());
        paths.filter(|path| ARCHIVES.iter().any(|ending| path.ends_with(ending))).map(Into::into).collect()
    };
    let mut servers: Vec<_> = links.iter().filter_map(|link| Url::parse(link).ok()).collect();
    servers.dedup_by_key(|link| link.origin());
    servers
}

#[cfg(test)]
mod tests {
    use super::servers;

    #[test]
    fn only_links_to_files_count() {
        for (page, is_json) in [
            (
                r#"<a href="https://home.test/">home</a><a href='https://files.test/a-1.whl#sha256=0'><a href="b.zip">"#,
                false,
            ),
            (r#"{"versions": ["1"], "files": [{"url": "https://files.test/a-1.whl"}, {"url": "../b.zip"}]}"#, true),
            (
                r#"{"readme": "https://home.test/a.tgz", "versions": {"1": {"homepage": "https://home.test/a.tgz",
                    "dist": {"tarball": "https://files.test/a.tgz"}}}}"#,
                true,
            ),
        ] {
            let found = servers(page.as_bytes(), is_json, false);
            assert_eq!(found.iter().map(|link| link.host_str().unwrap()).collect::<Vec<_>>(), ["files.test"], "{page}");
        }
    }
}
