//! Words that run other words, which are joined by `+`, in another thread or process.

use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::{env, fs, thread};

use test_gpu::{Driver, Route};

use crate::{Answer, Client};

fn another_client() -> Command {
    let mut client = Command::new(env::current_exe().unwrap());
    client.args(crate::USES_HSA.then_some("hsa"));
    client
}

pub fn exec(words: impl IntoIterator<Item = String>) -> ! {
    panic!("{}", another_client().args(words).exec())
}

/// Runs the words in a new program. A real driver does not work in the child of a plain `fork`.
pub fn spawn(words: &str) -> String {
    let ran = another_client()
        .args(words.split('+'))
        .stderr(Stdio::inherit())
        .output();
    String::from_utf8_lossy(&ran.unwrap().stdout)
        .trim()
        .replace('\n', "+")
}

impl Client {
    /// The child prints its own lines. It is waited for, unless its last word is `hold`.
    pub fn fork(&mut self, words: &str) -> String {
        // SAFETY: this program has one thread between words.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let mut client = Self::new(self.driver.route());
            words
                .split('+')
                .for_each(|word| println!("{}", client.answer_line(word)));
            process::exit(0);
        }
        if !words.ends_with("hold") {
            // SAFETY: the child is ours.
            unsafe { libc::waitpid(child, &mut 0, 0) };
        }
        "forked".to_owned()
    }

    /// The thread has a stream of its own, and our latest pool.
    pub fn in_thread(&mut self, words: &str) -> String {
        let mut client = Self {
            pool: self.pool,
            ..Self::new(self.driver.route())
        };
        let work = || {
            words
                .split('+')
                .map(|word| client.answer_line(word))
                .collect::<Vec<_>>()
                .join("+")
        };
        thread::scope(|scope| scope.spawn(work).join().unwrap())
    }

    /// Four threads allocate and free at random, each holding at most 128 MiB, and in each round
    /// also ask for more than any card has. Prints in how many rounds the small request or its free failed.
    pub fn race_threads(&mut self, rounds: u64) -> String {
        let route = self.driver.route();
        let work = move |seed| {
            let (mut client, mut random) = (Self::new(route), fastrand::Rng::with_seed(seed));
            let round_fails = |_: &u64| {
                let kinds = match *crate::USES_HSA {
                    true => &["alloc", "mapped", "region"][..],
                    false => &["alloc", "mapped", "managed", "array"],
                };
                let kind = kinds[random.usize(..kinds.len())];
                let granted =
                    client.answer_line(&format!("{kind}:{}", 2 * random.u64(1..=64))) == "ok";
                client.answer_line("alloc:9999999");
                !granted || client.answer_line("free") != "ok"
            };
            (0..rounds).filter(round_fails).count()
        };
        let threads = [1, 2, 3, 4].map(|seed| thread::spawn(move || work(seed)));
        threads
            .map(|thread| thread.join().unwrap())
            .iter()
            .sum::<usize>()
            .to_string()
    }

    /// Allocates and frees at random for ever, and now and then forks or execs. The state of its
    /// random numbers is kept in `file`, where it shows progress to the test and outlasts an exec.
    pub fn churn(&mut self, file: &str) -> Answer {
        let progress = fs::OpenOptions::new().write(true).open(file).unwrap();
        let mut random = fastrand::Rng::with_seed(u64::from_ne_bytes(
            fs::read(file).unwrap().try_into().unwrap(),
        ));
        loop {
            let choice = random.u32(0..400);
            progress
                .write_all_at(&random.get_seed().to_ne_bytes(), 0)
                .unwrap();
            match choice {
                0 => {
                    // An exec empties this process's ledger slot. The driver must free the memory first,
                    // or a test would see more on the card than in the ledger.
                    // SAFETY: it takes a device.
                    unsafe { Driver::new(Route::Bypass).call("cuDevicePrimaryCtxReset_v2", &[0])? };
                    exec(env::args().skip(1));
                }
                1..5 => _ = self.fork("alloc:64"),
                5..220 => {
                    let kind = ["alloc", "array", "mapped"][random.usize(..3)];
                    _ = self.act(kind, 2 * random.u64(1..40));
                }
                _ if !self.held.is_empty() => self.free(random.usize(..self.held.len()))?,
                _ => {}
            }
        }
    }
}
