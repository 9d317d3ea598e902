//! Gloo's wire protocol and schedules, in collbench's own code.

use super::scheduled::{self, Scheduled};
use crate::backend::native::schedule::Chooser;
use crate::backend::native::transport::socket::Protocol;
use crate::backend::{Backend, Context, Entry};
use crate::model::Result;

const IMPLEMENTATION: &str =
    concat!("collbench ", env!("CARGO_PKG_VERSION"), "'s own implementation of Gloo's protocol, not libgloo");

pub static ENTRY: Entry = Entry {
    variables: &["GLOO_"],
    declines: |case, _| Chooser::unreducible(case),
    ..Entry::new("gloo", || Ok(IMPLEMENTATION.into()), open)
};

fn open(context: &Context) -> Result<Box<dyn Backend>> {
    let mesh = scheduled::connect_sockets(context, Protocol::Gloo)?;
    let info = scheduled::socket_info(&ENTRY, context, IMPLEMENTATION)?;
    Scheduled::open(context, mesh, Chooser::Gloo, info)
}
