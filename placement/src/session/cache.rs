//! A map that forgets what was used longest ago.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

#[derive(Clone, Debug)]
pub(crate) struct Cache<K, V> {
    entries: HashMap<K, (u64, V)>,
    by_last_use: BTreeMap<u64, K>,
    clock: u64,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self {
            entries: HashMap::new(),
            by_last_use: BTreeMap::new(),
            clock: 0,
        }
    }
}

impl<K: Copy + Eq + Hash, V> Cache<K, V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn peek(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(_, value)| value)
    }

    /// The key's value, made if it is missing, which becomes the most recently used.
    pub fn touch(&mut self, key: K, capacity: usize, make: impl FnOnce() -> V) -> &mut V {
        if self.len() >= capacity
            && !self.entries.contains_key(&key)
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            self.entries.remove(&oldest);
        }
        let (last_use, value) = self.entries.entry(key).or_insert_with(|| (0, make()));
        if *last_use != self.clock || self.clock == 0 {
            self.clock += 1;
            self.by_last_use.remove(last_use);
            self.by_last_use.insert(self.clock, key);
            *last_use = self.clock;
        }
        value
    }

    pub fn remove_if(&mut self, is_unwanted: impl Fn(&K, &V) -> bool) {
        self.entries.retain(|key, (_, value)| !is_unwanted(key, value));
        self.by_last_use.retain(|_, key| self.entries.contains_key(key));
    }

    /// The entries, least recently used first.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.by_last_use.values().map(|key| (key, &self.entries[key].1))
    }
}
