//! The one routine that keeps secrets out of logs, reports, pages and metrics.
//!
//! A secret is hidden where it is assigned, as in `HF_TOKEN=x`, `--password x`, `Bearer x` or a URL's
//! `user:x@`. Elsewhere it is hidden only if it is long, since a short one would match other text.

use std::ops::Range;
use std::sync::Mutex;

use crate::model::{Report, Warning, lock};

const HIDDEN: &str = "[secret]";
const QUOTES: [char; 2] = ['\'', '"'];
const SHORTEST_KNOWN: usize = 8;

/// These mark a secret only as whole words, because InfiniBand's PKEY and a BYPASS are settings.
const WORDS: &[&str] = &["KEY", "KEYS", "PASS", "AUTH", "OAUTH", "AUTHORIZATION", "JWT"];
/// These mark a secret at the end of a word, which leaves TOKENS and TOKENIZER alone.
const ENDINGS: &[&str] = &[
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "PASSCODE",
    "CREDENTIAL",
    "CREDENTIALS",
    "APIKEY",
    "AUTHKEY",
    "ACCESSKEY",
    "PRIVATEKEY",
    "SECRETKEY",
    "SSHKEY",
];

/// The long secrets that this process was given, longest first.
static KNOWN: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn is_secret_word(word: &str) -> bool {
    let word = word.trim_end_matches(char::is_numeric).to_ascii_uppercase();
    WORDS.contains(&word.as_str()) || ENDINGS.iter().any(|ending| word.ends_with(ending))
}

/// Whether the name says that its value is the secret itself, unlike `AUTH_USER`. PAT counts only
/// here, because NCCL has an algorithm of that name.
fn ends_as_secret(name: &str) -> bool {
    let last = name.rsplit(['_', '-']).next().unwrap_or_default();
    is_secret_word(last) || last.eq_ignore_ascii_case("PAT") || name.ends_with("_PWD")
}

pub fn is_secret(name: &str) -> bool {
    ends_as_secret(name) || name.split(['_', '-']).any(is_secret_word)
}

/// Has `hide` look for the long secrets of this command or assignment wherever they appear.
pub fn learn(text: &str) {
    let mut known = lock(&KNOWN);
    for (span, is_certain) in assigned(text) {
        let value = &text[span];
        if is_certain && value.len() >= SHORTEST_KNOWN && !known.iter().any(|each| each == value) {
            known.push(value.to_owned());
        }
    }
    known.sort_by_key(|value| std::cmp::Reverse(value.len()));
}

/// Learns the secrets among this process's arguments and variables.
pub fn learn_own() {
    std::env::args_os().for_each(|argument| learn(&argument.to_string_lossy()));
    std::env::vars_os().for_each(|(name, value)| learn(&format!("{}={}", name.display(), value.display())));
}

pub fn hide(text: &str) -> String {
    hide_as(text, HIDDEN)
}

/// Numbers the secrets, so that texts which differ only in them stay apart.
pub fn hide_numbered(text: &str, number: usize) -> String {
    hide_as(text, &format!("[secret {number}]"))
}

/// What may be shown of a variable's value.
pub fn hide_value(name: &str, value: &str, number: usize) -> String {
    match is_secret(name) && !value.is_empty() && !is_hidden(value) {
        true => format!("[secret {number}]"),
        false => hide_numbered(value, number),
    }
}

