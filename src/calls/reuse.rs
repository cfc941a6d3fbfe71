//! `reuse_calls`: the results of failed cells' calls, kept so that a retry need not make them again.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fmt;
use std::hash::{BuildHasher, RandomState};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::api::json::RawJson;

/// Small calls cost more to keep than their bytes say.
const MAX_CALLS: usize = 1 << 16;

/// A call that ran, and gave its cell this result.
#[derive(Clone, Debug)]
pub(super) struct Completed {
    pub(super) name: String,
    pub(super) args: RawJson,
    pub(super) result: RawJson,
}

impl Completed {
    fn bytes(&self) -> u64 {
        (self.args.len() + self.result.len()) as u64
    }
}

/// The completed calls of one kernel's failed cells since its last `ok` one.
///
/// The latest cell's come first, since that is the one being retried. Each cell's are in call order.
#[derive(Clone, Default)]
pub(crate) struct KeptCalls(Vec<Completed>);

impl KeptCalls {
    pub(crate) fn bytes(&self) -> usize {
        self.0.iter().map(|call| call.args.len()).sum()
    }

    /// Its time grows with [`bytes`](Self::bytes).
    pub(crate) fn into_offer(self) -> Offer {
        let offer = Offer::default();
        for (place, call) in self.0.into_iter().enumerate() {
            let key = offer.key(&call.name, &call.args);
            offer.results.lock().entry(key).or_default().push_back((place, call.result));
        }
        offer
    }

    /// After a cell that failed. Returns the number of calls that can't be reused, for lack of room.
    pub(crate) fn add(&mut self, cell: CellCalls, max_bytes: u64) -> usize {
        let earlier = std::mem::take(&mut self.0).into_iter().enumerate();
        let earlier = earlier.filter(|(place, _)| !cell.reused.contains(place)).map(|(_, call)| call);
        let mut dropped = cell.dropped;
        let mut bytes = 0;
        for call in cell.completed.into_values().chain(earlier) {
            if bytes + call.bytes() <= max_bytes && self.0.len() < MAX_CALLS {
                bytes += call.bytes();
                self.0.push(call);
            } else {
                dropped += 1;
            }
        }
        dropped
    }
}

/// What one cell has for its kernel's [`KeptCalls`], should it fail.
#[derive(Debug, Default)]
pub(crate) struct CellCalls {
    /// By the call's id.
    completed: BTreeMap<u64, Completed>,
    bytes: u64,
    /// The places of the kept calls that are now among those.
    pub(super) reused: HashSet<usize>,
    /// Calls that ran, and whose results are not among those.
    pub(super) dropped: usize,
}

impl CellCalls {
    pub(super) fn add(&mut self, id: u64, call: Completed, max_bytes: u64) {
        if self.bytes + call.bytes() <= max_bytes && self.completed.len() < MAX_CALLS {
            self.bytes += call.bytes();
            self.completed.insert(id, call);
        } else {
            self.dropped += 1;
        }
    }
}

/// The kept results, for one cell to take, each once.
#[derive(Default)]
pub(crate) struct Offer {
    /// Its keys are random, so no cell can make two calls collide.
    hasher: RandomState,
    /// With each one's place among the kept calls.
    results: parking_lot::Mutex<HashMap<u64, VecDeque<(usize, RawJson)>>>,
}

impl Offer {
    pub(super) fn key(&self, name: &str, args: &RawJson) -> u64 {
        let hash = Hash(&self.hasher).deserialize(&mut serde_json::Deserializer::from_str(args.as_str()));
        hash.map_or_else(|_| self.hasher.hash_one((name, args.as_str())), |hash| self.hasher.hash_one((name, hash)))
    }

    pub(super) fn take(&self, key: u64) -> Option<(usize, RawJson)> {
        self.results.lock().get_mut(&key)?.pop_front()
    }
}

/// Hashes JSON in one pass, with no tree, so that the order of an object's keys does not count.
#[derive(Clone, Copy)]
struct Hash<'a>(&'a RandomState);

impl<'de> DeserializeSeed<'de> for Hash<'_> {
    type Value = u64;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<u64, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Hash<'_> {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<u64, E> {
        Ok(self.0.hash_one("null"))
    }

    fn visit_bool<E>(self, value: bool) -> Result<u64, E> {
        Ok(self.0.hash_one(("boolean", value)))
    }

    fn visit_u64<E>(self, value: u64) -> Result<u64, E> {
        Ok(self.0.hash_one(("unsigned", value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<u64, E> {
        Ok(self.0.hash_one(("signed", value)))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<u64, E> {
        // Integers past 64 bits come rounded, so only their text tells them apart.
        if value.abs() >= 2f64.powi(63) {
            return Err(E::custom("too large"));
        }
        Ok(self.0.hash_one(("float", value.to_bits())))
    }

    fn visit_str<E>(self, value: &str) -> Result<u64, E> {
        Ok(self.0.hash_one(("string", value)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<u64, A::Error> {
        let mut hash = self.0.hash_one("list");
        while let Some(item) = items.next_element_seed(self)? {
            hash = self.0.hash_one(("item", hash, item));
        }
        Ok(hash)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<u64, A::Error> {
        let mut sum = 0u64;
        while let Some(member) = members.next_entry_seed(self, self)? {
            sum = sum.wrapping_add(self.0.hash_one(("member", member)));
        }
        Ok(self.0.hash_one(("object", sum)))
    }
}

#[cfg(test)]
mod tests {
    use super::Offer;

    #[test]
    fn only_the_order_of_keys_makes_no_difference() {
        let offer = Offer::default();
        let key = |name, text: &str| offer.key(name, &super::RawJson::written(text.into()));
        assert_eq!(key("a", r#"{"x":1,"y":[{"p":2,"q":3}]}"#), key("a", r#"{"y":[{"q":3,"p":2}],"x":1}"#));
        assert_ne!(key("a", "{}"), key("b", "{}"));
        assert_ne!(key("a", "[100000000000000000001]"), key("a", "[100000000000000000002]"));
        let differing =
            r#"{} [] [[]] null 0 0.5 -1 "0" false [1,2] [2,1] [[1],2] {"x":1,"y":2} {"x":2,"y":1} {"x":"y"} {"y":"x"}"#;
        let keys: std::collections::HashSet<_> = differing.split(' ').map(|text| key("a", text)).collect();
        assert_eq!(keys.len(), differing.split(' ').count());
    }
}
