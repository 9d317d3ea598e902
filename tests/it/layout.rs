//! The folders of `src/` import in one direction only.

use std::path::{Path, PathBuf};

/// Each folder may import only from itself and from those after it.
const LAYERS: [&str; 12] = [
    "cli",
    "commands",
    "series",
    "experiment",
    "trace",
    "measure",
    "backend",
    "job",
    "results",
    "io",
    "sys",
    "model",
];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|ending| ending == "rs")).collect()
}

#[test]
fn imports_point_one_way() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let folders = root.read_dir().unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir());
    assert_eq!(folders.count(), LAYERS.len(), "give a new folder its place in LAYERS");
    for (depth, layer) in LAYERS.iter().enumerate() {
        for file in sources(&root.join(layer)) {
            let text = std::fs::read_to_string(&file).unwrap();
            for path in text.split("crate::").skip(1) {
                let target = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                assert!(LAYERS[depth..].contains(&target), "{} imports crate::{target}", file.display());
            }
            let way_out = "super::".repeat(file.strip_prefix(&root).unwrap().iter().count());
            assert!(!text.contains(&way_out), "{} leaves its folder through super", file.display());
        }
    }
}
