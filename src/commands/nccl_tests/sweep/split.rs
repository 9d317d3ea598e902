//! The groups that NCCL_TESTS_SPLIT makes.

use std::collections::HashMap;

use crate::model::{Error, Grouping, Result};

/// The grouping that puts together the ranks of the processes to which `split` gives one colour.
pub fn grouping(split: &str, world_size: usize, ranks_per_process: usize) -> Result<Grouping> {
    let refuse = |cause: &str| Error::usage(format!("NCCL_TESTS_SPLIT={split:?} {cause}"));
    let lower = split.trim().to_ascii_lowercase();
    let (operator, operand) = lower.split_at(lower.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
    let operand = match (operand.strip_prefix("0x"), operand.strip_prefix("0b")) {
        (Some(hex), _) => usize::from_str_radix(hex, 16),
        (_, Some(binary)) => usize::from_str_radix(binary, 2),
        _ => operand.parse(),
    };
    let colour: fn(usize, usize) -> usize = match (operator.trim(), &operand) {
        ("and" | "&", Ok(_)) => |rank, operand| rank & operand,
        ("or" | "|", Ok(_)) => |rank, operand| rank | operand,
        ("mod" | "%", Ok(1..)) => |rank, operand| rank % operand,
        ("div" | "/", Ok(1..)) => |rank, operand| rank / operand,
        _ => return Err(refuse("must be AND, OR, MOD or DIV and a number")),
    };
    let operand = operand.unwrap_or_default();
    let mut group_of_colour = HashMap::new();
    let mut group_of = |rank| {
        let next = group_of_colour.len();
        *group_of_colour.entry(colour(rank / ranks_per_process, operand)).or_insert(next)
    };
    let groups: Vec<usize> = (0..world_size).map(&mut group_of).collect();
    let count = group_of_colour.len();
    let fits = |grouping: &Grouping| {
        grouping.ranks_per_group(world_size).is_ok()
            && (0..world_size).all(|rank| grouping.group_of(rank) == groups[rank])
    };
    [Grouping::World, Grouping::Size(world_size / count), Grouping::Stride(count)]
        .into_iter()
        .find(fits)
        .ok_or_else(|| refuse("must make equal groups of consecutive or evenly spaced ranks"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_become_sizes_or_strides() {
        for (split, expected) in [
            ("AND 0x7", Grouping::Stride(8)),
            ("MOD 8", Grouping::Stride(8)),
            ("OR 0b111", Grouping::Size(8)),
            ("/4", Grouping::Size(4)),
            ("AND 0", Grouping::World),
        ] {
            assert_eq!(grouping(split, 16, 1), Ok(expected), "{split}");
        }
        assert_eq!(
            [2, 4].map(|ranks| grouping("MOD 2", ranks, 2)),
            [Ok(Grouping::World), Ok(Grouping::Size(2))]
        );
        for split in ["AND 2", "MOD 3", "DIV 0", "XOR 1", "MOD", "é"] {
            assert!(grouping(split, 16, 1).is_err(), "{split}");
        }
    }
}
