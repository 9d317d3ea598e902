//! `collbench schema`: the JSON Schema of the report, derived from the types that write it.

use crate::io::console;
use crate::model::{REPORT_FORMAT, REPORT_VERSION, Report, Result, exit};
use crate::results::render;

#[derive(Debug, clap::Args)]
pub struct Flags {}

pub fn execute(_flags: Flags) -> Result<u8> {
    let mut schema = schemars::schema_for!(Report).to_value();
    schema["title"] = "collbench report".into();
    schema["properties"]["format"]["const"] = REPORT_FORMAT.into();
    schema["properties"]["version"]["const"] = REPORT_VERSION.into();
    console::print(&render::json(&schema))?;
    Ok(exit::DONE)
}
