//! Private items that the benches and fuzzers need. Not part of the public API.

pub use crate::model::{DType, Pages, ReduceOp};
pub use crate::sys::buffer::HostBuffer;
pub use crate::sys::cache::copy_past_cache;
pub use crate::sys::reduce::Reducer;
pub use crate::sys::shared::{BufferLocator, read_process};

/// Each function must return, whatever its input.
pub mod fuzz {
    pub use crate::backend::native::store::fuzz::stores;
    pub use crate::backend::native::transport::socket::fuzz::gloo;
    pub use crate::experiment::spec::fuzz::configs;
    pub use crate::experiment::step::fuzz::traces;
    pub use crate::job::control::fuzz::control;
    pub use crate::job::launcher::fuzz::launchers;
    use crate::model::Collective;
    use crate::results::analysis::compare::{Comparison, Input};
    use crate::results::import::{self, Hints};
    use crate::results::render::{self, Format, Style};

    /// Whatever can be read can also be printed, saved and read again.
    pub fn reports(text: &str) {
        // The length chooses the flags and the file's name, so that inference is reached too.
        let (collective, world_size) = ((text.len() % 3 == 1).then_some(Collective::AllToAll), Some(4));
        let hints =
            Hints { collective, world_size: world_size.filter(|_| text.len() % 5 > 1), ..Hints::default() };
        let name = ["", "1-000-tcp-all_reduce-8.log"][text.len() % 2];
        let Ok(Some(reports)) = import::parse(text, name, &hints) else { return };
        let inputs = [Input { path: String::new(), reports: &reports }];
        render::reports(
            &inputs,
            Style { format: Format::ALL[text.len() % Format::ALL.len()], details: true },
        );
        render::comparison(&Comparison::new(&inputs, &[]), Style { format: Format::Table, details: true });
        assert!(matches!(import::parse(&render::json(&reports), name, &hints), Ok(Some(_))));
    }
}
