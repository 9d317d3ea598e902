//! Writes sets of ranks or CPUs as ranges.

/// Longer lists are cut short.
const MOST_LISTED: usize = 4;

/// As in `0-3` and `8`. The numbers must be in order.
pub fn ranges(numbers: &[usize]) -> Vec<String> {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect()
}

/// As in `rank 3` or `ranks 0-2, 5`.
pub fn list_ranks(ranks: &[usize]) -> String {
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, abridge(ranges(ranks), ", "))
}

pub fn abridge(mut items: Vec<String>, separator: &str) -> String {
    if items.len() > MOST_LISTED {
        items.truncate(MOST_LISTED);
        items.push("and more".to_owned());
    }
    items.join(separator)
}

#[test]
fn runs_are_joined() {
    assert_eq!(ranges(&[0, 1, 2, 3, 8, 10, 11]), ["0-3", "8", "10-11"]);
}