/// Hides the secrets in every text of a report that a user or another program wrote.
pub fn hide_in(report: &mut Report) {
    for (name, value) in report.variant.iter_mut().chain(&mut report.environment) {
        *value = hide_value(name, value, 1);
    }
    let details = report.backends.iter_mut().flat_map(|backend| backend.details.values_mut());
    let cause = report.fault.iter_mut().map(|fault| &mut fault.cause);
    let evidence = report.wrong_data.iter_mut().map(|wrong| &mut wrong.evidence);
    let reasons = report.skipped.iter_mut().map(|skipped| &mut skipped.reason);
    let messages = report.findings.iter_mut().map(|finding| &mut finding.message);
    let config = report.config.values_mut().filter_map(|value| match value {
        serde_json::Value::String(text) => Some(text),
        _ => None,
    });
    let of_results =
        report.results.iter_mut().chain(&mut report.unfinished).flat_map(|each| &mut each.warnings);
    let warnings = report.warnings.iter_mut().chain(of_results).filter_map(|warning| match warning {
        Warning::Other { text } => Some(text),
        _ => None,
    });
    let texts = report.label.iter_mut().chain(warnings).chain(details).chain(cause);
    let texts = texts.chain(messages).chain(evidence).chain(reasons).chain(config);
    texts.for_each(|text| *text = hide(text));
}

fn is_hidden(value: &str) -> bool {
    value.starts_with(HIDDEN.trim_end_matches(']'))
}

fn hide_as(text: &str, stand_in: &str) -> String {
    let (mut hidden, mut copied) = (String::new(), 0);
    for (span, _) in assigned(text) {
        if span.start >= copied {
            hidden.extend([&text[copied..span.start], stand_in]);
        }
        copied = copied.max(span.end);
    }
    hidden += &text[copied..];
    lock(&KNOWN).iter().fold(hidden, |text, secret| text.replace(secret, stand_in))
}

fn is_name_part(each: char) -> bool {
    each.is_ascii_alphanumeric() || "_-".contains(each)
}

/// Where the text assigns secrets, in order, and whether each is certainly the secret itself.
fn assigned(text: &str) -> impl Iterator<Item = (Range<usize>, bool)> {
    text.match_indices(['=', ' ', ':']).filter_map(|(at, separator)| {
        let (before, rest) = (text[..at].strip_suffix('"').unwrap_or(&text[..at]), &text[at + 1..]);
        let (lead, name) = before.split_at(before.trim_end_matches(is_name_part).len());
        let is_json_key = before.len() < at;
        let quote = lead.chars().next_back().filter(|each| QUOTES.contains(each) && !is_json_key);
        let value = match separator {
            ":" if rest.starts_with("//") => credentials(name, &rest[2..])?,
            // A header or a key of JSON, unlike the `PASS:` or `key:` of a sentence.
            ":" if ends_as_secret(name)
                && (is_json_key || name.contains(['-', '_']) || name == "Authorization") =>
            {
                word(rest.trim_start_matches(' '), quote)
            }
            "=" if is_secret(name) => word(rest, quote),
            " " if ["Bearer", "Basic"].contains(&name) && lead.ends_with(": ") => word(rest, None),
            " " if name.starts_with("--") && ends_as_secret(name) => {
                Some(word(rest.trim_start_matches(' '), None)).filter(|value| !value.starts_with('-'))?
            }
            _ => return None,
        };
        // A CACHE_KEY or a SORT_KEY holds plain words.
        let may_be_words = WORDS.iter().any(|word| name.to_ascii_uppercase().ends_with(word))
            && !value.contains(|each: char| each.is_ascii_digit() || each.is_ascii_uppercase());
        let is_certain = (separator != "=" || ends_as_secret(name)) && !may_be_words;
        let start = value.as_ptr().addr() - text.as_ptr().addr();
        (!value.is_empty() && !is_hidden(value)).then(|| (start..start + value.len(), is_certain))
    })
}

/// The `user:password` of a URL. On the web, a token often stands there alone.
fn credentials<'a>(scheme: &str, url: &'a str) -> Option<&'a str> {
    let url = url.split(|each: char| each.is_whitespace() || QUOTES.contains(&each)).next()?;
    let authority = url.split('/').next()?;
    // What is no port is the start of a password with a slash in it.
    let is_cut = !authority.contains(['@', '['])
        && authority.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let (credentials, _) = if is_cut { url } else { authority }.rsplit_once('@')?;
    (credentials.contains(':') || scheme.starts_with("http")).then_some(credentials)
}

