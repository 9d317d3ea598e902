//! Each library's list of candidates and its written form. The peer tests show that the libraries obey them.

use Collective::*;

use super::*;

fn rule(collective: Collective, ranks: usize, bytes: RangeInclusive<u64>, candidate: &Candidate) -> Rule {
    Rule { collective, ranks, more_ranks: 0, bytes, is_confined: true, candidate: candidate.clone() }
}

fn names(candidates: &[Candidate]) -> Vec<&str> {
    candidates.iter().map(|candidate| candidate.name.as_str()).collect()
}

/// Each collective has the algorithms `a` and `b`. `others` are components' parameters, as `COMPONENT_NAME=VALUE`.
fn open_mpi(others: &[&str]) -> open_mpi::OpenMpi {
    let algorithms = ["allreduce", "alltoall", "gather"].into_iter().flat_map(|call| {
        ["0:ignore", "3:a", "4:b"]
            .map(|entry| format!("tuned:param:coll_tuned_{call}_algorithm:enumerator:value:{entry}"))
    });
    let others = ["tuned_priority=30", "self_priority=75"].iter().chain(others).map(|setting| {
        format!("{}:param:coll_{}", setting.split('_').next().unwrap(), setting.replace('=', ":value:"))
    });
    let parameters = algorithms.chain(others).map(|line| format!("mca:coll:{line}\n")).collect();
    open_mpi::OpenMpi { parameters, major_version: 5, ..Default::default() }
}

#[test]
fn open_mpis_rules_are_fenced_in_by_its_built_in_choice() {
    let library = open_mpi(&[]);
    let [a, b] = &library.candidates(AllReduce)[..] else { panic!() };
    let rules = [(5, 8..=99, a), (5, 100..=200, b), (6, 50..=50, b)]
        .map(|(ranks, bytes, each)| rule(AllReduce, ranks, bytes, each));
    let text = library.write(&rules).rules_file.unwrap();
    let numbers = Vec::from_iter(text.lines().map(|line| line.split(" #").next().unwrap())).join(", ");
    assert_eq!(
        numbers,
        "1, 2, 4, 1, 1, 0 0 0 0, 5, 4, 0 0 0 0, 8 3 4 0, 100 4 4 0, 201 0 0 0, 6, 3, 0 0 0 0, 50 4 4 0, 51 0 0 0, 7, 1, 0 0 0 0"
    );
}

#[test]
fn open_mpi_gets_variables_where_a_file_would_be_unsafe() {
    let confined =
        |library: open_mpi::OpenMpi| [AllReduce, AllToAll, Gather].map(|each| library.confines(each));
    let promised = || open_mpi::OpenMpi { has_valid_arguments: true, ..open_mpi(&[]) };
    assert_eq!(confined(open_mpi(&[])), [true, false, false]);
    assert_eq!(confined(promised()), [true, true, false]);
    assert_eq!(confined(open_mpi::OpenMpi { may_lack_file: true, ..promised() }), [false; 3]);
    assert_eq!(
        confined(open_mpi::OpenMpi { in_place: vec![AllReduce, AllToAll], ..promised() }),
        [true, false, false]
    );
    assert_eq!(confined(open_mpi::OpenMpi { blind_hosts: vec!["fir".to_owned()], ..promised() }), [false; 3]);
    assert_eq!(confined(open_mpi(&["tuned_dynamic_rules_filename=/etc/site.rules"])), [false; 3]);

    let library = open_mpi(&[]);
    let written = library
        .write(&[Rule { is_confined: false, ..rule(Gather, 4, 8..=8, &library.candidates(Gather)[0]) }]);
    assert_eq!(
        (&written.variables[1..], written.rules_file),
        (&variables([("OMPI_MCA_coll_tuned_gather_algorithm", "3")])[..], None)
    );
}

#[test]
fn a_component_is_turned_off_only_where_it_outranks_tuned() {
    let han = open_mpi::OpenMpi {
        has_two_levels: true,
        ..open_mpi(&["han_priority=35", "ucc_priority=100", "ucc_enable=0"])
    };
    assert_eq!(
        names(&han.candidates(AllReduce)),
        ["tuned's own choice without han", "a without han", "b without han"]
    );
    assert_eq!(names(&han.candidates(AllToAll)), ["a", "b"]);
    assert_eq!(names(&open_mpi::OpenMpi { has_two_levels: false, ..han }.candidates(AllReduce)), ["a", "b"]);

    let hcoll = open_mpi(&["hcoll_priority=90", "hcoll_enable=1"]);
    assert_eq!(hcoll.candidates(AllToAll)[1].switches, variables([("OMPI_MCA_coll_hcoll_enable", "0")]));
    assert!(hcoll.notes(&[AllToAll])[0].starts_with("The hcoll component outranks"));
}

