//! Slurm's compressed lists of hosts.

use crate::model::{Error, Result};

/// `n001` from `n[001,007-015],m2`.
pub fn first_host(list: &str) -> Result<String> {
    let malformed = || Error::usage(format!("cannot read the node list {list:?}"));
    let mut host = String::new();
    let mut rest = list;
    loop {
        let (plain, tail) = rest.split_at(rest.find(['[', ',']).unwrap_or(rest.len()));
        host.push_str(plain);
        let Some(bracketed) = tail.strip_prefix('[') else { break };
        let (ranges, after) = bracketed.split_once(']').ok_or_else(malformed)?;
        host.push_str(ranges.split([',', '-']).next().unwrap_or(ranges));
        rest = after;
    }
    if host.is_empty() { Err(malformed()) } else { Ok(host) }
}

#[cfg(test)]
mod tests {
    use super::first_host;

    #[test]
    fn the_first_host_keeps_its_zeros() {
        for (list, host) in [
            ("n[001,007-015],m2", "n001"),
            ("a-1,b[2-3]", "a-1"),
            ("r[1-2]n[08-09]-ib", "r1n08-ib"),
            ("x", "x"),
        ] {
            assert_eq!(first_host(list).unwrap(), host);
        }
        assert!(first_host("n[1-2").is_err() && first_host(",").is_err());
    }
}
