use gpu_mem_model::config::slurm_conf::{SlurmConf, node_faults, refuse_if_any};

use crate::refused;

const SOUND: SlurmConf = SlurmConf {
    select_type: "select/cons_tres",
    gres_types: "nic,gpu,mps,shard,gpu_mem,scratch",
    job_submit_plugins: "lua,job_submit/gpu_mem",
    slurmctld_parameters: "enable_configless",
    multiple_sharing_gres_per_job: false,
};

#[test]
fn a_sound_setup_has_no_fault() {
    assert_eq!(SOUND.faults(), []);
    assert_eq!(
        node_faults("gpu:t4:2,shard:0,gpu_mem:900,bandwidth:no_consume:4G"),
        []
    );
}

#[test]
fn one_message_names_every_line_to_change() {
    let faults = SlurmConf {
        select_type: "select/linear",
        gres_types: "gpu_mem,nic",
        job_submit_plugins: "lua",
        ..SOUND
    }
    .faults();
    for line in [
        "SelectType=select/cons_tres",
        "JobSubmitPlugins=lua,gpu_mem",
        "GresTypes=gpu,nic,gpu_mem",
    ] {
        refused(refuse_if_any(&faults), line);
    }
}