#[test]
fn mpichs_algorithms_are_read_with_or_without_line_ends() {
    let entries = [
        "Variable to select bcast algorithm",
        "auto - Its own (see X)",
        "binomial   - Force Binomial Tree",
        "nb - Force some algorithm",
        "scatter_ring - Force Scatter Ring",
    ];
    for separator in ["", "\n"] {
        let library = mpich::Mpich { descriptions: vec![entries.join(separator)] };
        assert_eq!(names(&library.candidates(Broadcast)), ["binomial", "nb", "scatter_ring"]);
    }
}

#[test]
fn a_ucc_rule_names_its_memory_and_has_each_size_as_ucc_counts_it() {
    let algorithms = "cl/x algorithms:\n  Reduce_scatter\n    0 : no : -\ntl/ucp algorithms:\n  Reduce_scatter\n    0 :   ring : a\n    1 : knomial : b\n    2 : sliding_window : c\n  Other\n    0 : no : -";
    let ucc = |memory, is_in_place| ucc::Ucc { algorithms: algorithms.to_owned(), memory, is_in_place };
    let candidates = ucc("host", false).candidates(ReduceScatter);
    assert_eq!(names(&candidates), ["ring", "knomial"]);
    assert_eq!(candidates[0].variables[0].1, "reduce_scatter:host:inf:@ring");
    let rules = [ReduceScatter, AllGather].map(|each| rule(each, 4, 40..=400, &candidates[0]));
    let tokens = |ucc: ucc::Ucc| ucc.write(&rules).variables.remove(0).1;
    assert_eq!(
        tokens(ucc("host", false)),
        "reduce_scatter:10-101:host:[4]:inf:@ring#allgather:40-401:host:[4]:inf:@ring"
    );
    assert_eq!(
        tokens(ucc("cuda", true)),
        "reduce_scatter:40-401:cuda:[4]:inf:@ring#allgather:40-401:cuda:[4]:inf:@ring"
    );
}

#[test]
fn intel_mpi_gets_a_plain_preset() {
    let intel = intel_mpi::IntelMpi { presets: [(AllGather, 2)].into() };
    let [_, second] = &intel.candidates(AllGather)[..] else { panic!() };
    let rules = [4, 8].map(|ranks| rule(AllGather, ranks, 40..=400, second));
    assert_eq!(intel.write(&rules).variables, variables([("I_MPI_ADJUST_ALLGATHER", "2")]));
}

#[test]
fn nccl_always_keeps_its_ring_and_gets_no_protocol_but_simple() {
    let values = |library: &nccl::Nccl, wanted: &str| {
        let all = Collective::ALL
            .iter()
            .flat_map(|&each| library.candidates(each))
            .chain(library.shared_candidates());
        Vec::from_iter(
            all.flat_map(|each| each.variables).filter(|(name, _)| name == wanted).map(|(_, value)| value),
        )
    };
    for version in [[2, 18], [2, 28]] {
        let library = nccl::Nccl { version, in_force: vec!["NCCL_DEBUG".to_owned()] };
        let lists = values(&library, "NCCL_ALGO");
        assert!(
            lists.len() > 1
                && lists
                    .iter()
                    .all(|list| list.ends_with("Ring") && list.contains(':') == (version > [2, 24]))
        );
        assert_eq!(values(&library, "NCCL_PROTO"), ["Simple"]);
        assert!(
            values(&nccl::Nccl { version, in_force: vec!["NCCL_PROTO".to_owned()] }, "NCCL_PROTO").is_empty()
        );
    }
    let library = nccl::Nccl { version: [2, 28], in_force: Vec::new() };
    let rules = [(AllReduce, 1), (AllGather, 2)]
        .map(|(each, index)| rule(each, 8, 8..=8, &library.candidates(each)[index]));
    assert_eq!(
        library.write(&rules).variables,
        variables([("NCCL_ALGO", "AllReduce:Tree,Ring;AllGather:PAT,Ring")])
    );
}

#[test]
fn a_users_own_nccl_variables_follow_the_same_rules() {
    let is_allowed = |name, value| nccl::objection(name, value, &[]).is_none();
    assert!(
        ["", "ring", "Tree,Ring", "^Tree", "Ring;AllReduce:^NVLS"]
            .iter()
            .all(|list| is_allowed("NCCL_ALGO", list))
    );
    assert!(["Tree", "^Ring", "Ring;AllReduce:NVLS"].iter().all(|list| !is_allowed("NCCL_ALGO", list)));
    assert_eq!(
        ["Simple", "LL128", "^LL128"].map(|value| is_allowed("NCCL_PROTO", value)),
        [true, false, false]
    );
    assert!(nccl::objection("NCCL_PROTO", "Simple", &["NCCL_PROTO".to_owned()]).is_some());
}
