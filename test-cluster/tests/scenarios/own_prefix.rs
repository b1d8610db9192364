//! A Slurm outside the usual places, where systemd and sudo give `sgpumem` no PATH or SLURM_CONF for it.
//! `make install` then leaves two links.

use test_cluster::{Hosts, ROOT, Setup};

#[test]
fn sgpumem_reads_that_slurms_config() {
    let cluster = Setup::equal(1, 2, 1000).line("NoSuchSetting=1").prepare();
    let link = format!("ln -s {ROOT} {ROOT}/lib/slurm-gpu-mem/slurm-config");
    let said = cluster
        .admin(&format!("{link}; env -u SLURM_CONF sgpumem check"))
        .stdout;
    assert!(
        said.contains(&format!("fault: {ROOT}/slurm.conf")),
        "{said}"
    );
}

#[test]
fn sgpumem_runs_that_slurms_commands_unless_the_caller_has_chosen_others() {
    let cluster = Setup::equal(1, 2, 1000).start();
    // Two prefixes, each of whose `scontrol` says that it was called.
    cluster
        .admin(&format!(
            r#"set -e; cd {ROOT}
               for prefix in site module; do
                 mkdir -p $prefix/bin; ln -s $(command -v srun) $(command -v sbatch) $prefix/bin
                 printf '#!/bin/sh\necho %s >{ROOT}/called\nexec %s "$@"\n' $prefix $(command -v scontrol) |
                   install /dev/stdin $prefix/bin/scontrol
               done
               ln -s {ROOT}/site lib/slurm-gpu-mem/slurm"#
        ))
        .ok();
    let called_with = |path: &str| {
        let check = format!("PATH={path} {ROOT}/bin/sgpumem check >&2 && cat {ROOT}/called");
        cluster.admin(&check).ok()
    };
    assert_eq!(called_with("/usr/bin:/bin"), "site");
    assert_eq!(
        called_with(&format!("{ROOT}/module/bin:/usr/bin:/bin")),
        "module"
    );
}
