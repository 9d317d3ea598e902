//! What a user can promise of their programs, so that `tune` may write settings that would harm others.

use std::collections::BTreeSet;

use super::named_enum;

named_enum! {
    Promise as "promise" {
        Commutative = "commutative",
        SameTypes = "same-types",
        BasicTypes = "basic-types",
        ValidArguments = "valid-arguments",
        OutOfPlace = "out-of-place",
        TunedRanks = "tuned-ranks",
        TunedSizes = "tuned-sizes",
        SharedFolder = "shared-folder",
    }
}

pub type Promises = BTreeSet<Promise>;

impl Promise {
    /// Completes "You promise that".
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Commutative => "every operator is commutative (MPI's own are)",
            Self::SameTypes => "all ranks describe the data of a call with the same type",
            Self::BasicTypes => "collectives get no derived type and no pair for MPI_MAXLOC or MPI_MINLOC",
            Self::ValidArguments => {
                "an ignored count is the same on all ranks, and an ignored type is a type or MPI_DATATYPE_NULL"
            }
            Self::SharedFolder => "every host of every job can read the folder of --out",
            Self::OutOfPlace => "no call is in place",
            Self::TunedRanks => "collectives run only on the rank counts that were tuned",
            Self::TunedSizes => "only the tuned collectives and sizes need to be fast",
        }
    }

    /// As the flag is typed.
    pub fn flag(promises: &Promises) -> String {
        format!("--assume {}", Vec::from_iter(promises.iter().map(|promise| promise.name())).join(","))
    }
}
