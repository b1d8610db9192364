//! Checks the kernel's cap on the first card, with the product's own code, in a cgroup that it makes and
//! removes. It needs root, no Slurm, and `gpu-client` beside it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::{env, fs};

use gpu_mem_limits::kernel_cap::{available_for, cgroup};
use gpu_mem_model::Result;
use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::node::cards::{Card, DeviceFile, DeviceKind};
use gpu_mem_vendor::cap::{CGROUP_ROOT, Cap};

const LIMIT_MIB: u64 = 4096;
/// Two of these pass the limit, and one fits beside a context.
const PART_MIB: u64 = 2560;

fn first_card() -> Result<Card> {
    let found = gpu_mem_vendor::discover([].into(), GpuMemConf::default().driver_timeout)?;
    let device = found.expect("there is no driver").0.remove(0);
    let file = |path| DeviceFile {
        path,
        kind: DeviceKind::Character,
        major: 0,
        minor: 0,
    };
    Ok(Card {
        files: device.files.into_iter().map(file).collect(),
        maker: device.maker,
        uuid: Some(device.uuid),
        ..Card::default()
    })
}

fn expect(holds: bool, what: &str) {
    println!("{}: {what}", if holds { "ok" } else { "FAILED" });
}

/// The answers of a client with no guard, below `job` as a step is, and the MiB charged while it holds them.
fn allocate_twice(cap: &dyn Cap, job: &Path) -> Result<(String, u64)> {
    let part = format!("alloc:{PART_MIB}");
    let mut client = Command::new("sh")
        .args(["-c", r#"echo 0 >"$0"/cgroup.procs && exec "$@""#])
        .arg(job.join("step"))
        .arg(env::current_exe().unwrap().with_file_name("gpu-client"))
        .args([&part, &part, "tiny", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(client.stdout.take().unwrap()).lines();
    let answers: Vec<_> = lines.map_while(|line| line.ok()).take(3).collect();
    let reading = cap.read(job);
    client.wait().unwrap();
    Ok((answers.join(" "), reading?.charged >> 20))
}

fn check(cap: &dyn Cap, controller: &str, job: &Path) -> Result {
    cgroup::enable(controller, job)?;
    cap.set(job, Some(LIMIT_MIB << 20))?;
    let limit = cap.read(job)?.limit;
    expect(
        limit == Some(LIMIT_MIB << 20),
        &format!("under {controller}, the limit is read back: {limit:?}"),
    );
    let (answers, charged) = allocate_twice(cap, job)?;
    expect(
        answers == "ok oom ok",
        &format!("a process with no guard is refused, and goes on: {answers}"),
    );
    expect(
        charged >= PART_MIB,
        &format!("of its {PART_MIB} MiB and its context, {charged} are counted"),
    );
    cap.set(job, None)?;
    let (answers, _) = allocate_twice(cap, job)?;
    expect(
        answers == "ok ok ok",
        &format!("with the limit lifted, it is not refused: {answers}"),
    );
    Ok(())
}

fn main() {
    let (cap, controller) = match first_card().and_then(|card| available_for(&card, Ok(()))) {
        Ok(found) => found,
        Err(reason) => return println!("skipped: there is no cap here: {}", reason.cause),
    };
    let job = Path::new(CGROUP_ROOT).join(format!("gpu-kit-{}", process::id()));
    if let Err(cause) = fs::create_dir_all(job.join("step")) {
        return println!("skipped: the cap needs root, and a cgroup of its own: {cause}");
    }
    let was_enabled = cgroup::has_controller(&job, controller);
    if let Err(error) = check(&*cap, controller, &job) {
        expect(false, &error.to_string());
        let _ = cap.set(&job, None);
    }
    let removed = fs::remove_dir(job.join("step")).and_then(|()| fs::remove_dir(&job));
    expect(
        removed.is_ok(),
        &format!("its cgroup is removed: {removed:?}"),
    );
    if !was_enabled {
        let _ = fs::write(
            Path::new(CGROUP_ROOT).join("cgroup.subtree_control"),
            format!("-{controller}"),
        );
    }
}
