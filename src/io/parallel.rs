//! Reading many files at once.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Each may hold a large file, so more would make the memory depend on the host.
const MOST_THREADS: usize = 16;

/// The results are in the order of the items.
pub fn in_parallel<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let threads =
        std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS).min(items.len());
    if threads <= 1 {
        return items.iter().map(work).collect();
    }
    let next = AtomicUsize::new(0);
    let share = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(indices.map_while(|index| Some((index, work(items.get(index)?)))))
    };
    let mut results = std::thread::scope(|scope| {
        let handles = Vec::from_iter((0..threads).map(|_| scope.spawn(share)));
        let joined = handles
            .into_iter()
            .map(|handle| handle.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Vec::from_iter(joined.flatten())
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
