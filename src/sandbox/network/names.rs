//! The made-up addresses of the allowed names, by which the backend knows a name again when a program connects.

use std::net::{IpAddr, Ipv4Addr};

use indexmap::IndexSet;
use parking_lot::Mutex;

/// This range is set aside for benchmarks, so no real host has it.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const MAX_NAMES: usize = 10_000;

/// The names that have been given an address, in the order of those.
#[derive(Default)]
pub(crate) struct Names(Mutex<IndexSet<String>>);

impl Names {
    pub(super) fn address_of(&self, name: &str) -> Option<Ipv4Addr> {
        let mut names = self.0.lock();
        let index =
            if names.len() < MAX_NAMES { names.insert_full(name.into()).0 } else { names.get_index_of(name)? };
        Some((FIRST_ADDRESS.to_bits() + u32::try_from(index).ok()?).into())
    }

    pub(super) fn name_of(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else { return None };
        let index = address.to_bits().checked_sub(FIRST_ADDRESS.to_bits())?;
        self.0.lock().get_index(index.try_into().ok()?).cloned()
    }
}
