//! The cluster-wide settings.

use gpu_mem_model::config::slurm_conf::SlurmConf;

use crate::refused;

fn sound() -> SlurmConf {
    SlurmConf {
        select_type: "select/cons_tres".into(),
        gres_types: "nic,gpu,mps,shard,gpu_mem,scratch".into(),
        job_submit_plugins: "lua,job_submit/gpu_mem".into(),
        cli_filter_plugins: "gpu_mem".into(),
        scatters_shares: false,
    }
}

#[test]
fn a_sound_setup_has_no_fault() {
    assert_eq!(
        (sound().faults(), sound().required_settings()),
        (vec![], vec![])
    );
}

#[test]
fn one_message_names_every_line_to_change() {
    let conf = SlurmConf {
        select_type: "select/linear".into(),
        gres_types: "gpu_mem,nic".into(),
        job_submit_plugins: "lua".into(),
        ..sound()
    };
    for line in [
        "SelectType=select/cons_tres",
        "JobSubmitPlugins=lua,gpu_mem",
        "GresTypes=gpu,nic,gpu_mem",
    ] {
        refused(conf.check(), line);
    }
}

#[test]
fn a_new_site_is_told_the_four_settings() {
    let settings = SlurmConf::default().required_settings().into_iter();
    let settings: Vec<_> = settings
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    assert_eq!(
        settings.join(" "),
        "SelectType=select/cons_tres GresTypes=gpu,gpu_mem JobSubmitPlugins=gpu_mem CliFilterPlugins=gpu_mem"
    );
}
