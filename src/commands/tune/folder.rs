//! The folder of `--out`: `tuning.env`, and what an earlier `tune` left there.

use std::path::{Path, PathBuf};

use super::delivery::{self, Delivery};
use super::libraries::Variables;
use super::site;
use super::tuning::Tuning;
use crate::io::{files, secrets, text};
use crate::model::{Error, Promise, Promises, Result, stable_hash};

pub const SETTINGS: &str = "tuning.env";
pub const PAGE: &str = "tuning.html";
pub const TITLE: &str = "These settings are from collbench tune.";
/// The last line of the settings starts with this. It has a checksum of the lines above, and the [`Tuning`].
const RECORD: &str = "# For the next collbench tune into this folder: ";
const LARGEST_BYTES: u64 = 1 << 24;

/// What the folder holds before this run.
pub enum Earlier {
    Nothing,
    Settings(Tuning),
    /// Settings that were edited, that an older version wrote, or that are for another library.
    Foreign,
}

impl Earlier {
    pub fn read(folder: &Path) -> Result<Self> {
        let is_another = |file: &PathBuf| {
            file.exists() && !files::read_text(file, LARGEST_BYTES).is_ok_and(|text| text.contains(TITLE))
        };
        if let Some(file) = site::names().map(|name| folder.join(name)).find(is_another) {
            return Err(Error::usage(format!(
                "{} is not from tune, which would replace it; choose another --out",
                file.display()
            )));
        }
        let path = folder.join(SETTINGS);
        let text = if path.exists() { files::read_text(&path, LARGEST_BYTES)? } else { String::new() };
        let recorded = || {
            let (above, record) = text.rsplit_once(RECORD)?;
            let (checksum, tuning) = serde_json::from_str::<(u64, Tuning)>(record).ok()?;
            (checksum == stable_hash(above.bytes())).then_some(tuning)
        };
        let sets_nothing = text.lines().all(|line| line.trim().is_empty() || line.starts_with('#'));
        Ok(if sets_nothing { Self::Nothing } else { recorded().map_or(Self::Foreign, Self::Settings) })
    }

    /// Fails if the earlier settings rest on a promise that is no longer made.
    pub fn check_promises(&self, folder: &Path, assumed: &Promises) -> Result<()> {
        match self {
            Self::Settings(earlier) if !earlier.assumed.is_subset(assumed) => Err(Error::usage(format!(
                "{} was made with {}; give that again to add to it, or choose another --out",
                folder.join(SETTINGS).display(),
                Promise::flag(&earlier.assumed)
            ))),
            _ => Ok(()),
        }
    }

    /// Fails if settings for one `program` alone would meet any others. Those of a site have none.
    pub fn check_program(&self, folder: &Path, program: Option<&str>) -> Result<()> {
        let earlier = match self {
            Self::Nothing => return Ok(()),
            Self::Settings(earlier) => earlier.program.as_deref(),
            Self::Foreign => None,
        };
        let [theirs, ours] = [earlier, program]
            .map(|name| name.map_or("every program".to_owned(), |name| format!("`{name}` only")));
        match earlier == program {
            true => Ok(()),
            false => Err(Error::usage(format!(
                "{} is for {theirs}, and these settings would be for {ours}; choose another --out",
                folder.join(SETTINGS).display()
            ))),
        }
    }

