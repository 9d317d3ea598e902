//! Reads a history: folders of reports and logs, with their subfolders.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Hints, Loaded, load_file, visible_entries};
use crate::io::{console, text, time};
use crate::model::Result;

/// One `Loaded` per file. A history gathers all sorts of things over the years, so a file inside a
/// folder that cannot be used is named and passed over, and the result may be empty.
pub fn load_history(paths: &[PathBuf], hints: &Hints) -> Result<Vec<Loaded>> {
    let (mut loaded, mut unknown, mut dated) = (Vec::new(), Vec::new(), Vec::new());
    let mut keep = |mut file: Loaded| {
        for report in &mut file.reports {
            if time::started(report).is_none()
                && let Some(date) = time::date_in(&file.path)
            {
                super::set_start(report, date);
                dated.push(file.path.display().to_string());
            }
            // These are most of a report's size, and a history has no use for them.
            for result in &mut report.results {
                (result.histogram, result.samples_us, result.rank_mean_us) = (None, None, Vec::new());
            }
        }
        loaded.push(file);
    };
    let mut visited = HashSet::new();
    for path in paths {
        if !path.is_dir() {
            super::load(std::slice::from_ref(path), hints)?.into_iter().for_each(&mut keep);
            continue;
        }
        for path in files_below(path, &mut visited)? {
            match load_file(&path, hints) {
                Ok(Some(reports)) => keep(Loaded { path, reports }),
                Ok(None) => unknown.push(path.display().to_string()),
                Err(error) => console::tell(text::plain(&format!("passing over {error}"))),
            }
        }
    }
    super::pass_over(&unknown);
    if !dated.is_empty() {
        console::tell(text::plain(&format!("taking the date from the path of {}", text::some_of(dated))));
    }
    Ok(loaded)
}

/// The files in name order. A folder that links lead to more than once is read once.
pub fn files_below(root: &Path, visited: &mut HashSet<PathBuf>) -> Result<Vec<PathBuf>> {
    let (mut files, mut folders) = (Vec::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        if visited.insert(folder.canonicalize().unwrap_or_else(|_| folder.clone())) {
            let entries = visible_entries(&folder)?;
            // A real folder goes before a link such as `latest`, since its name may hold the date.
            let (links, real): (Vec<_>, Vec<_>) =
                entries.iter().filter(|path| path.is_dir()).partition(|path| path.is_symlink());
            folders.splice(0..0, links.into_iter().cloned());
            folders.extend(real.into_iter().cloned());
            files.extend(entries.into_iter().filter(|path| path.is_file()));
        }
    }
    files.sort();
    Ok(files)
}
