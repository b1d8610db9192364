//! The rules of NVIDIA's driver that the guard relies on, and what the guard makes of them. The same
//! cases run on the simulated driver and on a real GPU, so a difference between the two is a failure.
//! It needs `gpu-client` and `sgpumem` beside it, and an otherwise idle card of 8 GiB or more.

use std::env;
use std::process::{Command, ExitCode};

/// The MiB by which a real driver's figure may differ, for its page tables and rounding.
const TOLERANCE_MIB: i64 = 40;

/// A script is words for `gpu-client`. Each must answer `ok`, unless it ends in `=ANSWER`; in
/// `=~MIB` for a figure near that; or in `=*` for any figure.
struct Case {
    name: String,
    script: String,
    is_guarded: bool,
    loads_eagerly: bool,
}

/// What the driver does with no guard.
fn rule(name: &str, script: &str) -> Case {
    Case {
        name: name.to_owned(),
        script: script.to_owned(),
        is_guarded: false,
        loads_eagerly: false,
    }
}

/// What happens under the guard, in a share of 4 GiB.
fn guarded(name: &str, script: &str) -> Case {
    Case {
        is_guarded: true,
        ..rule(&format!("guarded: {name}"), script)
    }
}

/// The same case under `CUDA_MODULE_LOADING=EAGER`.
fn eager(case: Case) -> Case {
    Case {
        loads_eagerly: true,
        ..case
    }
}

/// Error 900 is a call that a capture does not permit, and 901 a capture that such a call has ended.
fn captures() -> Vec<Case> {
    vec![
        rule(
            "a pool query ends a global capture",
            "pool:2 begin query=error900 end=error901",
        ),
        rule(
            "a trim ends a thread-local capture",
            "pool:2 beginlocal trim=error900 end=error901",
        ),
        rule(
            "another thread's query ends a global capture",
            "pool:2 begin thread:query=error900 end=error901",
        ),
        rule(
            "another thread's query leaves a thread-local capture",
            "pool:2 beginlocal thread:query end",
        ),
        rule(
            "a relaxed thread may query, trim and ask what is free",
            "pool:2 begin relax query trim room=* end",
        ),
        rule(
            "a wait for the context ends any capture",
            "beginrelaxed relax ctxsync=error900 end=error901",
        ),
        guarded(
            "a capture outlasts an allocation",
            "async:2 begin async:128 end",
        ),
        guarded(
            "a capture outlasts a refusal",
            "async:2 begin async:9000=oom async:128 room=* end instantiate replay",
        ),
        guarded(
            "a capture outlasts another thread's refusal",
            "async:2 begin thread:relax+alloc:9000+alloc:128=ok+oom+ok thread:mapped:9000=oom end",
        ),
        guarded(
            "a pool still counts after a capture",
            "pool:2048 begin room=* end alloc:2048=oom",
        ),
    ]
}

fn stacks(resident_threads: u64) -> Vec<Case> {
    // About 1 GiB more than the 1 KiB that each thread begins with.
    let more_kib = (1 << 20) / resident_threads + 1;
    let (kib, mib) = (1 + more_kib, (more_kib * resident_threads) >> 10);
    vec![
        rule(
            "the stack limit is reserved for every thread, until it is lowered",
            &format!("stack:1 mark stack:{kib} grew=~{mib} stack:1 grew=~0"),
        ),
        rule(
            "a launch grows the stack for good",
            &format!(
                "kernel:0 launch sync kernel:{kib} mark launch sync grew=~{mib} kernel:0 launch sync grew=~{mib}"
            ),
        ),
        guarded(
            "a stack limit that does not fit is refused",
            &format!("leave:300 mark stack:{kib}=oom grew=~0 free stack:{kib}"),
        ),
        guarded(
            "after a launch has passed the share, the next allocation is refused",
            &format!("kernel:{kib} leave:300 launch sync alloc:64=oom free alloc:64"),
        ),
        guarded(
            "growth is still measured after a refusal",
            &format!("kernel:{kib} alloc:9000=oom launch sync alloc:3200=oom"),
        ),
        guarded(
            "growth is still measured after a free",
            &format!("kernel:{kib} alloc:3200 free launch sync alloc:3200=oom"),
        ),
    ]
}

fn code() -> Vec<Case> {
    vec![
        eager(rule(
            "a module holds its data",
            "module:1 mark module:512 grew=~512 free grew=~0",
        )),
        eager(rule(
            "an eager library holds its data",
            "library:1 mark library:512 grew=~512 free grew=~0",
        )),
        rule(
            "a lazy library takes nothing when loaded",
            "library:1 uselibrary mark library:512 grew=~0",
        ),
        eager(guarded(
            "a module that does not fit is refused",
            "leave:300 module:512=oom module:128",
        )),
        eager(guarded(
            "a library that does not fit is refused",
            "leave:300 library:512=oom library:128",
        )),
    ]
}

