use super::racks::{Crossings, Racks};
use super::*;

/// Every pair of hosts whose links differ by up to 6% and have these shares of their rate. The hosts
/// from 4 up lie behind a trunk. A figure is up to 3% low, and one in twenty is far too low.
fn measure(seed: u64, shares: &[f64], trunk: f64) -> Vec<Measured> {
    let mut random = fastrand::Rng::with_seed(seed);
    let links = Vec::from_iter(shares.iter().map(|share| share * (0.94 + 0.12 * random.f64())));
    let all = (0..links.len()).flat_map(|from| (0..links.len()).map(move |to| [from, to]));
    let pair = |hosts @ [from, to]: [usize; 2]| {
        let limit =
            links[from].min(links[to]).min(if (from < 4) == (to < 4) { f64::INFINITY } else { trunk });
        let noise = if random.u8(..20) == 0 { 0.1 + 0.4 * random.f64() } else { 1.0 - 0.03 * random.f64() };
        Measured { hosts, adapters: None, gb_per_s: limit * noise }
    };
    all.filter(|[from, to]| from != to).map(pair).collect()
}

fn slow_hosts(fit: &Fit) -> Vec<usize> {
    let slow = fit.lagging.iter().filter(|each| fit.is_slow(each)).map(|each| each.host);
    std::collections::BTreeSet::from_iter(slow).into_iter().collect()
}

#[test]
fn slow_hosts_are_named_however_many_and_wherever_they_are() {
    let planted: [&[usize]; 5] = [&[], &[5], &[1, 3, 5, 7], &[4, 5, 6, 7], &[2, 3, 4, 5, 6, 7]];
    for (slow, trunk) in planted.into_iter().flat_map(|slow| [(slow, f64::INFINITY), (slow, 0.6)]) {
        let shares = Vec::from_iter((0..8).map(|host| if slow.contains(&host) { 0.7 } else { 1.0 }));
        let named = (0..200).map(|seed| slow_hosts(&Fit::new(8, &measure(seed, &shares, trunk), None, None)));
        let named = Vec::from_iter(named);
        let right = named.iter().filter(|named| *named == slow).count();
        let unjust = named.iter().filter(|named| named.iter().any(|host| !slow.contains(host))).count();
        println!("slow {slow:?}, trunk {trunk}: {right} of 200 right, {unjust} with a healthy host");
        // Nothing is measured again here, so two stray figures can convict a host in a small rack.
        // Two healthy hosts have only two pairs to show it with, and noise spoils one of them at times.
        assert!(right >= if slow.len() > 4 { 160 } else { 190 } && unjust <= 4, "{slow:?} {trunk}");
    }
}

#[test]
fn slow_hosts_do_not_hide_the_racks_and_are_placed_in_them() {
    let pairs = measure(1, &[1.0, 0.7, 1.0, 0.7, 1.0, 0.7, 1.0, 0.7], 0.55);
    let fit = Fit::new(8, &pairs, None, None);
    assert_eq!([[0, 1], [0, 3], [4, 7], [3, 5], [0, 4]].map(|hosts| fit.crossed(hosts)), [0, 0, 0, 1, 1]);
    assert!((fit.ring_gb_per_s() - 0.54).abs() < 0.02, "{fit:?}");
}

#[test]
fn only_given_racks_tell_a_host_as_slow_as_the_trunk_from_one_alone_behind_it() {
    let mut pairs = measure(2, &[1.0; 8], 0.5);
    pairs.iter_mut().filter(|pair| pair.hosts.contains(&5)).for_each(|pair| pair.gb_per_s = 0.5);
    let found = Fit::new(8, &pairs, None, None);
    assert!(slow_hosts(&found).is_empty() && found.lagging[0].may_be_trunk);
    assert_eq!(slow_hosts(&Fit::new(8, &pairs, Some(&[0, 0, 0, 0, 1, 1, 1, 1]), None)), [5]);
    assert!(slow_hosts(&Fit::new(8, &pairs, Some(&[0, 0, 0, 0, 1, 2, 1, 1]), None)).is_empty());
}

#[test]
fn a_host_alone_in_the_only_other_rack_is_not_blamed_for_its_trunk() {
    let pairs = measure(2, &[1.0; 5], 0.5);
    assert!(slow_hosts(&Fit::new(5, &pairs, Some(&[0, 0, 0, 0, 1]), None)).is_empty());
}

#[test]
fn too_few_pairs_accuse_nobody() {
    let pairs = measure(3, &[1.0, 0.2, 1.0], f64::INFINITY);
    for count in 0..3 {
        assert!(Fit::new(3, &pairs[..count], None, None).lagging.is_empty());
    }
}

#[test]
fn racks_are_read_from_either_form() {
    let hosts = [vec!["n09.example"], vec!["other", "n10"], vec!["r2x1"], vec!["n12"]];
    let racks = |file: &str| Racks::parse(file)?.of_hosts(&hosts);
    let slurm = "# leaves\nSwitchName=a Nodes=n[09-10]\nswitchname=b nodes=r[1-2]x[1,3],n12 LinkSpeed=1\n\
                 SwitchName=top Switches=a,b\n";
    assert_eq!(racks(slurm), Ok(vec![0, 0, 1, 1]));
    assert_eq!(racks(&format!("{slurm}SwitchName=rail2 Nodes=n[09-10],n12")), Ok(vec![0, 0, 1, 2]));
    assert_eq!(racks("n09 a\nn10 b # moved\n\nr2x1 a\nn12 c"), Ok(vec![0, 1, 0, 2]));
    for (file, words) in [
        ("n09 a", "no rack for other, r2x1 and n12"),
        ("n09", "line 1 is neither"),
        ("n09 a\nn[08-09] b", "line 2 puts n09 in b"),
        ("n[1-99999999999] a", "bad list"),
        ("n[3-1] a", "bad list"),
    ] {
        assert!(racks(file).unwrap_err().contains(words), "{file}");
    }
}

#[test]
fn an_order_is_held_to_one_exit_from_each_rack() {
    assert_eq!([&[0, 0, 1, 1][..], &[0, 1, 1, 0], &[0, 0], &[]].map(Crossings::of), [None, None, None, None]);
    assert_eq!(Crossings::of(&[0, 1, 0, 1, 0, 1]), Some(Crossings { count: 6, needed: 2, sharing: 3 }));
}
