//! collbench's own backends, which run schedules over sockets or shared memory.

pub mod gloo;
pub mod process_group;
mod schedule;
mod scheduled;
pub mod shm;
pub mod store;
pub mod tcp;
pub mod transport;
