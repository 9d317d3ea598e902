//! Private items that the benches and fuzzers need. Not part of the public API.

pub use crate::model::{DType, ReduceOp};
pub use crate::sys::buffer::HostBuffer;
pub use crate::sys::cache::copy_past_cache;
pub use crate::sys::reduce::Reducer;

/// Each function must return, whatever its input.
pub mod fuzz {
    pub use crate::backend::native::store::fuzz::stores;
    pub use crate::backend::native::transport::socket::fuzz::gloo;
    pub use crate::experiment::replay::fuzz::traces;
    pub use crate::experiment::spec::fuzz::configs;
    pub use crate::job::control::fuzz::control;
    pub use crate::job::launcher::fuzz::launchers;
    use crate::model::Collective;
    use crate::results::analysis::compare::{Comparison, Input};
    use crate::results::import::{self, Hints};
    use crate::results::render::{self, Format};

    /// Whatever can be read can also be printed, saved and read again.
    pub fn reports(text: &str) {
        let hints = Hints { collective: Some(Collective::AllToAll), world_size: Some(4), ..Hints::default() };
        let Ok(Some(reports)) = import::parse(text, &hints) else { return };
        let inputs = [Input { path: String::new(), reports: &reports }];
        render::reports(&inputs, Format::ALL[text.len() % Format::ALL.len()]);
        render::comparison(&Comparison::new(&inputs, &[]), Format::Table);
        assert!(matches!(import::parse(&render::json(&reports), &hints), Ok(Some(_))));
    }
}
