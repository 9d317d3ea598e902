//! Reads collbench's reports, and turns other tools' output into reports.

mod foreign;
mod report;

use std::path::{Path, PathBuf};

use crate::model::{Collective, DType, Error, Report, Result};
use crate::results::console;
use crate::results::files::cannot_read;
pub use crate::results::files::read_text;

const MAX_FILE_BYTES: u64 = 256 << 20;
const EMPTY: &str = "the file is empty";
const UNRECOGNISED: &str = "not a collbench report, nor output of nccl-tests, OSU, IMB, PARAM or FB5";

/// What a foreign file may omit. Whatever the file does state wins.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "For other tools' files that do not say")]
pub struct Hints {
    /// The collective that was measured
    #[arg(long, value_name = "NAME")]
    pub collective: Option<Collective>,
    /// The number of ranks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub world_size: Option<u32>,
    /// The element type
    #[arg(long, value_name = "TYPE")]
    pub dtype: Option<DType>,
    /// The backend that PARAM or the FB5 driver used
    #[arg(long, value_name = "NAME")]
    pub backend: Option<String>,
}

/// The reports that one PATH argument holds: a report, a folder of them, or another tool's output.
pub struct Loaded {
    pub path: PathBuf,
    pub reports: Vec<Report>,
}

/// Every `Loaded` holds at least one report. A folder is read in name order, without its subfolders.
pub fn load(paths: &[PathBuf], hints: &Hints) -> Result<Vec<Loaded>> {
    let load_one = |path: &PathBuf| {
        let reports = if path.is_dir() {
            load_folder(path, hints)?
        } else {
            let is_empty = || path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
            let unknown =
                || Error::usage(if is_empty() { EMPTY } else { UNRECOGNISED }).context(path.display());
            load_file(path, hints)?.ok_or_else(unknown)?
        };
        Ok(Loaded { path: path.clone(), reports })
    };
    paths.iter().map(load_one).collect()
}

fn load_folder(folder: &Path, hints: &Hints) -> Result<Vec<Report>> {
    let unreadable = |error| cannot_read(folder, &error);
    let mut files = Vec::new();
    for entry in folder.read_dir().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        // Hidden files include reports that are still being written.
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path().is_file() {
            files.push(entry.path());
        }
    }
    files.sort();
    let mut reports = Vec::new();
    for file in files {
        match load_file(&file, hints)? {
            Some(found) => reports.extend(found),
            None => console::tell(format_args!("passing over {}: {UNRECOGNISED}", file.display())),
        }
    }
    if reports.is_empty() {
        let folder = folder.display();
        return Err(Error::usage(format!("{folder} holds no reports; write some with --json {folder}")));
    }
    Ok(reports)
}

/// `None` if the file is in no format that we know.
fn load_file(path: &Path, hints: &Hints) -> Result<Option<Vec<Report>>> {
    let text = read_text(path, MAX_FILE_BYTES)?;
    let named_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let parsed = match parse(&text, hints) {
        Ok(None) if named_json && text.trim().is_empty() => Err(Error::usage(EMPTY)),
        // It may be a report that was cut off before its format field.
        Ok(None) if named_json => serde_json::from_str::<serde_json::Value>(&text)
            .map(|_| None)
            .map_err(|error| report::json_error(&error)),
        parsed => parsed,
    };
    parsed.map_err(|error| error.context(path.display()))
}

/// `None` if the text is in no format that we know.
pub fn parse(text: &str, hints: &Hints) -> Result<Option<Vec<Report>>> {
    match report::parse(text)? {
        None => foreign::parse(text, hints),
        reports => Ok(reports),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Every fixture, and one of our own reports, cut into words with the spaces kept.
    fn seeds() -> Vec<Vec<String>> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/import");
        let files =
            folder.read_dir().unwrap().map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap());
        let mut texts: Vec<_> = files.collect();
        texts.sort();
        texts.push(serde_json::to_string_pretty(&parse(&texts[0], &hints(4)).unwrap()).unwrap());
        texts.iter().map(|text| text.split_inclusive([' ', '\n']).map(str::to_owned).collect()).collect()
    }

    fn hints(world_size: u32) -> Hints {
        Hints { collective: Some(Collective::AllToAll), world_size: Some(world_size), ..Hints::default() }
    }

    const HOSTILE: &[&str] = &[
        "",
        "\n",
        "0 ",
        "-1 ",
        "nan ",
        "inf ",
        "1e308 ",
        "1e-320 ",
        "18446744073709551615 ",
        "18446744073709551615, ",
        "é",
        "[",
        "\u{1b}",
        "# ",
        "time ",
        " NCCL ",
        "<stdout>:",
        "null, ",
    ];

    #[test]
    fn no_damage_makes_a_parser_panic_or_write_an_unreadable_report() {
        let seeds = seeds();
        let config = ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        };
        let edits =
            prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(HOSTILE)), 0..12);
        proptest!(config, |(seed in 0..seeds.len(), edits in edits, kept in 0.0..3.0, ranks in 1..5u32)| {
            let mut words: Vec<&str> = seeds[seed].iter().map(String::as_str).filter(|&word| word != " ").collect();
            for (place, word) in edits {
                *place.get_mut(&mut words) = word;
            }
            let text = words.concat();
            let text = &text[..text.floor_char_boundary((text.len() as f64 * kept) as usize)];
            if let Ok(Some(reports)) = parse(text, &hints(ranks)) {
                let saved = serde_json::to_string(&reports).unwrap();
                prop_assert_eq!(report::parse(&saved), Ok(Some(reports)));
            }
        });
    }
}
