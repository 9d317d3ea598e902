//! Grouping that keeps the order of its input.

use indexmap::IndexMap;

/// Items under their keys, in the order in which the keys first appear.
pub fn grouped<K: Eq + std::hash::Hash, V>(items: impl IntoIterator<Item = (K, V)>) -> IndexMap<K, Vec<V>> {
    let mut groups = IndexMap::<K, Vec<V>>::new();
    for (key, value) in items {
        groups.entry(key).or_default().push(value);
    }
    groups
}
