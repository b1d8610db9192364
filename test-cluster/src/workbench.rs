//! A simulated GPU with no Slurm, in a temporary folder.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use gpu_mem_ledger::terms::{CardTerms, Terms, VARIABLE};
use gpu_mem_state::ledger::LedgerFile;
use serde_json::Value;
use tempfile::TempDir;

use crate::Ran;
use crate::driver::built;

pub struct Workbench(TempDir);

/// A `gpu-client` that is told one word at a time. It is killed when dropped.
pub struct Client {
    pub process: Child,
    answers: BufReader<ChildStdout>,
}

impl Workbench {
    pub fn new(machine: Value) -> Self {
        let bench = Self(TempDir::new().unwrap());
        for folder in ["state", "bin", "lib/slurm-gpu-mem"] {
            fs::create_dir_all(bench.path(folder)).unwrap();
        }
        fs::write(bench.path("gpus.json"), machine.to_string()).unwrap();
        bench.ledger("ledger", 0);
        let [program, guard] =
            ["sgpumem", "libgpu_mem_guard.so"].map(|name| built(&format!("common/{name}")));
        bench
            .sh(&format!(
                "install {program:?} bin; install {guard:?} lib/slurm-gpu-mem"
            ))
            .ok();
        bench
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// With the simulated driver, and `sgpumem` and `gpu-client` on its path.
    pub fn command(&self, program: &str) -> Command {
        let path = format!(
            "{}:{}:/usr/bin:/bin",
            self.path("bin").display(),
            built("test").display()
        );
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env_clear()
            .env("PATH", path);
        command
            .env("LD_LIBRARY_PATH", built("test"))
            .env("SIMULATED_GPUS", self.path("gpus.json"));
        command
    }

    pub fn sh(&self, script: &str) -> Ran {
        let mut shell = self.command("bash");
        shell.arg("-c");
        Ran::run(shell, script)
    }

    /// Makes an empty ledger, and gives its path. With a share, it is as slurmstepd makes it. A
    /// ledger that is there stays in place, with its counts.
    pub fn ledger(&self, name: &str, share_mib: u64) -> String {
        let mut options = fs::File::options();
        let file = options
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.path(name));
        LedgerFile::begin(&file.unwrap(), share_mib << 20).unwrap();
        self.path(name).to_str().unwrap().to_owned()
    }

    /// A command under the guard, with this text as its terms.
    pub fn guarded(&self, program: &str, terms: impl ToString) -> Command {
        let mut command = self.command(program);
        command
            .env("LD_PRELOAD", built("common/libgpu_mem_guard.so"))
            .env(VARIABLE.to_str().unwrap(), terms.to_string());
        command
    }

    /// A command under the guard, as one of a job's steps.
    pub fn in_step(&self, program: &str, job_mib: u64, step: u64, step_mib: u64) -> Command {
        let cards = vec![CardTerms {
            uuid: None,
            job_mib,
            step_mib,
            ledger: self.path("ledger").to_str().map(String::from),
        }];
        self.guarded(program, Terms { step, cards })
    }

    /// Does to the ledger of [`Self::in_step`] what slurmstepd does.
    pub fn record_share(&self, mib: u64) {
        self.ledger("ledger", mib);
    }

    /// One more process of a job with this share.
    pub fn client(&self, mib: u64) -> Client {
        Client::start(self.in_step("gpu-client", mib, 0, mib).arg("-"))
    }
}

impl Client {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self {
            answers: BufReader::new(process.stdout.take().unwrap()),
            process,
        }
    }

    pub fn tell(&mut self, word: &str) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{word}").unwrap();
    }

    pub fn answer(&mut self) -> String {
        let mut line = String::new();
        assert!(
            self.answers.read_line(&mut line).unwrap() > 0,
            "the client ended: {:?}",
            self.process.wait()
        );
        line.trim().to_owned()
    }

    /// The answers to the words, joined by spaces.
    pub fn ask(&mut self, words: &str) -> String {
        let answer = |word| {
            self.tell(word);
            self.answer()
        };
        words.split(' ').map(answer).collect::<Vec<_>>().join(" ")
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