    /// Copies the files to a new subfolder, unless they set nothing.
    pub fn keep_a_copy(&self, folder: &Path, absolute: &Path) -> Result<Option<PathBuf>> {
        if matches!(self, Self::Nothing) {
            return Ok(None);
        }
        let copy = (1..).map(|number| folder.join(format!("earlier-{number}"))).find(|path| !path.exists());
        let copy = copy.expect("the numbers are endless");
        files::create_folder(&copy)?;
        for name in [SETTINGS, PAGE]
            .into_iter()
            .chain(delivery::FILES)
            .chain(site::names())
            .filter(|name| folder.join(name).exists())
        {
            std::fs::copy(folder.join(name), copy.join(name))
                .map_err(|error| files::cannot_write(&copy, &error))?;
        }
        // The copy names its own files, since the folder's are about to be replaced.
        let (old, new) = (absolute, absolute.join(copy.file_name().unwrap_or_default()));
        for file in [SETTINGS]
            .into_iter()
            .chain(site::names())
            .map(|name| copy.join(name))
            .filter(|file| file.exists())
        {
            let mut text = files::read_text(&file, LARGEST_BYTES)?;
            for name in delivery::FILES {
                text = text
                    .replace(&old.join(name).display().to_string(), &new.join(name).display().to_string());
            }
            files::write(&file, text.as_bytes())?;
        }
        Ok(Some(copy))
    }
}

/// The lines that set the variables in a shell.
pub fn exports(variables: &Variables) -> impl Iterator<Item = String> {
    variables.iter().map(|(name, value)| match value.is_empty() {
        true => format!("unset {name}"),
        false => format!("export {name}={}", text::shell(value)),
    })
}

pub fn write_files(folder: &Path, delivery: &Delivery) -> Result<()> {
    delivery.files.iter().try_for_each(|(name, text)| files::write(&folder.join(name), text.as_bytes()))
}

fn has_secret(delivery: &Delivery) -> bool {
    delivery.variables().iter().any(|(name, value)| secrets::hide_value(name, value, 1) != *value)
}

/// The same settings for a site's users. There are none of settings for one program, or of a secret.
pub fn site_files(tuning: &Tuning, delivery: &Delivery, comments: &str) -> Vec<(&'static str, String)> {
    let is_for_all = !tuning.is_empty() && tuning.program.is_none() && !has_secret(delivery);
    if is_for_all { site::files(&delivery.for_ranks, &delivery.for_launcher, comments) } else { Vec::new() }
}

/// Writes `tuning.env` after the files that it names, and then removes those that it no longer does.
pub fn write(folder: &Path, tuning: &Tuning, delivery: &Delivery, comments: &[String]) -> Result<()> {
    write_files(folder, delivery)?;
    // In Tcl, a backslash would carry a comment over the next line.
    let comments = String::from_iter(
        comments.iter().map(|line| format!("# {}\n", text::plain(line).trim_end_matches('\\'))),
    );
    let mut text =
        comments.clone() + &String::from_iter(exports(&delivery.variables()).map(|line| line + "\n"));
    if !tuning.is_empty() {
        text += &format!("{RECORD}{}\n", serde_json::json!((stable_hash(text.bytes()), tuning)));
    }
    (if has_secret(delivery) { files::write_private } else { files::write })(
        &folder.join(SETTINGS),
        text.as_bytes(),
    )?;
    let for_site = site_files(tuning, delivery, &comments);
    for_site.iter().try_for_each(|(name, text)| files::write(&folder.join(name), text.as_bytes()))?;
    let is_unused = |name: &&str| delivery.files.iter().chain(&for_site).all(|(used, _)| used != name);
    for name in delivery::FILES.into_iter().chain(site::names()).filter(is_unused) {
        let _ = std::fs::remove_file(folder.join(name));
    }
    Ok(())
}

#[test]
fn a_copy_names_its_own_files() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, rules_file) = (folder.path(), Some("0".to_owned()));
    let delivery =
        Delivery::new(&super::libraries::Written { variables: Vec::new(), rules_file }, folder, true);
    write(folder, &Tuning::default(), &delivery, &[]).unwrap();
    let copy = Earlier::read(folder).unwrap().keep_a_copy(folder, folder).unwrap().unwrap();
    let text = std::fs::read_to_string(copy.join(SETTINGS)).unwrap();
    assert!(text.lines().count() == 4 && text.lines().all(|line| line.contains("/earlier-1/")), "{text}");
    assert!(delivery::FILES.iter().all(|name| copy.join(name).exists()));
}
