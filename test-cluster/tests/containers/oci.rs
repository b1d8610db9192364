//! Podman, and Slurm's own `--container`, each set up as docs/containers.md says.

use test_cluster::{Hosts, ROOT};

use crate::{PROBE, assert_is_held, half_full, setup, start};

#[test]
fn a_share_holds_in_podman() {
    let cluster = start(setup());
    let hook = include_str!("../../../packaging/oci-hook.json")
        .replace("@BINDIR@", &format!("{ROOT}/bin"));
    cluster
        .admin(&format!(
            "set -e; mkdir -p {ROOT}/oci-hooks /etc/containers; echo '{hook}' >{ROOT}/oci-hooks/gpu-mem.json
             printf '[engine]\\nhooks_dir = [\"{ROOT}/oci-hooks\"]\\n' >/etc/containers/containers.conf"
        ))
        .ok();
    let podman = format!(
        "HOME={ROOT}/home XDG_RUNTIME_DIR={ROOT}/home podman --log-level=fatal --storage-driver=vfs --cgroup-manager=cgroupfs \
         --tmpdir={ROOT}/home/tmp --runtime=crun run --rm --cgroups=disabled --network=none -v {ROOT}/driver:{ROOT}/driver \
         -e SIMULATED_GPUS -e LD_LIBRARY_PATH"
    );
    let image = format!("--rootfs {ROOT}/work/image");
    // The first is as if the image had chosen a card.
    for option in ["-e CUDA_VISIBLE_DEVICES=0", "-v /etc:/etc:ro"] {
        let job = half_full(&cluster, "", &format!("{podman} {option} {image} {PROBE}"));
        assert_is_held(&job.output());
        job.finish();
    }
    let outside = cluster.user(&format!("{podman} {image} gpu-client alloc:2000"));
    assert_eq!(outside.ok(), "ok");
}

#[test]
fn a_share_holds_in_slurms_own_containers() {
    let crun = format!("crun --cgroup-manager=disabled --root={ROOT}/home/crun");
    let oci_conf = format!(
        "RunTimeRun=\"{ROOT}/bin/sgpumem container-hook oci %b && {crun} run --bundle %b %j.%s.%t\"
         RunTimeQuery=\"{crun} state %j.%s.%t\"
         RunTimeKill=\"{crun} kill %j.%s.%t\"
         RunTimeDelete=\"{crun} delete --force %j.%s.%t\"\n"
    );
    let cluster = start(setup().file("oci.conf", &oci_conf));
    let driver = format!(
        r#"{{"destination": "{ROOT}/driver", "source": "{ROOT}/driver", "type": "bind", "options": ["bind"]}},"#
    );
    cluster
        .user(&format!(
            "set -e; mkdir bundle; cp -a image bundle/rootfs; cd bundle; crun spec --rootless
             sed -i 's|\"mounts\": \\[|&{driver}|' config.json"
        ))
        .ok();
    let job = half_full(
        &cluster,
        "",
        &format!("srun --container={ROOT}/work/bundle /bin/{PROBE}"),
    );
    assert_is_held(&job.output());
}
