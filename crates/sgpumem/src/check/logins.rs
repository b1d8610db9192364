//! Whether a login into a job gets that job's share.

use std::fs;
use std::path::Path;

use gpu_mem_model::{Error, Place, error};
use gpu_mem_node::layout::own_library;

/// sshd's PAM settings, with those of the files that they include.
fn sshd_pam_lines() -> Vec<String> {
    const MOST_FILES: usize = 32;
    let (mut files, mut lines) = (vec!["sshd".to_owned()], Vec::new());
    for _ in 0..MOST_FILES {
        let Some(file) = files.pop() else { break };
        let text = fs::read_to_string(Path::new("/etc/pam.d").join(file)).unwrap_or_default();
        for line in text.lines().filter_map(|line| line.split('#').next()) {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["@include", file] | [_, "include" | "substack", file] => {
                    files.push(file.to_owned())
                }
                _ => lines.push(line.to_owned()),
            }
        }
    }
    lines
}

pub fn without_shares() -> Option<Error> {
    const MODULE: &str = "pam_gpu_mem.so";
    let lines = sshd_pam_lines();
    let has = |module| lines.iter().any(|line| line.contains(module));
    if !has("pam_slurm_adopt.so") || has(MODULE) {
        return None;
    }
    let module = own_library(MODULE);
    let module = module.display();
    let warning = error!(
        Daemon,
        "a login that pam_slurm_adopt puts in a job is not told the job's card or its share",
        "add the line: session optional {module}"
    );
    Some(warning.at(&Place::whole_file(Path::new("/etc/pam.d/sshd"))))
}
