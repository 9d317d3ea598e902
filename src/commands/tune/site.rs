//! The settings in the forms in which a site gives them to all its users.

use super::libraries::Variables;

pub const MODULE: &str = "tuning.module";

/// A file that a library reads by itself.
struct Configuration {
    file: &'static str,
    /// It can hold the variables that start with one of these.
    prefixes: &'static [&'static str],
    line: fn(&str, &str) -> String,
}

const CONFIGURATIONS: [Configuration; 5] = [
    Configuration {
        file: "openmpi-mca-params.conf",
        prefixes: &["OMPI_MCA_", "PRTE_MCA_"],
        line: |name, value| format!("{} = {value}", &name["OMPI_MCA_".len()..]),
    },
    Configuration { file: "mpich.conf", prefixes: &["MPIR_CVAR_"], line: assignment },
    Configuration {
        file: "mpiexec.conf",
        prefixes: &["I_MPI_"],
        line: |name, value| format!("-genv {name} {value}"),
    },
    Configuration { file: "ucc.conf", prefixes: &["UCC_"], line: assignment },
    Configuration { file: "nccl.conf", prefixes: &["NCCL_"], line: assignment },
];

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
    let own = CONFIGURATIONS.iter().filter_map(|Configuration { file, prefixes, line }| {
        let belongs = |(name, _): &&(String, String)| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let is_word = |value: &str| !value.is_empty() && !value.contains(char::is_whitespace);
        let lines = all().filter(belongs).map(|(name, value)| line(name, value) + "\n");
        let caution = "# Ranks with different settings can hang, so every host must read the same file.\n";
        (!for_ranks.is_empty() && for_ranks.iter().all(|each| belongs(&each) && is_word(&each.1)))
            .then(|| (*file, format!("{comments}{caution}{}", String::from_iter(lines))))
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
