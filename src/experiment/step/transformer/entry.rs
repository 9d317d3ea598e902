//! The entries of a workload file, as they are built and written.

use std::fmt::Write;
use std::ops::Range;

use crate::model::{Collective, DType, MatmulType, Routing};

/// Groups of `size` ranks that lie `stride` apart, with the stream of their calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Group {
    pub size: usize,
    pub stride: usize,
    /// Calls on any stream but the first run in the background.
    pub stream: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub name: &'static str,
    pub collective: Collective,
    pub elements: usize,
    pub dtype: DType,
    pub group: Group,
    pub routed: Option<Routed>,
}

/// The tokens of an all_to_allv.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Routed {
    pub routing: Routing,
    /// The elements in a token.
    pub width: usize,
    pub is_back: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StageItem {
    Call(Call),
    Send { bytes: usize, dtype: DType, from: Range<usize>, to: Range<usize> },
    Matmul { name: &'static str, sides: [usize; 3], count: usize },
    Wait(&'static str),
    Repeat(usize, Vec<StageItem>),
    On(Vec<Range<usize>>, Vec<StageItem>),
}

impl Group {
    pub fn of(size: usize) -> Self {
        Self { size, stride: 1, stream: 0 }
    }

    /// A group of one rank makes no call.
    pub fn call(
        self,
        name: &'static str,
        collective: Collective,
        elements: usize,
        dtype: DType,
    ) -> Option<Call> {
        (self.size > 1).then_some(Call { name, collective, elements, dtype, group: self, routed: None })
    }
}

/// The kind of parallelism that a call of this name belongs to.
pub fn axis(name: &str) -> &'static str {
    let named = ["fsdp", "dp", "pp", "ep"].into_iter().find(|axis| name.starts_with(axis));
    named.unwrap_or(if name == "tied embedding" { "pp" } else { "tp" })
}

/// Joins the parts, and writes those that follow their like as a repeat.
pub fn folded(parts: impl IntoIterator<Item = Vec<StageItem>>) -> Vec<StageItem> {
    let (mut parts, mut entries) = (parts.into_iter().peekable(), Vec::new());
    while let Some(part) = parts.next() {
        match 1 + std::iter::from_fn(|| parts.next_if_eq(&part)).count() {
            1 => entries.extend(part),
            times => entries.push(StageItem::Repeat(times, part)),
        }
    }
    entries
}

/// The entries as the lines of a TOML list. Without a type for them, the matmuls are left out.
pub fn lines(entries: &[StageItem], matmuls: Option<MatmulType>, depth: usize) -> String {
    let (indent, mut text) = ("  ".repeat(depth), String::new());
    let span = |ranks: &Range<usize>| format!("{}-{}", ranks.start, ranks.end - 1);
    let list = |key: String, entries| {
        let inner = lines(entries, matmuls, depth + 1);
        (!inner.is_empty()).then(|| format!("{key}, step = [\n{inner}{indent}]"))
    };
    for entry in entries {
        let keys = match entry {
            StageItem::Call(call) => Some(call.keys()),
            StageItem::Send { bytes, dtype, from, to } => Some(format!(
                r#"name = "pp", collective = "sendrecv", size = {bytes}, dtype = "{dtype}", from = "{}", to = "{}""#,
                span(from),
                span(to)
            )),
            StageItem::Matmul { name, sides, count } => matmuls.map(|dtype| {
                let repeat = if *count > 1 { format!(", repeat = {count}") } else { String::new() };
                format!(r#"name = "{name}", matmul = {sides:?}, dtype = "{dtype}"{repeat}"#)
            }),
            StageItem::Wait(name) => Some(format!(r#"wait = "{name}""#)),
            StageItem::Repeat(times, entries) => list(format!("repeat = {times}"), entries),
            StageItem::On(ranks, entries) => {
                list(format!(r#"ranks = "{}""#, Vec::from_iter(ranks.iter().map(span)).join(",")), entries)
            }
        };
        if let Some(keys) = keys {
            writeln!(text, "{indent}{{ {keys} }},").expect("a string can always grow");
        }
    }
    text
}

impl Call {
    fn keys(&self) -> String {
        let Self { name, collective, elements, dtype, group: Group { size, stride, stream }, routed } = *self;
        let bytes = elements * dtype.size();
        let keys = [
            Some(format!(
                r#"name = "{name}", collective = "{collective}", size = {bytes}, dtype = "{dtype}""#
            )),
            Some(format!("group_size = {size}")),
            (stride > 1).then(|| format!("group_stride = {stride}")),
            routed.map(|Routed { routing: Routing { skew, experts, top_k, seed }, width, is_back }| {
                format!(
                    "expert_skew = {skew:?}, experts = {}, top_k = {top_k}, seed = {seed}, token_size = {}, \
                     reverse = {is_back}",
                    experts.unwrap_or(size),
                    width * dtype.size()
                )
            }),
            (stream > 0).then(|| format!("stream = {stream}, background = true")),
        ];
        Vec::from_iter(keys.into_iter().flatten()).join(", ")
    }
}
