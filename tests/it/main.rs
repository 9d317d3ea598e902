//! The integration tests. Those that need a real peer, Chromium or root are `#[ignore]`d, and `.ci/run` runs them.

mod collectives;
mod compare;
mod dashboards;
mod diagnose;
mod docs;
mod faults;
mod gate;
mod history;
mod honesty;
mod html;
mod import;
mod launch;
mod layout;
mod mpi;
mod namespaces;
mod nccl;
mod nccl_double;
mod nccl_tests;
mod param;
mod python;
mod python_faults;
mod release;
mod replay;
mod run;
mod series;
mod show;
mod stream;
mod support;
mod torch_group;
mod tune;
mod ucc;
#[cfg(not(feature = "linked-mpi"))]
mod wrappers;
