//! Apptainer, also under the name `singularity`.

use std::env;

use test_cluster::{Cluster, Hosts, ROOT, Vendor};

use crate::{PROBE, assert_is_held, half_full, setup_for, start};

/// The simulated driver's files are to a container what the kernel is to a real one.
const DRIVER: &str = "-B /run/cluster/driver";

/// With the images `box`, a folder, and `box.sif`.
fn with_apptainer() -> Cluster {
    with_apptainer_on(Vendor::Nvidia)
}

fn with_apptainer_on(vendor: Vendor) -> Cluster {
    let tools = env::var("TEST_TOOLS").expect("TEST_TOOLS is not set: use `make test-containers`");
    let cluster = start(setup_for(vendor));
    cluster
        .admin(&format!(
            "set -e; ln -s {tools}/apptainer/bin/{{apptainer,singularity,*squashf*,fuse-overlayfs}} {ROOT}/bin; ln -s {tools} tools
             echo {ROOT}/driver >/etc/ld.so.conf.d/driver.conf; ldconfig -X"
        ))
        .ok();
    cluster
        .user(&format!(
            "set -e; touch image/etc/{{passwd,group,localtime,hosts,resolv.conf}}; apptainer -q build --sandbox box image
             echo 'export SIMULATED_GPUS={ROOT}/driver/gpus.json LD_LIBRARY_PATH=$LD_LIBRARY_PATH:{ROOT}/driver' \
               >box/.singularity.d/env/90-environment.sh
             apptainer -q build box.sif box"
        ))
        .ok();
    cluster
}

