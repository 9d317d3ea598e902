//! One folder for each command, with its flags, logic and wording. No command imports another.

pub mod aliases;
pub mod compare;
pub mod diagnose;
pub mod doctor;
pub mod explain;
pub mod gate;
pub mod import;
pub mod nccl_tests;
pub mod record;
pub mod replay;
pub mod run;
pub mod schema;
pub mod show;
pub mod trend;
pub mod tune;
