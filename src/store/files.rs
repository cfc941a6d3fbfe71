//! How the store names and checks its folders.

use std::path::PathBuf;

/// File systems allow 255.
pub(super) const MAX_PART_BYTES: usize = 200;

/// A relative path that no other name has, even where letter case does not count, and that leads only downwards.
pub(super) fn encoded(name: &str) -> PathBuf {
    let mut path = PathBuf::new();
    let mut part = String::from(if name.is_empty() { "%" } else { "" });
    for byte in name.bytes() {
        if part.len() >= MAX_PART_BYTES {
            path.push(std::mem::take(&mut part) + "+");
        }
        match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => part.push(byte.into()),
            _ => part += &format!("%{byte:02X}"),
        }
    }
    path.join(part)
}

#[cfg(test)]
mod tests {
    use std::path::Component;

    use proptest::prelude::*;

    use super::encoded;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_name_leads_to_a_folder_of_its_own(name in "[aA./%+é\\x00]{0,300}", end in "[aA./%+]{1,2}") {
            let path = encoded(&name);
            prop_assert!(path.components().all(|part| matches!(part, Component::Normal(part) if part.len() < 255)));
            let folded = |name: &str| std::path::PathBuf::from(encoded(name).display().to_string().to_lowercase());
            prop_assert!(!folded(&(name.clone() + &end)).starts_with(folded(&name)));
            prop_assert_eq!(folded(&name) == folded(&name.to_lowercase()), name == name.to_lowercase());
        }
    }
}
