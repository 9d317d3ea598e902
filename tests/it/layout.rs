//! The import rule: folders import in one direction, no command imports another, and no files of a folder
//! import each other in a circle.

use std::collections::BTreeMap;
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

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// As in `["io", "text"]`.
fn module(file: &Path) -> Vec<String> {
    let path = file.strip_prefix(root()).unwrap().with_extension("");
    path.iter().map(|name| name.to_str().unwrap().to_owned()).filter(|name| name != "mod").collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The whole path of all that a file names through `crate` or `super`, in its code and in its tests.
fn imports(file: &Path) -> [Vec<Vec<String>>; 2] {
    let text = std::fs::read_to_string(file).unwrap();
    let (code, tests) = text.split_once("\nmod tests {").unwrap_or((&text, ""));
    [(code, module(file)), (tests, [module(file), vec!["tests".into()]].concat())].map(|(text, own)| {
        let mut found = Vec::new();
        let starts = text.match_indices("crate::").chain(text.match_indices("super::"));
        for (at, start) in starts.filter(|(at, _)| !text[..*at].ends_with("::")) {
            let rest = &text[at..];
            let (path, rest) =
                rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap());
            let ups = path.matches("super::").count();
            let base = if start == "crate::" { &[] } else { &own[..own.len() - ups] };
            let list = rest.strip_prefix('{').and_then(|list| list.split(';').next()).unwrap_or("self");
            let whole =
                |last| base.iter().map(String::as_str).chain(words(path).skip(ups.max(1))).chain([last]);
            found.extend(words(list).map(|last| whole(last).map(str::to_owned).collect()));
        }
        found
    })
}

#[test]
fn folders_import_one_way_and_no_command_imports_another() {
    let folders = root().read_dir().unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir());
    assert_eq!(folders.count(), LAYERS.len(), "give a new folder its place in LAYERS");
    for (depth, layer) in LAYERS.iter().enumerate() {
        for file in sources(&root().join(layer)) {
            let own = module(&file);
            for path in imports(&file).concat() {
                let is_below = LAYERS[depth..].contains(&path[0].as_str());
                let is_other_command = *layer == "commands" && path[0] == *layer && path.get(1) != own.get(1);
                assert!(is_below && !is_other_command, "{} imports {}", file.display(), path.join("::"));
            }
        }
    }
}

#[test]
fn the_files_of_a_folder_import_no_circle() {
    let files = sources(&root()).into_iter().filter(|file| !file.ends_with("mod.rs"));
    let mut graph = BTreeMap::new();
    for file in files.filter(|file| module(file).len() > 1 && !module(file).contains(&"tests".into())) {
        let own = module(&file);
        let folder = &own[..own.len() - 1];
        let index = std::fs::read_to_string(file.with_file_name("mod.rs")).unwrap();
        // A folder passes on its files' items with lines such as `pub use case::{Case, Pattern};`.
        let home = |name: &str| {
            let lines = index.split("use ").skip(1).filter_map(|line| line.split(';').next());
            lines.filter(|line| words(line).any(|word| word == name)).find_map(|line| words(line).next())
        };
        let sibling = |path: &Vec<String>| {
            let name = path.strip_prefix(folder)?.first()?;
            let is_file = file.with_file_name(format!("{name}.rs")).exists();
            Some([folder, &[if is_file { name } else { home(name)? }.to_owned()]].concat())
        };
        let siblings =
            Vec::from_iter(imports(&file)[0].iter().filter_map(sibling).filter(|other| *other != own));
        graph.insert(own.clone(), siblings);
    }
    // The one exception: MPI's table of functions is bound through `abi`, which asks two of them first.
    graph.remove(["sys", "mpi", "table"].map(str::to_owned).as_slice());
    // What imports nothing that is left is in no circle.
    while let Some(leaf) =
        graph.keys().find(|file| !graph[*file].iter().any(|other| graph.contains_key(other)))
    {
        graph.remove(&leaf.clone());
    }
    assert!(
        graph.is_empty(),
        "a circle is among {:?}",
        Vec::from_iter(graph.keys().map(|file| file.join("/")))
    );
}
