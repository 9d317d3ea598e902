//! The macro that declares a group of flags, and what the groups share.

use clap::builder::RangedU64ValueParser;

pub const CASES: &str = "What to measure";
pub const METHOD: &str = "How to measure";
pub const OUTPUT: &str = "Output";

pub fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

/// Declares a group of optional flags. A flag's default is written once: `--help` shows it, and the
/// method of the flag's name applies it.
macro_rules! settings {
    ($name:ident; $($(#[doc = $doc:literal])* $(#[arg $arg:tt])+ $field:ident: $type:ty $(= $default:expr)?,)+) => {
        #[derive(Clone, Debug, Default, clap::Args, serde::Serialize, serde::Deserialize)]
        #[command(about = None, long_about = None, allow_negative_numbers = true)]
        pub struct $name {
            $(
                #[arg(help = concat!($($doc),*).trim().to_owned() $(+ &format!(" [default: {}]", $default))?)]
                $(#[arg $arg])+
                pub $field: Option<$type>,
            )+
        }

        impl $name {
            $($(pub fn $field(&self) -> $type {
                self.$field.clone().unwrap_or_else(|| $default)
            })?)+

            pub fn or(self, fallback: Self) -> Self {
                Self { $($field: self.$field.or(fallback.$field),)+ }
            }
        }
    };
}
pub(super) use settings;
