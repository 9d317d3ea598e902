//! Collections that keep the order of their input.

use std::collections::HashMap;
use std::hash::Hash;

use indexmap::IndexMap;

/// Items under their keys, in the order in which the keys first appear.
pub fn grouped<K: Eq + Hash, V>(items: impl IntoIterator<Item = (K, V)>) -> IndexMap<K, Vec<V>> {
    let mut groups = IndexMap::<K, Vec<V>>::new();
    for (key, value) in items {
        groups.entry(key).or_default().push(value);
    }
    groups
}

/// Distinct values, numbered in order of first use.
#[derive(Debug)]
pub struct Catalogue<T> {
    pub items: Vec<T>,
    numbers: HashMap<T, usize>,
}

impl<T> Default for Catalogue<T> {
    fn default() -> Self {
        Self { items: Vec::new(), numbers: HashMap::new() }
    }
}

impl<T: Clone + Eq + Hash> Catalogue<T> {
    pub fn number(&mut self, item: T) -> usize {
        *self.numbers.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}
