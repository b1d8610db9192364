//! `sgpumem check`: what is wrong with a setup, where, and what to do about it. The rules for the
//! files and the hardware are the model's, which slurmd applies too. This adds what only a look at
//! the installation and the running daemons can show.

mod advice;
mod daemons;
mod findings;
mod hooks;
mod job;
mod layers;
mod logins;
mod plugins;
mod policy;
mod running_node;

use std::collections::HashSet;

use gpu_mem_model::config::examine::{self, Examination, Host};
use gpu_mem_model::config::gres_line::check_plugin_is_loaded;
use gpu_mem_model::config::mend;
use gpu_mem_model::config::nodes::{NodeIndex, SlurmFiles};
use gpu_mem_model::config::redescribe::describe_node;
use gpu_mem_model::config::slurm_conf::SlurmConf;
use gpu_mem_model::config::time_limits;
use gpu_mem_model::node::config::Site;
use gpu_mem_model::placement::node_gres::offers_gpu_mem;
use gpu_mem_model::{Change, Kind, error};
use gpu_mem_node::config_files::{own_nodes, read_beside, read_slurm_files};
use gpu_mem_node::programs::run;
use gpu_mem_node::settings;

use crate::host::ThisHost;
use crate::installation::{assumed_slurm_version, gpu_plugin};
use crate::outcome::Outcome;
use findings::Findings;

#[derive(clap::Args)]
pub struct Options {
    /// Check this node [default: this host's node, or on other hosts every node's config]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Say why this job waits for GPU memory
    #[arg(long, value_name = "ID", conflicts_with = "node")]
    job: Option<u32>,
    /// Fail only where slurmd would start unsafely, and ask no daemon or driver
    #[arg(long, conflicts_with = "job")]
    before_slurmd: bool,
}

pub fn main(options: Options) -> Outcome {
    if let Some(id) = options.job {
        return job::explain(id);
    }
    let files = read_slurm_files();
    let own = own_nodes(&files.slurm);
    let mut findings = Findings::default();
    if options.before_slurmd {
        check_before_slurmd(&files, &own, &mut findings);
        return findings.finish(None);
    }
    let Some(index) = check_syntax(&files, &mut findings) else {
        return findings.finish(None);
    };
    let wanted = options.node.map_or(own.clone(), |name| vec![name]);
    if let [name] = &wanted[..]
        && index.node(name).is_none()
    {
        let path = files.slurm.path.display();
        Err(error!(
            Request,
            "{path} has no NodeName line for {name}", "give the node's name in Slurm with --node"
        ))?;
    }
    let examination = check_setup(&files, &index, &own, &wanted, &mut findings);
    let scope = match &examination.nodes[..] {
        [node] if own.contains(&node.name) => node.name.clone(),
        nodes => format!(
            "the config of {} node(s); run it on a node to check its GPUs too",
            nodes.len()
        ),
    };
    findings.finish(Some(&scope))
}

/// Slurm and the plugin refuse for themselves whatever else is wrong.
fn check_before_slurmd(files: &SlurmFiles, own: &[String], findings: &mut Findings) {
    let conf = SlurmConf::from_file(&files.slurm, assumed_slurm_version());
    plugins::check_for_slurmd(&files.slurm, &conf, findings);
    let Ok(index) = NodeIndex::new(files) else {
        return;
    };
    let own: HashSet<_> = own.iter().collect();
    for node in &index.nodes {
        if own.contains(&node.name) && offers_gpu_mem(index.line_of(node).gres()) {
            let lines = index.gres_lines_of(node).into_iter();
            let unloaded = lines.filter_map(|line| check_plugin_is_loaded(line).err());
            for fault in examine::unsafe_settings(files, &conf)
                .into_iter()
                .chain(unloaded)
            {
                findings.fault(fault);
            }
        }
    }
}

