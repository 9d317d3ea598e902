//! The settings in the forms in which a site gives them to all its users.

use super::libraries::Variables;

pub const MODULE: &str = "tuning.module";

/// A file that a library or its launcher reads by itself.
struct Configuration {
    file: &'static str,
    /// It is written if all the ranks' variables start with this.
    library: &'static str,
    /// It holds the variables that start with this.
    prefix: &'static str,
    line: fn(&str, &str) -> String,
}

const CONFIGURATIONS: [Configuration; 6] = [
    own("openmpi-mca-params.conf", "OMPI_MCA_", parameter),
    // The launcher of Open MPI 5 takes its parameters only from here.
    Configuration { prefix: "PRTE_MCA_", ..own("prte-mca-params.conf", "OMPI_MCA_", parameter) },
    own("mpich.conf", "MPIR_CVAR_", assignment),
    own("mpiexec.conf", "I_MPI_", |name, value| format!("-genv {name} {value}")),
    own("ucc.conf", "UCC_", assignment),
    own("nccl.conf", "NCCL_", assignment),
];

const fn own(file: &'static str, prefix: &'static str, line: fn(&str, &str) -> String) -> Configuration {
    Configuration { file, library: prefix, prefix, line }
}

fn parameter(name: &str, value: &str) -> String {
    format!("{} = {value}", name.split_once("_MCA_").map_or(name, |(_, rest)| rest))
}

fn assignment(name: &str, value: &str) -> String {
    format!("{name}={value}")
}

/// The names of all the files that there may be.
pub fn names() -> impl Iterator<Item = &'static str> {
    [MODULE].into_iter().chain(CONFIGURATIONS.iter().map(|each| each.file))
}

/// A word that Tcl reads as text.
fn tcl(word: &str) -> String {
    let escaped = word.chars().map(|each| match each {
        '"' | '\\' | '$' | '[' | ']' | '{' | '}' => format!("\\{each}"),
        '\n' => "\\n".to_owned(),
        _ => each.to_string(),
    });
    format!("\"{}\"", String::from_iter(escaped))
}

/// Each file's name and text. There is a library's own only if it can hold all that the ranks need.
pub fn files(for_ranks: &Variables, for_launcher: &Variables, comments: &str) -> Vec<(&'static str, String)> {
    let all = || for_ranks.iter().chain(for_launcher);
    let module = all().map(|(name, value)| match value.is_empty() {
        true => format!("unsetenv {name}\n"),
        false => format!("setenv {name} {}\n", tcl(value)),
    });
    let own = CONFIGURATIONS.iter().filter_map(|Configuration { file, library, prefix, line }| {
        let is_word = |value: &str| !value.is_empty() && !value.contains(char::is_whitespace);
        let lines =
            all().filter(|(name, _)| name.starts_with(prefix)).map(|(name, value)| line(name, value) + "\n");
        let lines = String::from_iter(lines);
        let caution = "# Ranks with different settings can hang, so every host must read the same file.\n";
        (!lines.is_empty()
            && for_ranks.iter().all(|(name, value)| name.starts_with(library) && is_word(value)))
        .then(|| (*file, format!("{comments}{caution}{lines}")))
    });
    [(MODULE, format!("#%Module1.0\n{comments}{}", String::from_iter(module)))]
        .into_iter()
        .chain(own)
        .collect()
}

#[test]
fn a_librarys_file_has_all_the_settings_or_is_not_written() {
    let written = |pairs| files(&super::libraries::variables::<2>(pairs), &Vec::new(), "");
    let own = written([("OMPI_MCA_coll_a", "1"), ("OMPI_MCA_coll_b", "2")]);
    assert!(
        own[1].0 == "openmpi-mca-params.conf" && own[1].1.ends_with("\ncoll_a = 1\ncoll_b = 2\n"),
        "{own:?}"
    );
    let module = "#%Module1.0\nsetenv UCC_X \"\\[3\\] \\$a\"\nunsetenv MINE\n";
    assert_eq!(written([("UCC_X", "[3] $a"), ("MINE", "")]), [(MODULE, module.to_owned())]);
}
