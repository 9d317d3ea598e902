//! The worker process, and a socket to it that notices when it dies or freezes.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::interpreter::PYTHON_TOO_OLD;
use crate::model::Progress;

/// How long an import may keep the job alive merely by running.
const LONGEST_IMPORT: Duration = Duration::from_secs(600);

pub struct Process {
    child: Child,
    socket: UnixStream,
    progress: Arc<Progress>,
    /// How often a busy worker reports, and how often a waiting rank looks at it.
    pub heartbeat: Duration,
    timeout: Duration,
    /// The silence is summed over waits, so that time during which the whole job was suspended does not count.
    silence: Duration,
    cpu_ticks: u64,
    /// This is set while the framework is imported, when the worker sends no heartbeat.
    pub importing_since: Option<Instant>,
}

impl Process {
    /// The worker dies with the calling thread.
    pub fn spawn(mut command: Command, progress: Arc<Progress>, timeout: Duration) -> io::Result<Self> {
        let heartbeat = (timeout / 32).clamp(Duration::from_millis(10), Duration::from_millis(500));
        let (socket, workers_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(heartbeat))?;
        socket.set_write_timeout(Some(heartbeat))?;
        let child = command.stdin(OwnedFd::from(workers_end)).spawn()?;
        Ok(Self {
            child,
            socket,
            progress,
            heartbeat,
            timeout,
            silence: Duration::ZERO,
            cpu_ticks: 0,
            importing_since: Some(Instant::now()),
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Repeats a transfer that times out for as long as the worker shows life.
    fn transfer(&mut self, mut attempt: impl FnMut(&UnixStream) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            match attempt(&self.socket) {
                Ok(bytes) if bytes > 0 => {
                    self.silence = Duration::ZERO;
                    return Ok(bytes);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.check_on_worker()?,
                _ => return Err(self.ending()),
            }
        }
    }

    fn check_on_worker(&mut self) -> io::Result<()> {
        if self.child.try_wait()?.is_some() {
            return Err(self.ending());
        }
        if self.progress.is_cancelled() {
            return Err(io::Error::other("was abandoned, as the job has failed"));
        }
        self.silence += self.heartbeat;
        let stat = procfs::process::Process::new(self.pid() as i32).and_then(|process| process.stat());
        let (state, cpu_ticks) =
            stat.map_or(('?', self.cpu_ticks), |stat| (stat.state, stat.utime + stat.stime));
        // A library call that holds the interpreter's lock stops the heartbeat, but uses the CPU.
        if std::mem::replace(&mut self.cpu_ticks, cpu_ticks) != cpu_ticks || state == 'R' {
            self.silence = Duration::ZERO;
            if self.importing_since.is_some_and(|start| start.elapsed() < LONGEST_IMPORT) {
                self.progress.tick();
            }
        }
        // A worker that is starting may sleep for long, on a slow file system or in a library. One that
        // has been stopped gets no such allowance.
        let allowed = if state == 'T' { self.timeout } else { self.progress.allowance(self.timeout) };
        // At half the limit, this rank names the cause before all ranks merely time out.
        if self.silence > allowed / 2 {
            let (pid, seconds) = (self.pid(), self.silence.as_secs_f64());
            return Err(io::Error::other(format!(
                "(pid {pid}) is frozen: no sign of life for {seconds:.1} s"
            )));
        }
        Ok(())
    }

    /// How a worker whose socket has closed came to end.
    fn ending(&mut self) -> io::Error {
        // The socket closes a moment before the status is there.
        for _ in 0..1000 {
            if let Ok(Some(status)) = self.child.try_wait() {
                return io::Error::other(match status.code() {
                    Some(PYTHON_TOO_OLD) if self.importing_since.is_some() => {
                        "was found to be older than Python 3.10".to_owned()
                    }
                    _ => format!("(pid {}) died ({status})", self.pid()),
                });
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        io::Error::other(format!("(pid {}) closed its socket", self.pid()))
    }
}

impl Read for Process {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.transfer(|mut socket| socket.read(bytes))
    }
}

impl Write for Process {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.transfer(|mut socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
