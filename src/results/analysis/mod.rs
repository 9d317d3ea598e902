//! Conclusions drawn from reports. Nothing here does I/O.

pub mod compare;
pub mod evidence;
pub mod gate;
pub mod history;
pub mod rules;
pub mod series;
pub mod stragglers;

use indexmap::IndexMap;

/// Items under their keys, in the order in which the keys first appear.
pub fn grouped<K: Eq + std::hash::Hash, V>(items: impl IntoIterator<Item = (K, V)>) -> IndexMap<K, Vec<V>> {
    let mut groups = IndexMap::<K, Vec<V>>::new();
    for (key, value) in items {
        groups.entry(key).or_default().push(value);
    }
    groups
}
