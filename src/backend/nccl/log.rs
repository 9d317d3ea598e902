//! Has NCCL write its log to a pipe, and passes on what the user asked to see of it.
//!
//! No call tells which transport or algorithm NCCL chose. Most subsystems that are turned on write only when
//! ranks connect. TUNING writes for every call, so it is on only where the host's time is not counted.

use std::collections::{BTreeMap, HashSet};
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use rustix::event::{PollFd, PollFlags, poll};

use crate::model::lock;
use crate::sys::environment::{self, variable};
use crate::sys::process::host_name;

const LEVEL: &str = "NCCL_DEBUG";
const FILE: &str = "NCCL_DEBUG_FILE";
const SUBSYSTEMS: &str = "NCCL_DEBUG_SUBSYS";
/// A user's own subsystems may write a new line for each call, long after all that matters here.
const MOST_BYTES: usize = 16 << 20;

/// The user's settings of the log, from before this process changed any.
static USERS: LazyLock<BTreeMap<&str, String>> = LazyLock::new(|| {
    let own = variable("NCCL_CONF_FILE").map(PathBuf::from);
    let files = own.or_else(|| Some(std::env::home_dir()?.join(".nccl.conf"))).into_iter();
    let texts = files.chain(["/etc/nccl.conf".into()]).filter_map(|file| std::fs::read_to_string(file).ok());
    let texts = Vec::from_iter(texts);
    let value = |name: &'static str| {
        let mut lines = texts.iter().flat_map(|text| text.lines());
        let in_file = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        let set = variable(name).map(|value| value.to_string_lossy().into_owned());
        Some((name, set.or(in_file.map(str::to_owned))?))
    };
    [LEVEL, FILE, SUBSYSTEMS].into_iter().filter_map(value).collect()
});

fn users_level_is(levels: &[&str]) -> bool {
    USERS.get(LEVEL).is_some_and(|own| levels.iter().any(|level| own.trim().eq_ignore_ascii_case(level)))
}

fn wants_all() -> bool {
    users_level_is(&["INFO", "ABORT", "TRACE"])
}

pub fn is_wanted() -> bool {
    wants_all() || users_level_is(&["VERSION", "WARN"])
}

struct Heard {
    /// Each different line once.
    text: Vec<u8>,
    known: HashSet<String>,
    /// The line that has not yet ended.
    open_line: Vec<u8>,
    output: Box<dyn Write + Send>,
}

pub struct Log {
    pipe: Arc<(PipeReader, Mutex<Heard>)>,
    end: PipeWriter,
}

impl Log {
    /// `output` is where NCCL would have written. `None` if the user has given the log a file.
    pub fn capture(output: impl Write + Send + 'static) -> Option<Self> {
        let (reader, end) = std::io::pipe().ok().filter(|_| !USERS.contains_key(FILE))?;
        rustix::io::ioctl_fionbio(&reader, true).ok()?;
        let heard = Heard {
            text: Vec::new(),
            known: HashSet::new(),
            open_line: Vec::new(),
            output: Box::new(output),
        };
        let log = Self { pipe: Arc::new((reader, Mutex::new(heard))), end };
        // NCCL falls back to standard output if it cannot open the file.
        std::fs::OpenOptions::new().write(true).open(log.file()).ok()?;
        let pipe = Arc::clone(&log.pipe);
        let relay = move || {
            while drain(&pipe) {
                let _ = poll(&mut [PollFd::new(&pipe.0, PollFlags::IN)], None);
            }
        };
        std::thread::Builder::new().name("nccl log".to_owned()).spawn(relay).ok().map(|_| log)
    }

    /// The log of the NCCL in this process, which reads its variables only once.
    pub fn of_this_process(with_choices: bool) -> Option<&'static Self> {
        static OWN: OnceLock<Option<Log>> = OnceLock::new();
        let open = || {
            let log = Log::capture(std::io::stdout())?;
            log.variables(with_choices).iter().for_each(|(name, value)| environment::set(name, value));
            Some(log)
        };
        OWN.get_or_init(open).as_ref()
    }

    fn file(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.end.as_raw_fd())
    }

    /// What a process needs in order to write here.
    pub fn variables(&self, with_choices: bool) -> Vec<(&'static str, String)> {
        let subsystems = if with_choices { "INIT,ENV,NET,TUNING" } else { "INIT,ENV,NET" };
        let ours = [(LEVEL, "INFO"), (SUBSYSTEMS, subsystems)].into_iter().filter(|_| !wants_all());
        ours.map(|(name, value)| (name, value.to_owned())).chain([(FILE, self.file())]).collect()
    }
}

/// What the NCCL of a process has logged so far, to us or to the user's own file.
pub fn text(log: Option<&Log>, pid: u32) -> String {
    let mut bytes = Vec::new();
    if let Some(Log { pipe, .. }) = log {
        drain(pipe);
        bytes.clone_from(&lock(&pipe.1).text);
    } else if let Some(pattern) = USERS.get(FILE).filter(|pattern| wants_all() && pattern.contains("%p")) {
        // Ranks that share one file overwrite each other's lines.
        let host = host_name();
        let name =
            pattern.replace("%h", host.split('.').next().unwrap_or_default()).replace("%p", &pid.to_string());
        let file = Some(PathBuf::from(name))
            .filter(|name| name.is_file())
            .and_then(|name| std::fs::File::open(name).ok());
        drop(file.map(|file| file.take(MOST_BYTES as u64).read_to_end(&mut bytes)));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Takes all that has been written, and returns whether more may come.
fn drain((reader, heard): &(PipeReader, Mutex<Heard>)) -> bool {
    let (mut reader, heard) = (reader, &mut *lock(heard));
    let is_open = reader.read_to_end(&mut heard.open_line).is_err();
    let whole = heard.open_line.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    let lines = Vec::from_iter(heard.open_line.drain(..whole));
    for line in String::from_utf8_lossy(&lines).split_inclusive('\n') {
        let is_shown = wants_all()
            || is_wanted() && line.contains("CCL version")
            || users_level_is(&["WARN"]) && line.contains(" NCCL WARN ");
        if is_shown {
            let _ = heard.output.write_all(line.as_bytes());
        }
        if heard.text.len() < MOST_BYTES && heard.known.insert(line.to_owned()) {
            heard.text.extend(line.bytes());
        }
    }
    is_open
}

/// NCCL's variables as they now are. Its config files and its plugins set theirs in the process.
pub fn settings() -> BTreeMap<String, String> {
    let mut all =
        crate::job::environment::recorded(&["NCCL_", "OFI_NCCL_", "FI_EFA_", "FI_CXI_", "FI_PROVIDER"]);
    all.retain(|name, _| !name.starts_with(LEVEL) && name != "NCCL_HOSTID");
    all
}