fn memory() -> Vec<Case> {
    vec![
        rule(
            "NVML lists an allocation",
            "mark alloc:512 grew=~512 free grew=~0",
        ),
        rule(
            "NVML does not list managed memory",
            "managed:2 mark managed:512 grew=~0",
        ),
        rule(
            "a mapping keeps released memory",
            "mark mapped:512 grew=~512 free grew=~0",
        ),
        rule(
            "a graph takes its memory at its launch, and keeps it until a trim",
            "mark begin async:512 free end grew=~0 instantiate replay grew=~512 trimgraphs grew=~0",
        ),
        guarded(
            "a graph counts before its launch",
            "captured:2048 alloc:2048=oom instantiate replay alloc:1024",
        ),
        guarded("a pool gives way", "pool:3000 free alloc:3000"),
    ]
}

/// What a memory pool returns to the card at this word, which waits for the stream.
fn waits(wait: &str) -> [Case; 2] {
    [
        rule(
            &format!("a pool shrinks at {wait}"),
            &format!("async:2 mark async:3000 grew=~3000 free {wait} grew=~0"),
        ),
        guarded(
            &format!("another process gets what a pool returns at {wait}"),
            &format!("async:3000 free {wait} spawn:alloc:2000"),
        ),
    ]
}

fn cuda_13() -> Vec<Case> {
    let mut cases = vec![
        rule(
            "the host's default pool takes nothing of the card",
            "mark hostdefault:512 sync grew=~0",
        ),
        guarded(
            "the host's default pool is not charged",
            "hostdefault:8192 alloc:3000",
        ),
    ];
    cases.extend(waits("ctxsync2"));
    cases
}

fn client(is_guarded: bool) -> Command {
    let beside = |name| env::current_exe().unwrap().with_file_name(name);
    if !is_guarded {
        return Command::new(beside("gpu-client"));
    }
    let mut command = Command::new(beside("sgpumem"));
    command
        .args(["run", "--limit", "4G", "--"])
        .arg(beside("gpu-client"));
    command
}

fn is_as_expected(answer: &str, expected: &str) -> bool {
    let figure = answer.parse::<i64>();
    match expected.strip_prefix('~') {
        Some(near) => figure
            .is_ok_and(|figure| (figure - near.parse::<i64>().unwrap()).abs() <= TOLERANCE_MIB),
        None if expected == "*" => figure.is_ok(),
        None => answer == expected,
    }
}

/// Runs the case, and describes the first word that did not answer as expected.
fn first_fault(case: &Case) -> Option<String> {
    let steps = case
        .script
        .split(' ')
        .map(|step| step.split_once('=').unwrap_or((step, "ok")));
    let loading = if case.loads_eagerly { "EAGER" } else { "LAZY" };
    let mut client = client(case.is_guarded);
    client
        .args(steps.clone().map(|(word, _)| word))
        .env("CUDA_MODULE_LOADING", loading);
    let ran = client.output().expect("cannot run gpu-client");
    let printed = String::from_utf8_lossy(&ran.stdout);
    let answers = printed.lines().chain(std::iter::repeat("nothing"));
    let ((word, expected), answer) = steps
        .zip(answers)
        .find(|((_, expected), answer)| !is_as_expected(answer, expected))?;
    Some(format!(
        "{word} gave {answer}, not {expected}; `{}` gave `{}`, {}",
        case.script,
        printed.trim().replace('\n', " "),
        ran.status
    ))
}

fn main() -> ExitCode {
    let ran = client(false)
        .args(["facts", "grew"])
        .output()
        .expect("cannot run gpu-client");
    let printed = String::from_utf8_lossy(&ran.stdout);
    let mut words = printed.split_whitespace();
    let mut number = || words.next()?.parse::<u64>().ok();
    let (Some(version), Some(threads), context) = (number(), number(), number()) else {
        println!("FAILED: CUDA does not start: {ran:?}");
        return ExitCode::FAILURE;
    };
    let context = context.map_or(
        "unknown, as NVML does not list this process".to_owned(),
        |mib| format!("{mib} MiB"),
    );
    println!("note: CUDA {version}; {threads} resident threads; a bare context is {context}");

    let mut cases: Vec<_> = [captures(), stacks(threads), code(), memory()]
        .into_iter()
        .flatten()
        .collect();
    cases.extend(["sync", "eventsync", "ctxsync"].into_iter().flat_map(waits));
    if version >= 13000 {
        cases.extend(cuda_13());
    } else {
        println!("skipped: the rules of CUDA 13");
    }
    let mut outcome = ExitCode::SUCCESS;
    for case in cases {
        match first_fault(&case) {
            None => println!("ok: {}", case.name),
            Some(fault) => {
                println!("FAILED: {}: {fault}", case.name);
                outcome = ExitCode::FAILURE;
            }
        }
    }
    outcome
}
