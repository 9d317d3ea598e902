//! Each library's list of candidates and its written form. The peer tests show that the libraries obey them.

use super::*;

fn rule(collective: Collective, ranks: usize, bytes: RangeInclusive<u64>, candidate: &Candidate) -> Rule {
    Rule { collective, ranks, bytes, candidate: candidate.clone() }
}

fn names(candidates: &[Candidate]) -> Vec<&str> {
    candidates.iter().map(|candidate| candidate.name.as_str()).collect()
}

#[test]
fn open_mpis_rules_are_fenced_in_by_its_built_in_choice() {
    let line =
        |entry| format!("mca:coll:tuned:param:coll_tuned_allreduce_algorithm:enumerator:value:{entry}\n");
    let library =
        open_mpi::OpenMpi { parameters: ["0:ignore", "3:a", "4:b"].map(line).concat(), han_outranks: false };
    let [a, b] = &library.candidates(Collective::AllReduce)[..] else { panic!() };
    let rules = [(5, 8..=99, a), (5, 100..=200, b), (6, 50..=50, b)]
        .map(|(ranks, bytes, each)| rule(Collective::AllReduce, ranks, bytes, each));
    let text = library.write(&rules).file.unwrap().text;
    let numbers = Vec::from_iter(text.lines().map(|line| line.split(" #").next().unwrap())).join(", ");
    assert_eq!(
        numbers,
        "1, 2, 4, 1, 1, 0 0 0 0, 5, 4, 0 0 0 0, 8 3 4 0, 100 4 4 0, 201 0 0 0, 6, 3, 0 0 0 0, 50 4 4 0, 51 0 0 0, 7, 1, 0 0 0 0"
    );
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
        assert_eq!(names(&library.candidates(Collective::Broadcast)), ["binomial", "nb", "scatter_ring"]);
    }
}

#[test]
fn ucc_gets_each_size_as_it_counts_it_and_intel_mpi_gets_a_plain_preset() {
    let algorithms = "cl/x algorithms:\n  Reduce_scatter\n    0 : no : -\ntl/ucp algorithms:\n  Reduce_scatter\n    0 :   ring : a\n    1 : knomial : b\n    2 : sliding_window : c\n  Other\n    0 : no : -";
    let ucc = ucc::Ucc { algorithms: algorithms.to_owned() };
    let candidates = ucc.candidates(Collective::ReduceScatter);
    assert_eq!(names(&candidates), ["ring", "knomial"]);
    let rules = [Collective::ReduceScatter, Collective::AllGather]
        .map(|each| rule(each, 4, 40..=400, &candidates[0]));
    assert_eq!(
        ucc.write(&rules).variables[0].1,
        "reduce_scatter:10-101:[4]:inf:@ring#allgather:40-401:[4]:inf:@ring"
    );

    let intel = intel_mpi::IntelMpi { presets: [(Collective::AllGather, 2)].into() };
    let [_, second] = &intel.candidates(Collective::AllGather)[..] else { panic!() };
    let rules = [4, 8].map(|ranks| rule(Collective::AllGather, ranks, 40..=400, second));
    assert_eq!(intel.write(&rules).variables, variables([("I_MPI_ADJUST_ALLGATHER", "2")]));
}

#[test]
fn nccl_is_never_made_to_use_ll128() {
    for version in [(2, 18), (2, 28)] {
        let library = nccl::Nccl { version };
        let all = Vec::from_iter(
            Collective::ALL
                .iter()
                .flat_map(|&each| library.candidates(each))
                .chain(library.shared_candidates()),
        );
        let values =
            Vec::from_iter(all.iter().flat_map(|candidate| &candidate.variables).map(|(_, value)| value));
        assert!(
            values.len() > 20 && values.iter().all(|value| !value.contains("128") && !value.contains('^'))
        );
        assert_eq!(values.iter().any(|value| value.contains(':')), version > (2, 24));
    }
    let library = nccl::Nccl { version: (2, 28) };
    let chosen = |collective, name| {
        rule(
            collective,
            8,
            8..=8,
            library.candidates(collective).iter().find(|each| each.name == name).unwrap(),
        )
    };
    let written =
        library.write(&[chosen(Collective::AllReduce, "Tree with LL"), chosen(Collective::AllGather, "PAT")]);
    assert_eq!(
        written.variables,
        variables([("NCCL_ALGO", "AllReduce:Tree;AllGather:PAT"), ("NCCL_PROTO", "AllReduce:LL")])
    );
}