/// `None` if the files cannot be read as they were meant.
fn check_syntax<'a>(files: &'a SlurmFiles, findings: &mut Findings) -> Option<NodeIndex<'a>> {
    for fault in examine::syntax_faults(files) {
        findings.fault(fault);
    }
    if findings.has_faults() {
        return None;
    }
    let index = NodeIndex::new(files)
        .map_err(|fault| findings.fault(fault))
        .ok()?;
    // Only Slurm knows all its keys and values. Expanding a name makes it read the file, and asks no daemon.
    let said = run("scontrol", &["show", "hostnames", "node"])
        .err()
        .map(|said| said.to_string());
    if let Some(said) = said.filter(|said| said.contains("error:") || said.contains("fatal:")) {
        findings.fault(
            error!(
                Syntax,
                "Slurm cannot read it:\n{said}", "mend what it names"
            )
            .at(&files.slurm.whole()),
        );
        return None;
    }
    Some(index)
}

fn check_setup(
    files: &SlurmFiles,
    index: &NodeIndex,
    own: &[String],
    wanted: &[String],
    findings: &mut Findings,
) -> Examination {
    let cgroup_conf = read_beside(&files.slurm, "cgroup.conf");
    let own_conf = settings::read(&files.slurm.path);
    let site = Site {
        slurm: assumed_slurm_version(),
        conf: own_conf.clone().unwrap_or_default(),
        constrains_devices: advice::unconstrained_devices(&files.slurm, &cgroup_conf).is_none(),
    };
    let conf = SlurmConf::from_file(&files.slurm, site.slurm);
    let host = ThisHost::new(site, own, gpu_plugin(&files.slurm));
    let examination = examine::examine(files, index, wanted, &host);
    report_examination(files, index, &examination, wanted, &host, findings);

    if examination.nodes.is_empty() {
        let warning = error!(
            NodeLines,
            "no node has Gres=", "add the lines that `sgpumem config` prints on a node"
        );
        findings.warning(warning.at(&files.slurm.whole()));
    }
    let offers_shares = |node| offers_gpu_mem(index.line_of(node).gres());
    let has_shares = conf.has_gpu_mem() && examination.nodes.iter().any(offers_shares);
    if has_shares {
        if let Err(fault) = own_conf {
            findings.fault(fault);
        }
        let warnings = [
            advice::no_default_memory(&files.slurm),
            advice::rule_for_unknown_name(&host.site().conf.rules, &files.slurm, index),
            advice::unconstrained_devices(&files.slurm, &cgroup_conf),
            time_limits::let_shares_starve_whole_gpu_jobs(&files.slurm, index),
        ];
        hooks::check(&files.slurm, findings);
        for warning in warnings.into_iter().flatten() {
            findings.warning(warning);
        }
    }
    plugins::check(&files.slurm, &conf, findings);
    for (name, resolved) in &examination.resolved {
        running_node::check(name, resolved, &files.slurm, findings);
    }
    daemons::check(&files.slurm, index, &examination.nodes, findings);
    // These come last, as a fault of theirs must not hide that a daemon needs a restart.
    if has_shares {
        policy::check_accounting(files, index, &host.site().conf.rules, findings);
        policy::check_lua(files, &conf, findings);
    }
    if let Some(note) = advice::how_to_adopt(index, &examination.nodes) {
        println!("note: {note}");
    }
    examination
}

fn report_examination(
    files: &SlurmFiles,
    index: &NodeIndex,
    examination: &Examination,
    wanted: &[String],
    host: &ThisHost,
    findings: &mut Findings,
) {
    let mending = mend::mend(files, index, examination, wanted, host);
    for (finding, node) in &examination.findings {
        let mut error = finding.error.clone();
        if !finding.is_fault {
            findings.warning(error);
            continue;
        }
        if error.kind == Kind::OtherHardware {
            error.cause += ". The node will not start, or will drain, at its next restart";
        }
        // Lines that other nodes share are not edited, but the new ones can still be shown.
        let needs_lines =
            mending.edits.is_empty() && error.change.as_deref() == Some(&Change::DescribeCards);
        let own_node = node
            .as_ref()
            .filter(|node| needs_lines && host.runs(&node.name));
        if let Some(lines) = own_node.and_then(|node| describe_node(index, node, host)) {
            let (gres, gres_conf) = (lines.gres, lines.gres_conf.join("\n"));
            error.fix += &format!(
                ". For the cards that it has:\nin slurm.conf, Gres={gres}\nin gres.conf,\n{gres_conf}"
            );
        }
        findings.fault(error);
    }
    findings.set_mending(mending);
}
