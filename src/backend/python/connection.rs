//! Requests to a worker and their answers, with its progress passed on.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::plugin::Plugin;
use super::process::Process;
use super::protocol::{Event, Header, Reply, Request};
use super::version::Version;
use super::{Framework, interpreter};
use crate::backend::nccl::log::Log;
use crate::model::{DeviceKind, Error, Progress, Result};

/// How the libraries say that another rank has gone. They do not say which.
const PEER_TROUBLE: &[&str] = &["by peer", "Broken pipe", "Connection refused", "remote process exited"];
/// How long such an error is held back, so that the rank at fault is heard first.
const PEER_GRACE: Duration = Duration::from_secs(3);

pub struct Connection {
    framework: &'static Framework,
    process: BufReader<Process>,
    progress: Arc<Progress>,
    /// What to add to an error, if the framework is older than any that we support.
    advice: String,
    /// That of the NCCL which a framework on a GPU uses.
    pub log: Option<Log>,
    steps: u64,
    calls: u64,
}

impl Connection {
    /// Starts a worker and imports the framework, whose version is returned too.
    pub fn start(
        framework: &'static Framework,
        device: DeviceKind,
        plugin: Option<Plugin>,
        address: Option<IpAddr>,
        logs_choices: bool,
        progress: Arc<Progress>,
        timeout: Duration,
    ) -> Result<(Self, Version)> {
        let log = (device != DeviceKind::Cpu).then(|| Log::capture(std::io::stderr())).flatten();
        let mut command = interpreter::command(address);
        command.envs(log.iter().flat_map(|log| log.variables(logs_choices)));
        let process = Process::spawn(command, Arc::clone(&progress), timeout)
            .map_err(|error| framework.unavailable(&format!("cannot be started: {error}")))?;
        let heartbeat_seconds = process.heartbeat.as_secs_f64();
        let mut connection = Self {
            framework,
            process: BufReader::new(process),
            progress,
            advice: String::new(),
            log,
            steps: 0,
            calls: 0,
        };
        connection.send(interpreter::sources().as_bytes())?;
        let Framework { name, package, module, oldest, .. } = *framework;
        let version: Version = connection.ask(&Request::Import { package })?;
        if version.is_before(oldest) {
            connection.advice = format!(
                "; {name} {} is too old: collbench supports {oldest} and later, so run `pip install --upgrade {package}`",
                version.0
            );
        }
        connection.ask::<()>(&Request::Load { module, device, heartbeat_seconds, plugin })?;
        connection.process.get_mut().importing_since = None;
        Ok((connection, version))
    }

    pub fn pid(&self) -> u32 {
        self.process.get_ref().pid()
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.ask_with(request, &[])
    }

    pub fn ask_with<T: DeserializeOwned>(&mut self, request: &Request, payload: &[u8]) -> Result<T> {
        let header = Header { request, payload_bytes: payload.len() };
        let mut line = serde_json::to_vec(&header).map_err(|error| Error::failure(error.to_string()))?;
        line.push(b'\n');
        self.send(&line)?;
        self.send(payload)?;
        loop {
            line.clear();
            self.process.read_until(b'\n', &mut line).map_err(|error| self.lost(error))?;
            let reply: Reply<T> = serde_json::from_slice(&line)
                .map_err(|error| self.lost(format!("sent nonsense: {error}")))?;
            if (reply.steps, reply.calls) != (self.steps, self.calls) {
                self.progress.enter_calls(reply.calls.saturating_sub(self.calls));
                (self.steps, self.calls) = (reply.steps, reply.calls);
            }
            self.progress.set_location(reply.location);
            match reply.event {
                Event::Alive if self.progress.is_cancelled() => {
                    return Err(self.lost("was abandoned, as the job has failed"));
                }
                Event::Alive => {}
                Event::Done(value) => {
                    self.progress.tick();
                    return Ok(value);
                }
                Event::Failed { missing_module: Some(module), .. } if self.advice.is_empty() => {
                    return Err(self.framework.unavailable(&format!("has no module named {module}")));
                }
                Event::Failed { cause, .. } => return Err(self.raised(&cause)),
            }
        }
    }

    /// The data that follows an answer.
    pub fn receive(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.process.read_exact(bytes).map_err(|error| self.lost(error))
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.process.get_mut().write_all(bytes).map_err(|error| self.lost(error))
    }

    fn lost(&self, what: impl std::fmt::Display) -> Error {
        match self.process.get_ref().importing_since {
            Some(_) => self.framework.unavailable(&format!("{what} while starting")),
            None => Error::failure(format!("the {} worker {what}", self.framework.name)),
        }
    }

    fn raised(&self, cause: &str) -> Error {
        if PEER_TROUBLE.iter().any(|sign| cause.contains(sign)) {
            let start = Instant::now();
            while !self.progress.is_cancelled() && start.elapsed() < PEER_GRACE {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        Error::failure(format!("the {} worker raised {cause}{}", self.framework.name, self.advice))
    }
}
