//! The earlier cells whose functions may still run, for their lines in tracebacks and their source in snapshots.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::trace::Record;

const MAX_BYTES: usize = 16 << 20;
/// Of the cells whose functions no name is known to lead to, such as callbacks and old versions, this many stay.
const MAX_UNNAMED: usize = 1000;

#[derive(Default)]
pub(super) struct History {
    pub(super) records: BTreeMap<u64, Record>,
    /// The cell with functions that last declared each name.
    declarers: HashMap<String, u64>,
    unnamed: VecDeque<u64>,
    bytes: usize,
}

impl History {
    pub(super) fn add(&mut self, cell: u64, record: Record) {
        if let Some((&last, _)) = self.records.last_key_value().filter(|(_, last)| !last.has_functions()) {
            self.remove(last);
        }
        while self.bytes > MAX_BYTES
            && let Some((&oldest, _)) = self.records.first_key_value()
        {
            self.remove(oldest);
        }
        let names = record.rewritten.names.iter().filter(|_| record.has_functions());
        let mut replaced: Vec<_> = names.filter_map(|name| self.declarers.insert(name.clone(), cell)).collect();
        replaced.push(cell);
        replaced.sort_unstable();
        replaced.dedup();
        self.bytes += record.bytes();
        self.records.insert(cell, record);
        replaced.retain(|&cell| self.is_unnamed(cell));
        self.unnamed.extend(replaced);
        while self.unnamed.len() > MAX_UNNAMED
            && let Some(oldest) = self.unnamed.pop_front()
        {
            self.remove(oldest);
        }
    }

    fn is_unnamed(&self, cell: u64) -> bool {
        self.records.get(&cell).map(|record| &record.rewritten).is_some_and(|code| {
            code.has_functions
                && !code.assigns_function
                && code.names.iter().all(|name| self.declarers.get(name) != Some(&cell))
        })
    }

    fn remove(&mut self, cell: u64) {
        let Some(record) = self.records.remove(&cell) else { return };
        self.bytes -= record.bytes();
        for name in &record.rewritten.names {
            if self.declarers.get(name) == Some(&cell) {
                self.declarers.remove(name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lang::javascript::compile::parse::parse;

    #[test]
    fn it_keeps_what_names_lead_to_and_does_not_grow_with_the_rest() {
        let mut history = History::default();
        let first = ["function kept() {}", "kept.more = () => 1", "const one = () => 1, two = () => 2"];
        let repeated = ["function one() {}", "[1].map((n) => n)", "1", "rows = [1].map((n) => n)"];
        for (cell, source) in (0..).zip(first.into_iter().chain(repeated.into_iter().cycle().take(4 * MAX_UNNAMED))) {
            let parsed = parse(super::super::rewrite::Setting::default(), source, false).ok().unwrap();
            history.add(cell, Record::new(source.into(), parsed.rewritten, parsed.earlier));
        }
        assert!((0..3).all(|cell| history.records.contains_key(&cell)));
        assert_eq!(history.records.len(), MAX_UNNAMED + 4);
    }
}
