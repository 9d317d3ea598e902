//! Variants, their order, and the way back for a report.

use super::*;
use crate::experiment::spec::{Iters, MethodSettings, Vary};
use crate::job::relay::{Assembler, Message, Relay};
use crate::model::{CaseResult, Collective, Status, Subject};

fn variants(vias: &[&str], varies: &[&str]) -> Result<Vec<Variant>> {
    let vias = Vec::from_iter(vias.iter().map(|via| via.to_string()));
    Variant::all(&vias, &Vec::from_iter(varies.iter().map(|vary| vary.parse().unwrap())), None)
}

#[test]
fn every_variant_takes_every_place_and_the_same_mean_time() {
    assert_eq!(Vec::from_iter((0..4).flat_map(|round| balanced(2, round))), [0, 1, 1, 0, 1, 0, 0, 1]);
    for count in 1..7 {
        let order = Vec::from_iter((0..2 * count).flat_map(|round| balanced(count, round)));
        let times = |variant| Vec::from_iter((0..order.len()).filter(|&time| order[time] == variant));
        for variant in 0..count {
            assert_eq!(times(variant)[..2].iter().sum::<usize>(), 2 * count - 1);
            assert!(
                (0..count)
                    .all(|place| times(variant).iter().filter(|&time| time % count == place).count() == 2)
            );
        }
    }
}

#[test]
fn flags_and_variables_combine_and_the_launcher_gets_the_ranks() {
    let all = variants(&["a -np {ranks}", "b"], &["ranks=2,4", "mm-dim=8", "X_y=,$HOME `x`"]).unwrap();
    assert_eq!(all.len(), 8);
    assert_eq!(all[3].launcher().unwrap(), "a -np 4");
    assert_eq!(Vec::from_iter(all[3].flags()), [("ranks", "4"), ("mm_dim", "8")]);
    assert_eq!(all[3].variables(), [("X_y".to_owned(), "$HOME `x`".to_owned())]);
    assert_eq!(all[4].to_string(), "X_y unset, mm_dim=8, ranks=2, via=b");
    for (vias, varies) in [
        (&["a {ranks}"][..], &[][..]),
        (&["a {ranks}"], &["ranks=2;x"]),
        (&["a", "a"], &[]),
        (&[], &["X=1", "X=2"]),
    ] {
        assert!(variants(vias, varies).is_err(), "{vias:?} {varies:?}");
    }
    assert!(["X", "=1", "X=1,1", "json=a,b", "A B=1"].iter().all(|text| text.parse::<Vary>().is_err()));
}

#[test]
fn secrets_are_numbered_and_not_recorded() {
    let via = "env API_TOKEN='s1 s2' run --password s3 -x UCX_IB_PKEY=7 --export=ALL,HF_TOKEN=s4";
    let recorded = variants(&[via], &["MY_SECRET=s5,s6"]).unwrap()[1].recorded();
    assert_eq!(
        recorded["via"],
        "env API_TOKEN='[secret 1]' run --password [secret 1] -x UCX_IB_PKEY=7 --export=ALL,HF_TOKEN=[secret 1]"
    );
    assert_eq!(recorded["MY_SECRET"], "[secret 2]");
}

#[test]
fn a_message_survives_labels_and_is_never_taken_damaged() {
    let (relay, text) = (Relay::new(1, false), "é<>".repeat(500));
    let lines = relay.lines(&Message::Alive(Some(text.clone())));
    assert!(lines.len() > 3 && lines.iter().all(|line| line.len() == 256));
    let read = |skipped: usize| {
        let mut assembler = Assembler::default();
        let kept = lines.iter().enumerate().filter(|(index, _)| *index != skipped);
        let labelled = kept.map(|(_, line)| format!("[1,0]<stdout>:{line}"));
        (labelled.filter_map(|line| assembler.add(relay.piece(&line)?)).last(), assembler.damaged)
    };
    assert!(matches!(read(usize::MAX), (Some(Message::Alive(Some(read))), false) if read == text));
    assert!(matches!(read(1), (None, true)));
}

#[test]
fn repeat_auto_spends_its_launches_on_the_variants_that_are_close() {
    let work = Work::new("run", &()).unwrap();
    let launches = variants(&[], &["X=a,b,slow"]).unwrap().into_iter().map(|variant| (variant, work.clone()));
    let method = MethodSettings { repeat: Some(Iters::Auto), ..MethodSettings::default() };
    let (mut plan, mut random, mut counts) =
        (rounds::Rounds::new(launches.collect(), &method), fastrand::Rng::with_seed(1), [0; 3]);
    for round in 0..24 {
        for (index, launch) in plan.round(round).unwrap() {
            let Launch::Ranks(variant, _) = launch else { unreachable!() };
            let mut result = CaseResult::new("tcp", Subject::Collective(Collective::AllReduce), 8);
            result.latency_us.p50 = Some([10.0, 10.0, 500.0][index] * (1.0 + random.f64()));
            let launch_id = Some(format!("{round} {index}"));
            let (status, results, variant) = (Status::Complete, vec![result], variant.recorded());
            let reports = vec![Report { status, results, variant, launch_id, ..Report::new("run", 2) }];
            plan.record(index, Launched { reports, code: 0, failure: None, notes: Vec::new() }).unwrap();
            counts[index] += 1;
        }
    }
    assert_eq!(counts, [24, 24, 4]);
}
