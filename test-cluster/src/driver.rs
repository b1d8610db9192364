//! Describes a machine to the simulated driver.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::setup::required_variable;

/// A file that the Makefile has built, by its path under `build/`.
pub fn built(path: &str) -> PathBuf {
    PathBuf::from(required_variable("GPU_MEM_BUILD_DIR")).with_file_name(path)
}

/// A whole card.
pub fn card(name: &str, minor: u32, mib: u64) -> Value {
    json!({ "name": name, "minor": minor, "memory_mib": mib })
}

/// An A100 that is cut into equal slices.
pub fn sliced_card(minor: u32, slices: u32, profile: &str, mib: u64) -> Value {
    let slices: Vec<_> = (1..=slices)
        .map(|gi| json!({ "profile": profile, "memory_mib": mib, "gi": gi }))
        .collect();
    with(
        card("NVIDIA A100-SXM4-40GB", minor, 40960),
        "slices",
        json!(slices),
    )
}

/// A card or a machine with one more field set.
pub fn with(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

/// What [`Setup::driver`](crate::Setup::driver) takes.
pub fn machine(gpus: impl IntoIterator<Item = Value>) -> Value {
    json!({ "gpus": Vec::from_iter(gpus) })
}

/// Equal cards whose minor numbers follow their indexes.
pub fn equal_cards(count: u32, mib: u64) -> Value {
    machine((0..count).map(|minor| card("NVIDIA L4", minor, mib)))
}

/// What KFD keeps of each card on a small node, with what amdgpu pins.
pub const AMD_RESERVED_MIB: u64 = 392;

/// An MI210 on the PCI bus `number`, of which `mib` can be given out.
pub fn amd_card(number: u32, mib: u64) -> Value {
    let total = mib + AMD_RESERVED_MIB;
    json!({
        "product": "AMD Instinct MI210", "gpu_id": 24248 + 1000 * number, "minor": 128 + number,
        "location": number << 8, "unique_id": 0x1901_ef0c_5ba1_c000_u64 + u64::from(number),
        "memory_mib": total, "card_mib": total, "reserved_mib": AMD_RESERVED_MIB,
    })
}

/// An MI308X in CPX mode. As on a real one, its partitions have one UUID. It must be the last card.
pub fn amd_partitions(number: u32, count: u32, mib: u64) -> Vec<Value> {
    let partition = |part: u32| {
        let mut gpu = amd_card(number, mib);
        for key in ["gpu_id", "minor", "location"] {
            gpu[key] = json!(gpu[key].as_u64().unwrap() + u64::from(part));
        }
        gpu["product"] = json!("AMD Instinct MI308X");
        gpu["partition_mode"] = json!("CPX");
        with(
            gpu,
            "card_mib",
            json!(u64::from(count) * (mib + AMD_RESERVED_MIB)),
        )
    };
    (0..count).map(partition).collect()
}

/// With NVIDIA's libraries installed, and not its driver.
pub fn amd_machine(gpus: impl IntoIterator<Item = Value>) -> Value {
    json!({ "amd_gpus": Vec::from_iter(gpus), "fault": "not_loaded" })
}

/// The minor numbers of its files in /dev/dri.
pub(crate) fn render_minors(machine: &Value) -> Vec<u64> {
    let lists = ["amd_gpus", "intel_gpus"].map(|key| machine[key].as_array());
    let gpus = lists.into_iter().flatten().flatten();
    gpus.map(|gpu| gpu["minor"].as_u64().unwrap()).collect()
}

/// What the kernel module would list in mig-minors, for each slice: its name and number.
pub(crate) fn capabilities(machine: &Value) -> Vec<(String, u64)> {
    let mut capabilities = Vec::new();
    for gpu in machine["gpus"].as_array().into_iter().flatten() {
        for slice in gpu["slices"].as_array().into_iter().flatten() {
            let [minor, gi, ci] = [&gpu["minor"], &slice["gi"], &slice["ci"]]
                .map(|number| number.as_u64().unwrap_or(0));
            // The numbering of NVIDIA's kernel module: 9 for each instance, and 135 for each card.
            let first = minor * 135 + gi * 9 + 3;
            capabilities.push((format!("gpu{minor}/gi{gi}/access"), first));
            capabilities.push((format!("gpu{minor}/gi{gi}/ci{ci}/access"), first + 1 + ci));
        }
    }
    capabilities
}

/// Turns what `gpu-client uuids` prints into the cards' numbers, with `.N` for a card's Nth slice or
/// partition. Those two numbers are the first two bytes of each simulated UUID or PCI location.
pub fn cards_named(uuids: &str) -> String {
    let name = |uuid: &str| match [0, 2]
        .map(|at| u8::from_str_radix(uuid.get(at..at + 2).unwrap_or("?"), 16))
    {
        [Ok(index), Ok(0)] => index.to_string(),
        [Ok(index), Ok(slice)] => format!("{index}.{slice}"),
        _ => panic!("the client found no GPU: {uuids}"),
    };
    uuids.split(',').map(name).collect::<Vec<_>>().join(",")
}
