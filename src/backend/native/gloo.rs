//! Gloo's wire protocol and schedules, in collbench's own code.

use super::scheduled::{self, Scheduled};
use crate::backend::native::schedule::Chooser;
use crate::backend::native::transport::socket::Protocol;
use crate::backend::{Backend, Context, Entry, Switch, python};
use crate::model::Result;

pub static ENTRY: Entry = Entry {
    switches: &[Switch::Pages],
    variables: &["GLOO_"],
    declines: |case, _| Chooser::unreducible(case),
    sockets_only: true,
    ..Entry::new("gloo", || Ok(implementation()), open)
};

fn implementation() -> String {
    format!(
        "collbench {}'s own implementation of Gloo's protocol, not libgloo; {} gives the figure that a PyTorch \
         job would see",
        env!("CARGO_PKG_VERSION"),
        python::TORCH_GLOO.name
    )
}

fn open(context: &Context) -> Result<Box<dyn Backend>> {
    let connect = |context: &Context| scheduled::connect_sockets(context, Protocol::Gloo);
    let mesh = connect(context)?;
    let info = scheduled::socket_info(&ENTRY, context, &implementation())?;
    Scheduled::open(context, mesh, connect, Chooser::Gloo, info)
}
