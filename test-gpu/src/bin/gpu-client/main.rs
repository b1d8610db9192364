//! A program for tests, on a real or a simulated GPU: `gpu-client [hsa] [ROUTE] WORD[:NUMBER]...`
//!
//! A word is one action, such as `alloc:512`. Each prints a line: `ok` or a figure, `oom` for the
//! out-of-memory error, or `errorN` for any other. The word `-` takes more words from standard input,
//! a line each. Each file here has the words of one subject. A number is MiB unless its word says
//! otherwise. The routes are in `main`; the default finds functions as the CUDA runtime does.
//!
//! It calls HSA in place of CUDA after `hsa`, and on a machine that has AMD's driver and not NVIDIA's.
#![allow(unsafe_code)]

mod code;
mod figures;
mod graphs;
mod hsa;
mod memory;
mod processes;
mod timing;

use std::ffi::c_int;
use std::path::Path;
use std::sync::LazyLock;
use std::{env, io};

use test_gpu::{DEFAULT_STREAM, Driver, PER_THREAD_STREAM, Route, address_of};

/// What a word gives, or the driver's error code.
type Answer<T = String> = Result<T, c_int>;

const CUDA_ERROR_OUT_OF_MEMORY: c_int = 2;

static USES_HSA: LazyLock<bool> = LazyLock::new(|| {
    let [has_amd, has_nvidia] =
        ["/dev/kfd", "/proc/driver/nvidia"].map(|path| Path::new(path).exists());
    env::args().nth(1).is_some_and(|word| word == "hsa") || has_amd && !has_nvidia
});

/// Something that the client holds, with the call that frees it. The first argument is its handle.
struct Held {
    free_call: &'static str,
    arguments: Vec<u64>,
}

struct Client {
    driver: Driver,
    /// 0 until the first word that needs one.
    context: u64,
    stream: u64,
    /// With the context, where that is one of HSA's queues.
    hsa: Option<hsa::Handles>,
    /// The word `free` frees the last.
    held: Vec<Held>,
    /// The latest of each that a word has made.
    pool: u64,
    graph: u64,
    executable: u64,
    kernel: u64,
    /// The MiB that NVML listed at the word `mark`.
    mark: u64,
}

impl Client {
    fn new(route: Route) -> Self {
        Self {
            driver: Driver::new(route),
            context: 0,
            stream: 0,
            hsa: None,
            held: Vec::new(),
            pool: 0,
            graph: 0,
            executable: 0,
            kernel: 0,
            mark: 0,
        }
    }

    fn call(&mut self, name: &'static str, arguments: &[u64]) -> Answer<()> {
        // SAFETY: each call in this program has the arguments of the vendor's header.
        unsafe { self.driver.call(name, arguments) }
    }

    /// Calls a function whose first argument receives a handle or a figure.
    fn call_for_value(&mut self, name: &'static str, arguments: &[u64]) -> Answer<u64> {
        let mut value = 0;
        self.call(name, &[&[address_of(&mut value)], arguments].concat())
            .map(|()| value)
    }

    /// Makes something whose handle is all that `free_call` needs, and holds it.
    fn create(
        &mut self,
        call: &'static str,
        arguments: &[u64],
        free_call: &'static str,
    ) -> Answer<()> {
        let handle = self.call_for_value(call, arguments)?;
        self.hold(free_call, &[handle]);
        Ok(())
    }

    fn hold(&mut self, free_call: &'static str, arguments: &[u64]) {
        let arguments = arguments.to_vec();
        self.held.push(Held {
            free_call,
            arguments,
        });
    }

    fn last_handle(&self) -> u64 {
        self.held.last().expect("nothing is held").arguments[0]
    }

    /// Makes the first card's primary context current, unless this client has done so.
    fn ensure_context(&mut self) -> Answer<()> {
        const NON_BLOCKING: u64 = 1;
        if self.context == 0 && *USES_HSA {
            self.start_hsa()?;
        } else if self.context == 0 {
            self.call("cuInit", &[0])?;
            let context = self.call_for_value("cuDevicePrimaryCtxRetain", &[0])?;
            self.call("cuCtxSetCurrent", &[context])?;
            self.context = context;
            // On that route the null stream is the thread's own.
            if self.driver.route() != Route::Resolver(PER_THREAD_STREAM) {
                self.stream = self.call_for_value("cuStreamCreate", &[NON_BLOCKING])?;
            }
        }
        Ok(())
    }

    fn answer(&mut self, word: &str) -> Answer {
        let (word, detail) = word.split_once(':').unwrap_or((word, "0"));
        // These make no context, or make their own.
        match word {
            "uuids" if *USES_HSA => return self.hsa_locations(),
            "uuids" => return self.uuids(),
            "hold" => loop {
                std::thread::park();
            },
            "exec" => processes::exec(["-".to_owned()]),
            "fork" => return Ok(self.fork(detail)),
            "spawn" => return Ok(processes::spawn(detail)),
            "startup" => return self.time_startup(),
            _ => self.ensure_context()?,
        }
        let number = || detail.parse().expect("a number");
        match word {
            "thread" => Ok(self.in_thread(detail)),
            "threads" => Ok(self.race_threads(number())),
            "churn" => self.churn(detail),
            "pairs" => self.time_pairs(number()),
            "infos" => self.time_memory_info(number()),
            "busy" => loop {
                self.act("alloc", 256).and_then(|()| self.act("free", 0))?;
            },
            "sizes" => self.sizes(number()),
            "facts" => self.facts(),
            "room" => Ok(self.free_mib()?.to_string()),
            "grew" => self.grew(),
            _ => self.act(word, number()).map(|()| "ok".to_owned()),
        }
    }

    /// A word whose only answer is its success.
    fn act(&mut self, word: &str, number: u64) -> Answer<()> {
        if word == "mark" {
            self.mark = self.own_mib()?;
            return Ok(());
        }
        // Each gives `None` for a word that is not its own.
        let subjects = [
            Self::memory_word,
            Self::pool_word,
            Self::graph_word,
            Self::code_word,
        ];
        let outcome = match self.hsa {
            Some(card) => self.hsa_word(card, word, number),
            None => subjects
                .iter()
                .find_map(|subject| subject(self, word, number)),
        };
        outcome.unwrap_or_else(|| panic!("no such word: {word}"))
    }

    fn answer_line(&mut self, word: &str) -> String {
        match self.answer(word) {
            Ok(line) => line,
            Err(CUDA_ERROR_OUT_OF_MEMORY | hsa::OUT_OF_RESOURCES) => "oom".to_owned(),
            Err(code) => format!("error{code}"),
        }
    }
}

fn main() {
    let mut words = env::args().skip(1).peekable();
    words.next_if(|word| word == "hsa");
    let routes = [
        ("dlsym", Route::Dlsym),
        ("per-thread", Route::Resolver(PER_THREAD_STREAM)),
        ("old-resolver", Route::OldResolver),
        ("bypass", Route::Bypass),
    ];
    let route = routes
        .into_iter()
        .find(|(name, _)| words.next_if(|word| word == name).is_some());
    let mut client = Client::new(route.map_or(Route::Resolver(DEFAULT_STREAM), |(_, route)| route));
    let mut print_answer = |word: &str| println!("{}", client.answer_line(word));
    for word in words {
        match word.as_str() {
            "-" => io::stdin()
                .lines()
                .for_each(|line| print_answer(&line.unwrap())),
            word => print_answer(word),
        }
    }
}
