//! What the guard must leave alone.

use std::fs;

use test_cluster::Client;
use test_cluster::driver::built;

use crate::usual;

/// RTLD_NEXT, errors, lookups while loading, other libraries' `cu` names, and kernel launches.
#[test]
fn dlsym_answers_as_it_would_without_the_guard() {
    let bench = usual();
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/guard/programs/lookups.c"
    );
    bench.sh(&format!("cc -shared -fPIC -DLIBRARY -o other.so {source} && cp other.so loaded.so && cc -o lookups {source} -pthread -ldl")).ok();
    for guard in ["", "sgpumem run --limit 1G"] {
        let owner = bench
            .sh(&format!(
                "LD_PRELOAD=$PWD/other.so {guard} ./lookups ./loaded.so"
            ))
            .ok();
        assert!(owner.ends_with("/libcuda.so.1"), "{owner}");
    }
}

#[test]
fn it_adds_no_thread_handler_descriptor_or_umask() {
    let bench = usual();
    let traits = |mut client: Client| {
        assert_eq!(client.ask("alloc:100 async:64 alloc:99999"), "ok ok oom");
        let process = format!("/proc/{}", client.process.id());
        let status = fs::read_to_string(format!("{process}/status")).unwrap();
        let wanted = |line: &&str| {
            ["Threads", "SigCgt", "SigIgn", "SigBlk", "Umask"]
                .iter()
                .any(|key| line.starts_with(key))
        };
        (
            status.lines().filter(wanted).collect::<String>(),
            fs::read_dir(format!("{process}/fd")).unwrap().count(),
        )
    };
    assert_eq!(
        traits(bench.client(1024)),
        traits(Client::start(bench.command("gpu-client").arg("-")))
    );
}

#[test]
fn a_process_that_never_uses_cuda_loads_no_driver_and_opens_no_ledger() {
    let ran = usual().sh("sgpumem run --limit 1G cat /proc/self/maps");
    assert!(
        ran.stdout.contains("libgpu_mem_guard.so") && ran.stderr.is_empty(),
        "{ran:?}"
    );
    assert!(
        ["libcuda", "libnvidia", "ledger"]
            .iter()
            .all(|name| !ran.stdout.contains(name)),
        "{ran:?}"
    );
}

#[track_caller]
fn assert_plain_program_runs(compiler: &str) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guard/programs/plain.c");
    // Older sanitizers fail at random under a newer kernel's address randomisation.
    let ran = usual().sh(&format!(
        "{compiler} -o plain {source} -ldl && sgpumem run --limit 1G setarch -R ./plain"
    ));
    assert_eq!(
        (ran.stdout.as_str(), ran.stderr.as_str()),
        ("beside the guard", ""),
        "{compiler}"
    );
}

#[test]
fn a_program_that_never_uses_cuda_runs_however_it_is_linked() {
    for compiler in ["musl-gcc", "cc", "cc -no-pie -Wl,-z,now"] {
        assert_plain_program_runs(compiler);
    }
}

#[test]
fn a_program_that_never_uses_cuda_runs_with_a_sanitizer() {
    for kind in ["address", "thread", "undefined"] {
        assert_plain_program_runs(&format!("cc -fsanitize={kind}"));
    }
}

#[test]
fn it_exports_only_what_it_wraps() {
    let guard = built("common/libgpu_mem_guard.so");
    let others = format!(
        "nm -D --defined-only {guard:?} | awk '$2 != \"A\" && $3 !~ /^((cu|nvml)[A-Z]|hsa_[a-z_]*@ROCR_1)/ {{ print $3 }}'"
    );
    let others = usual()
        .sh(&format!("{others} | cut -d@ -f1 | sort -u"))
        .ok();
    assert_eq!(others, "__asan_default_options\ndlsym");
}

#[test]
fn with_no_terms_it_passes_everything_on() {
    let ran = usual().sh(&format!(
        "LD_PRELOAD={:?} gpu-client alloc:20000 sizes",
        built("common/libgpu_mem_guard.so")
    ));
    assert_eq!(ran.ok(), "ok\n4276/24576 24576 4276/24576 4276/24576");
}

#[test]
fn it_needs_only_what_the_oldest_glibc_has_in_libc_itself() {
    let guard = built("common/libgpu_mem_guard.so");
    let bench = usual();
    assert_eq!(
        bench
            .sh(&format!(
                "readelf -d {guard:?} | grep -E 'NEED' | awk '{{ print $NF }}'"
            ))
            .ok(),
        "[libc.so.6]"
    );
    let old = "abort bcmp close dl_iterate_phdr execv fcntl free ftruncate getenv getpid lseek madvise malloc memcmp memcpy \
               memmove memset mmap nanosleep open pthread_self sched_yield setenv strlen syscall unsetenv write";
    // glibc came to aarch64 with 2.17. The compiler's atomics there ask which instructions the CPU has.
    let header = bench.sh(&format!("readelf -h {guard:?}")).ok();
    let (oldest, old) = match header.contains("AArch64") {
        true => ("2.17", format!("{old} getauxval")),
        false => ("2.12", old.to_owned()),
    };
    for name in bench
        .sh(&format!(
            "nm -Du {guard:?} | awk '$1 == \"U\" {{ print $2 }}'"
        ))
        .ok()
        .lines()
    {
        assert!(
            old.split(' ').any(|known| known == name),
            "see that glibc {oldest}'s libc.so.6 has {name}"
        );
    }
}

#[test]
fn run_keeps_the_users_preload_and_exit_status() {
    let ran = usual().sh("LD_PRELOAD=libm.so.6 sgpumem run --limit 1G sh -c 'echo ${LD_PRELOAD##*/}; exit 3'; echo $?");
    assert_eq!(ran.ok(), "libgpu_mem_guard.so:libm.so.6\n3");
    usual()
        .sh("sgpumem run --limit 1G no-such-program")
        .refused("cannot run \"no-such-program\"");
}