/// What the script prints in a job that is half full. The job then ends.
fn printed(cluster: &Cluster, script: &str) -> String {
    let job = half_full(cluster, "", script);
    let output = job.output();
    job.finish();
    let is_advice =
        |line: &&str| line.starts_with("INFO:") && line.contains("not found, will not be able to");
    output
        .lines()
        .filter(|line| !is_advice(line))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Runs the probe under an `exec` command, to which it adds the simulated driver.
fn assert_is_held_under(cluster: &Cluster, command: &str) {
    let command = command.replacen("exec ", &format!("exec {DRIVER} "), 1);
    eprintln!("{command}");
    assert_is_held(&printed(cluster, &format!("{command} /bin/{PROBE}")));
}

#[test]
fn a_share_holds_in_every_mode() {
    let cluster = with_apptainer();
    for command in [
        "apptainer exec box.sif",
        "apptainer exec --cleanenv box.sif",
        "apptainer exec --containall box.sif",
        "apptainer exec --compat box",
        "apptainer -s exec --nv box.sif",
        "srun singularity -s exec --nv -C box",
        "apptainer -s exec -e box sh -c 'exec env -i SIMULATED_GPUS=$SIMULATED_GPUS LD_LIBRARY_PATH=$LD_LIBRARY_PATH \"$@\"' -",
    ] {
        assert_is_held_under(&cluster, command);
    }
    let instance = format!(
        "apptainer -s instance start -C {DRIVER} box one; apptainer exec -e --pwd / instance://one {PROBE}; apptainer -s instance stop one"
    );
    assert_is_held(&printed(&cluster, &instance));
    let variables =
        "apptainer exec -C box sh -c 'echo $CUDA_VISIBLE_DEVICES $SLURM_GPU_MEM_ON_NODE'";
    assert_eq!(
        printed(
            &cluster,
            &format!("{variables}; srun --gres=gpu_mem:200 {variables}")
        ),
        "1 1024\n1 200"
    );
}

/// With `--containall` it has process ids of its own, and the queue's 100 MiB must still be measured.
#[test]
fn a_share_of_an_amd_card_holds_with_rocm() {
    let cluster = with_apptainer_on(Vendor::Amd);
    for command in [
        "apptainer -s exec --rocm box.sif",
        "srun apptainer -s exec --rocm --containall box",
        "apptainer -s exec --rocm -e box sh -c 'exec env -i SIMULATED_GPUS=$SIMULATED_GPUS LD_LIBRARY_PATH=$LD_LIBRARY_PATH \"$@\"' -",
    ] {
        assert_is_held_under(&cluster, command);
    }
    let script =
        format!("apptainer -s exec --rocm -C {DRIVER} box gpu-client bypass alloc:900 hold");
    let job = cluster.submit_script("--gres=gpu_mem:500", &script);
    job.says("it uses 1000 MiB of GPU memory, and its share is 500 MiB");
}

#[test]
fn it_holds_beside_any_binds_of_the_user_or_the_site() {
    let cluster = with_apptainer();
    let (bind, mount) = (
        format!("{ROOT}/work/data:/data"),
        format!("type=bind,src={ROOT}/work/data,dst=/data"),
    );
    let site = format!(
        "sed '$a bind path = {bind}' tools/apptainer/etc/apptainer/apptainer.conf >site.conf;"
    );
    for (before, option) in [
        (String::new(), format!("-B {bind}")),
        (String::new(), format!("--mount {mount}")),
        (String::new(), format!("-B /etc,{bind}")),
        (format!("APPTAINER_BIND={bind}"), String::new()),
        (format!("APPTAINER_BINDPATH={bind}"), String::new()),
        (format!("SINGULARITY_BINDPATH={bind}"), String::new()),
        (format!("APPTAINER_MOUNT={mount}"), String::new()),
        (
            format!("{site} APPTAINER_CONFIG_FILE=site.conf"),
            String::new(),
        ),
        // What the manual once told sites to bind.
        (
            format!("APPTAINER_BIND={bind},/run/slurm-gpu-mem,{ROOT}/lib/slurm-gpu-mem"),
            String::new(),
        ),
    ] {
        let inside = format!("sh -c 'test -e /data/file && {PROBE}'");
        let script = format!("{before} apptainer exec -e {DRIVER} {option} box {inside}");
        eprintln!("{script}");
        assert_is_held(&printed(&cluster, &script));
    }
}

#[test]
fn a_container_sees_only_its_own_jobs_files_and_the_watchdog_sees_into_it() {
    let cluster = with_apptainer();
    let list = "apptainer exec -C box ls -A /run/slurm-gpu-mem /run/slurm-gpu-mem/n1";
    assert_eq!(
        printed(&cluster, list),
        "/run/slurm-gpu-mem:\nn1\n\n/run/slurm-gpu-mem/n1:\n2"
    );
    let evader = format!("apptainer exec -C {DRIVER} box gpu-client bypass alloc:900 hold");
    assert!(printed(&cluster, &evader).contains("over its limit: it uses 1500 MiB"));
}

/// Both fail for a bind whose destination the image lacks.
#[test]
fn building_an_image_and_writing_to_one_still_work() {
    let cluster = with_apptainer();
    let build = "printf 'Bootstrap: localimage\\nFrom: box\\n%%post\\n: >/made\\n' >made.def
                 apptainer build --ignore-fakeroot-command --sandbox made made.def &>log; ls made/made || cat log";
    assert_eq!(printed(&cluster, build), "made/made");
    let write = format!(
        "mkdir -p box{ROOT}/{{driver,work}}
         apptainer exec -e --no-home --writable {DRIVER} box sh -c ': >/written; gpu-client alloc:1000 alloc:100 2>/dev/null'; ls box/written"
    );
    assert_eq!(printed(&cluster, &write), "oom\nok\nbox/written");
}

#[test]
fn an_image_with_musl_or_an_old_glibc_starts() {
    let cluster = with_apptainer();
    for image in ["musl", "glibc-2.12", "glibc-2.17"] {
        let build = format!("apptainer -q build --sandbox {image} tools/images/{image}");
        cluster.user(&build).ok();
        let script = format!(
            "for mode in --no-home --containall; do apptainer -s exec $mode {image} /plain; done"
        );
        assert_eq!(
            printed(&cluster, &script),
            "beside the guard\nbeside the guard",
            "{image}"
        );
    }
}

/// Nextflow starts its containers so.
#[test]
fn with_the_guard_in_every_process_it_holds_from_a_cleared_environment() {
    let cluster = with_apptainer();
    cluster
        .admin(&format!(
            "echo {ROOT}/lib/slurm-gpu-mem/libgpu_mem_guard.so >/etc/ld.so.preload"
        ))
        .ok();
    assert_is_held(&printed(
        &cluster,
        &format!("env - PATH=$PATH singularity exec {DRIVER} box {PROBE}"),
    ));
    let outside = cluster
        .user("apptainer exec box sh -c 'env; ls -a / /etc'")
        .ok();
    assert!(
        !outside.to_lowercase().contains("gpu_mem") && !outside.contains("preload"),
        "{outside}"
    );
}
