//! Asks the driver through a child process. A call into a sick driver cannot be cancelled, and holds
//! locks that would stop every later one, so only a new process recovers from it.
//!
//! For each [`Question`] on its standard input, the child writes a [`Sample`] as a line of JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use gpu_mem_limits::kernel_cap::inspect::{self, Inspection};
use gpu_mem_model::node::cards::{Card, Maker};
use gpu_mem_state::records::NodeFolder;
use gpu_mem_vendor::{Driver, ProcessUse};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

/// The subcommand by which this program runs [`serve_samples`].
pub const SAMPLER_COMMAND: &str = "serve-samples";

/// How long an answer may take. It doubles after each hang, up to `DriverTimeout`, in case the
/// driver is only slow.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
/// A session in which no card answers may go on failing after its cause, such as a reloaded driver.
const RENEW_FAILING_AFTER: Duration = Duration::from_secs(5);
/// A child that is stuck in the kernel outlives SIGKILL. With this many, no more are started.
const MOST_STUCK: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    Processes,
    ProcessesAndCaps,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub processes: Vec<ProcessUse>,
    /// The cards that answered, by UUID, with the bytes that the driver can give out of each.
    pub cards: BTreeMap<String, Option<u64>>,
    pub errors: Vec<String>,
    pub caps: Vec<Inspection>,
    has_silent_driver: bool,
}

/// Only those of the cards that the node offers, so that a card for a display is left alone.
fn makers(node: &NodeFolder) -> BTreeSet<Maker> {
    let Some(loaded) = node.loaded() else {
        return [Maker::default()].into();
    };
    // Such a card is Intel's. Any other that no driver knew may be of a driver that has come up since.
    let has_no_listing = |card: &Card| {
        card.uuid.is_none()
            && card
                .files
                .iter()
                .any(|file| file.path.starts_with("/dev/dri/"))
    };
    let cards = loaded
        .table
        .cards
        .iter()
        .filter(|card| !has_no_listing(card));
    cards.map(|card| card.maker).collect()
}

/// The child's work. It returns when the watchdog closes its input.
pub fn serve_samples(node: &str) -> io::Result<()> {
    // It was started as /proc/self/exe, and while it hangs it would not notice the watchdog's end.
    rustix::thread::set_name(c"sgpumem")?;
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let node = NodeFolder::new(node);
    let driver = Driver::open(&makers(&node));
    let mut sizes = BTreeMap::new();
    for question in io::stdin().lines() {
        let mut sample = Sample::default();
        fill(&mut sample, &driver, &mut sizes);
        if serde_json::from_str::<Question>(&question?)? == Question::ProcessesAndCaps {
            sample.caps = inspect::all(&node, &mut sample.errors);
        }
        let line = serde_json::to_string(&sample)? + "\n";
        io::stdout().write_all(line.as_bytes())?;
    }
    Ok(())
}

/// `sizes` remembers what does not change while a card has its UUID.
fn fill(sample: &mut Sample, driver: &Driver, sizes: &mut BTreeMap<String, Option<u64>>) {
    let listing = driver.processes();
    sample.processes = listing.processes;
    sample.has_silent_driver = listing.has_silent_driver;
    sample.errors = listing.errors.iter().map(ToString::to_string).collect();
    for uuid in listing.cards {
        let size = sizes.entry(uuid.clone()).or_default();
        *size = size.or_else(|| driver.usable_bytes(&uuid));
        sample.cards.insert(uuid, *size);
    }
}

struct Server {
    child: Child,
    answers: Receiver<String>,
    started: Instant,
}

impl Server {
    fn start(node: &str) -> io::Result<Self> {
        // By this path it is the same program after an upgrade has replaced the file.
        let mut child = Command::new("/proc/self/exe")
            .arg0("sgpumem")
            .args([SAMPLER_COMMAND, node])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = child.stdout.take().expect("it was piped");
        let (sender, answers) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let mut lines = BufReader::new(output).lines().map_while(Result::ok);
            lines.try_for_each(|line| sender.send(line))
        })?;
        let started = Instant::now();
        Ok(Self {
            child,
            answers,
            started,
        })
    }

    fn ask(&mut self, question: Question, patience: Duration) -> Result<Sample, RecvTimeoutError> {
        let input = self.child.stdin.as_mut().expect("it was piped");
        let line = serde_json::to_string(&question).expect("a question is plain data") + "\n";
        // If the child has ended, the answer says so.
        let _ = input.write_all(line.as_bytes());
        loop {
            // The driver's library may print lines of its own.
            if let Ok(sample) = serde_json::from_str(&self.answers.recv_timeout(patience)?) {
                return Ok(sample);
            }
        }
    }
}

pub struct Sampler {
    node: String,
    server: Option<Server>,
    /// Children that were killed and have not yet ended.
    killed: Vec<Child>,
    patience: Duration,
    most_patience: Duration,
}

impl Sampler {
    pub fn new(node: &str, driver_timeout: Duration) -> Self {
        Self {
            node: node.to_owned(),
            server: None,
            killed: Vec::new(),
            patience: FIRST_PATIENCE.min(driver_timeout),
            most_patience: driver_timeout,
        }
    }

    /// Lets go of the driver, as an open session blocks a reset of a card and a change of MIG mode.
    pub fn close(&mut self) {
        if let Some(Server { mut child, .. }) = self.server.take() {
            let _ = child.kill();
            self.killed.push(child);
        }
        self.reap();
    }

    fn reap(&mut self) {
        self.killed
            .retain_mut(|child| matches!(child.try_wait(), Ok(None)));
    }

    /// The error says why the driver gave no answer at all. The next call starts afresh.
    pub fn ask(&mut self, question: Question) -> Result<Sample, String> {
        self.reap();
        let server = match &mut self.server {
            Some(server) => server,
            None if self.killed.len() >= MOST_STUCK => {
                return Err(
                    "calls to the GPU driver are stuck in the kernel; see dmesg, and reboot".into(),
                );
            }
            none => none.insert(Server::start(&self.node).map_err(|cause| {
                format!("cannot start a process to ask the GPU driver: {cause}")
            })?),
        };
        let answer = server.ask(question, self.patience);
        let is_old = server.started.elapsed() >= RENEW_FAILING_AFTER;
        if answer
            .as_ref()
            .map_or(true, |sample| sample.has_silent_driver && is_old)
        {
            self.close();
        }
        answer.map_err(|failure| match failure {
            RecvTimeoutError::Timeout => {
                let seconds = self.patience.as_secs();
                self.patience = (self.patience * 2).min(self.most_patience);
                format!("the GPU driver did not answer within {seconds} seconds; see whether nvidia-smi or amd-smi works")
            }
            RecvTimeoutError::Disconnected => "the process that asks the GPU driver has crashed".into(),
        })
    }
}
