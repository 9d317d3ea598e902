//! When a launch started, from a report, a log, a path or a flag.

use std::path::Path;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Utc};

use crate::model::Report;

pub type Time = DateTime<Utc>;

/// Takes a date, or a date and a time of day. Without a zone it is UTC.
pub fn parse(text: &str) -> Result<Time, String> {
    let text = text.trim().trim_end_matches("UTC").trim_end().to_ascii_uppercase().replacen(' ', "T", 1);
    let is_iso = text.as_bytes().get(4) == Some(&b'-');
    let zoned =
        ["%FT%T%.f%#z", "%FT%R%#z"].iter().find_map(|form| DateTime::parse_from_str(&text, form).ok());
    let plain =
        || ["%FT%T%.f", "%FT%R"].iter().find_map(|form| NaiveDateTime::parse_from_str(&text, form).ok());
    let day = || Some(NaiveDate::parse_from_str(&text, "%F").ok()?.and_time(NaiveTime::MIN));
    let time = zoned.map(|time| time.to_utc()).or_else(|| Some(plain().or_else(day)?.and_utc()));
    time.filter(|_| is_iso).ok_or_else(|| {
        "give a date such as 2026-03-01, or a time such as 2026-03-01T02:00:00Z or 2026-03-01T03:00+01:00"
            .into()
    })
}

/// The form that reports use.
pub fn rfc3339(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

pub fn started(report: &Report) -> Option<Time> {
    let stated = report.started_at.as_deref().and_then(|text| parse(text).ok());
    stated.or_else(|| Time::from_timestamp_millis(report.results.first()?.started_unix_ms? as i64))
}

/// The last date that a path holds, as in `logs/2026-03-01/all_reduce.log`.
pub fn date_in(path: &Path) -> Option<Time> {
    let is_date = |bytes: &&[u8]| {
        bytes.iter().zip(b"0000-00-00").all(|(a, b)| a == b || a.is_ascii_digit() && *b == b'0')
    };
    let mut dates = path.as_os_str().as_encoded_bytes().windows(10).rev().filter(is_date);
    dates.find_map(|date| parse(str::from_utf8(date).ok()?).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_ways_to_write_a_time_agree() {
        let forms = [
            "2026-03-01T02:00:00Z",
            "2026-03-01t02:00:00.000z",
            " 2026-03-01 02:00 ",
            "2026-03-01 02:00:00 UTC",
            "2026-03-01T03:00+01:00",
            "2026-02-28 21:00:00 -0500",
        ];
        for text in forms {
            assert_eq!(parse(text).map(rfc3339).as_deref(), Ok(forms[0]), "{text}");
        }
        assert!(
            ["01/03/2026", "01-03-26", "2026-02-30", "", "2026-03-01 02:00 CET"]
                .iter()
                .all(|t| parse(t).is_err())
        );
    }

    #[test]
    fn a_path_gives_its_last_date() {
        let date = |path| date_in(Path::new(path)).map(rfc3339);
        assert_eq!(date("2025-01-01/nccl-2026-03-01_a.log").as_deref(), Some("2026-03-01T00:00:00Z"));
        assert_eq!(date("slurm-20260301.out"), None);
    }
}
