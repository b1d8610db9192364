//! The calls that we redirect in the controller.

use std::fs;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol};
use test_cluster::{Cluster, Hosts, ROOT, Setup, slurm_is_at_least};

/// Puts a copy of Slurm's select plugin in front of it, which calls a function by its other name.
/// That plugin works as before, and has no slot for the name that we look for.
fn drop_prefix_of_import(cluster: &Cluster, name: &str, prefix: &str) {
    let stock = std::env::var("SLURM_PLUGIN_DIR").unwrap();
    let mut bytes = fs::read(format!("{stock}/select_cons_tres.so")).unwrap();
    let file = ElfFile64::<Endianness>::parse(&*bytes).unwrap();
    let symbol = file
        .dynamic_symbols()
        .find(|symbol| symbol.name() == Ok(name))
        .unwrap();
    let (table, _) = file
        .section_by_name(".dynsym")
        .unwrap()
        .file_range()
        .unwrap();
    // A symbol starts with the offset of its name.
    let at = table as usize + symbol.index().0 * size_of_val(symbol.elf_symbol());
    let offset = u32::from_ne_bytes(bytes[at..at + 4].try_into().unwrap()) + prefix.len() as u32;
    bytes[at..at + 4].copy_from_slice(&offset.to_ne_bytes());
    fs::write(
        cluster.path(&format!("{ROOT}/plugins/select_cons_tres.so")),
        bytes,
    )
    .unwrap();
}

#[test]
fn what_depends_on_a_missing_hook_is_refused_and_check_says_why() {
    let cluster = Setup::equal(1, 2, 1000).prepare();
    drop_prefix_of_import(&cluster, "slurm_list_find_first", "slurm_");
    let words = "select_cons_tres.so does not import slurm_list_find_first";
    let said = cluster.admin("sgpumem check").stdout;
    assert!(
        said.contains(words) && said.contains("reserve whole nodes"),
        "{said}"
    );

    cluster.start_controller();
    cluster.start_nodes();
    if slurm_is_at_least("23.11") {
        cluster
            .user("sbatch --gres=gpu:2,gpu_mem:300 --wrap=true")
            .refused(words);
    }
    let jobs = ["gpu_mem:600", "gpu:1"].map(|gres| cluster.submit(&format!("--gres={gres}")));
    assert_eq!(crate::cards(&jobs), ["0", "1"]);
    cluster.edit(|setup| setup.site("KeepWhole=1"));
    cluster.reconfigure();
    cluster
        .user("sbatch --gres=gpu_mem:300 --wrap=true")
        .refused(words);
}

#[test]
fn the_controller_has_no_thread_of_ours() {
    let cluster = Setup::equal(1, 2, 1000).start();
    cluster.submit("--gres=gpu_mem:600").runs();
    let names = cluster
        .admin(&format!(
            "cat /proc/$(cat {ROOT}/slurmctld.pid)/task/*/comm"
        ))
        .ok();
    assert!(
        names.contains("bckfl") && !names.contains("gpu_mem"),
        "{names}"
    );
}
