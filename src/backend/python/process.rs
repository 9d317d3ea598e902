//! The worker process, and a socket to it that notices when it dies or freezes.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::Progress;

/// How long an import may keep the job alive merely by running.
const LONGEST_IMPORT: Duration = Duration::from_secs(600);

pub struct Process {
    child: Child,
    socket: UnixStream,
    progress: Arc<Progress>,
    /// How often a busy worker reports, and how often a waiting rank looks at it.
    pub heartbeat: Duration,
    /// This is well under the job's timeout, so that this rank names the cause before all ranks merely time out.
    longest_silence: Duration,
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
            longest_silence: timeout / 2,
            silence: Duration::ZERO,
            cpu_ticks: 0,
            importing_since: Some(Instant::now()),
        })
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
        // A library call that holds the interpreter's lock stops the heartbeat, but uses the CPU.
        if self.has_run() {
            self.silence = Duration::ZERO;
            if self.importing_since.is_some_and(|start| start.elapsed() < LONGEST_IMPORT) {
                self.progress.tick();
            }
        }
        if self.silence > self.longest_silence {
            let (pid, seconds) = (self.child.id(), self.silence.as_secs_f64());
            return Err(io::Error::other(format!(
                "(pid {pid}) is frozen: no sign of life for {seconds:.1} s"
            )));
        }
        Ok(())
    }

    /// Whether the worker has used the CPU since the last look, or is waiting for one.
    fn has_run(&mut self) -> bool {
        let process = procfs::process::Process::new(self.child.id() as i32);
        let Ok(stat) = process.and_then(|process| process.stat()) else { return false };
        let ticks = stat.utime + stat.stime;
        std::mem::replace(&mut self.cpu_ticks, ticks) != ticks || stat.state == 'R'
    }

    /// How a worker whose socket has closed came to end.
    fn ending(&mut self) -> io::Error {
        // The socket closes a moment before the status is there.
        for _ in 0..1000 {
            if let Ok(Some(status)) = self.child.try_wait() {
                return io::Error::other(format!("(pid {}) died ({status})", self.child.id()));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        io::Error::other(format!("(pid {}) closed its socket", self.child.id()))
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