/// The value at the start of the text: all up to the `quote` that opened before its name, or else what is
/// quoted, or else all up to a space or the next assignment.
fn word(text: &str, quote: Option<char>) -> &str {
    if let Some(own) = text.chars().next().filter(|each| QUOTES.contains(each) && Some(*each) != quote) {
        return text[1..].split(own).next().unwrap_or_default();
    }
    if let Some((quoted, _)) = quote.and_then(|quote| text.lines().next()?.split_once(quote)) {
        return quoted;
    }
    let is_end = |&(at, each): &(usize, char)| {
        let starts_another = |is_name: fn(char) -> bool| {
            let next = text[at + 1..].split(char::is_whitespace).next().unwrap_or_default();
            next.is_empty() || next.split_once('=').is_some_and(|(name, _)| name.chars().all(is_name))
        };
        match each {
            _ if text[..at].ends_with('\\') => false,
            ',' | ';' => starts_another(|each| is_name_part(each) && !each.is_ascii_lowercase()),
            '&' => starts_another(is_name_part),
            _ => each.is_whitespace() || QUOTES.contains(&each),
        }
    };
    text.char_indices().find(is_end).map_or(text, |(at, _)| &text[..at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_where_it_is_assigned() {
        for (text, hidden) in [
            ("env API_TOKEN='s1 s2' run --password s3", "env API_TOKEN='[secret]' run --password [secret]"),
            ("--export=ALL,HF_TOKEN=s4,X=1", "--export=ALL,HF_TOKEN=[secret],X=1"),
            ("USE_AUTH=1 nice -n 10", "USE_AUTH=[secret] nice -n 10"),
            ("SLURM_JWT=a.b; GITHUB_PAT=é", "SLURM_JWT=[secret]; GITHUB_PAT=[secret]"),
            ("P=http://bob:a@b@proxy:80/x@y", "P=http://[secret]@proxy:80/x@y"),
            ("https://ghp1@host/?api_key=k&page=2", "https://[secret]@host/?api_key=[secret]&page=2"),
            ("-H 'Authorization: Bearer xyz'", "-H 'Authorization: [secret]'"),
            (
                r#""A_TOKEN=x y" B_TOKEN=x\ y C_PASSWORD=a,b=c z"#,
                r#""A_TOKEN=[secret]" B_TOKEN=[secret] C_PASSWORD=[secret] z"#,
            ),
            (
                r#"{"token":"x"} X-Api-Key: y MYSQL_PWD=z"#,
                r#"{"token":"[secret]"} X-Api-Key: [secret] MYSQL_PWD=[secret]"#,
            ),
            ("http://bob:a/b@proxy", "http://[secret]@proxy"),
            ("URL_SECRET=redis://u:p@h", "URL_SECRET=[secret]"),
        ] {
            assert_eq!([hide(text), hide(hidden)], [hidden; 2]);
        }
    }

    #[test]
    fn other_text_is_left_alone() {
        let text = "UCX_IB_PKEY=7 NCCL_PAT_ENABLE=1 NCCL_ALGO=PAT MAX_TOKENS=9 TOKENIZERS_PARALLELISM=false \
                    AUTHOR=x BYPASS=1 ssh://git@host http://host:80/a@b --no-auth --ranks 2 the key is PASS: x key: y PWD=/";
        assert_eq!(hide(text), text);
    }

    #[test]
    fn only_a_long_secret_is_hidden_where_it_is_repeated() {
        learn("A_TOKEN=zq9-long-enough B_TOKEN=10 AUTH_USER=a-user-name SORT_KEY=a-user-name");
        assert_eq!(
            hide("refused zq9-long-enough of a-user-name, 10 times"),
            "refused [secret] of a-user-name, 10 times"
        );
    }
}
