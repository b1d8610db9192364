//! From a node's lines and its hardware to its cards, as slurmd and `sgpumem check` both do it.

use gpu_mem_model::Kind;
use gpu_mem_model::config::examine::GpuPlugin;
use gpu_mem_model::node::Resolved;
use gpu_mem_model::node::cards::CardTable;
use gpu_mem_model::node::inventory::Device;

use crate::node::{FakeHost, SETTINGS, card, files, slice};
use crate::refused;

const TWO: &str = "gpu:2,gpu_mem:2000";
const TWO_GPUS: &str = "Name=gpu File=/dev/nvidia[0-1]";

/// What a job would call each card.
fn names(resolved: &Resolved) -> Vec<String> {
    let table = resolved.table.as_ref().unwrap();
    let name = |card| {
        table
            .uuid_of(card)
            .map_or(card.number.to_string(), String::from)
    };
    table.cards.iter().map(name).collect()
}

fn cores(resolved: &Resolved) -> Vec<&str> {
    resolved
        .gpus
        .iter()
        .map(|gpu| gpu.cores.as_deref().unwrap())
        .collect()
}

fn two_cards() -> [Device; 2] {
    [card(0, "l4", 1000), card(1, "l4", 1000)]
}

#[track_caller]
fn warns(resolved: &Resolved, words: &str) {
    let warnings = &resolved.warnings;
    assert!(
        warnings
            .iter()
            .any(|warning| warning.to_string().contains(words)),
        "expected {words:?}: {warnings:#?}"
    );
}

#[test]
fn every_shared_card_gets_cores() {
    let resolved = FakeHost::without_driver()
        .resolve(
            TWO,
            "Name=gpu File=/dev/nvidia0 Cores=4-7\nName=gpu File=/dev/nvidia1",
        )
        .unwrap();
    assert_eq!(
        (
            cores(&resolved),
            &resolved.pools[..],
            &resolved.warnings[..]
        ),
        (vec!["4-7", "0-7"], &[1000, 1000][..], &[][..])
    );
}

#[test]
fn numbers_of_threads_are_ignored_or_refused_as_slurm_does() {
    let lines =
        "Name=gpu File=/dev/nvidia0 CPUs=0-3,8-11\nName=gpu File=/dev/nvidia1 CPUs=4-7,12-15";
    let resolved = FakeHost::without_driver()
        .on_slurm(22, 5)
        .resolve(TWO, lines)
        .unwrap();
    assert_eq!(cores(&resolved), ["0-7", "0-7"]);
    warns(
        &resolved,
        "gres.conf:2: a GPU's Cores= or CPUs= is \"4-7,12-15\"",
    );
    warns(&resolved, "write Cores=4-7");
    refused(
        FakeHost::without_driver().resolve(TWO, lines),
        "write Cores=0-3",
    );
}

#[test]
fn parts_of_sockets_are_refused_from_the_release_that_rejects_them() {
    let is_sound = |written: &str, (major, minor)| {
        let slurm_conf = format!("{SETTINGS}\nNodeName=n1 CPUs=16 CoresPerSocket=4 Gres={TWO}");
        let files = files(&slurm_conf, &format!("{TWO_GPUS} Cores={written}"));
        !FakeHost::without_driver()
            .on_slurm(major, minor)
            .examine(&files)
            .has_faults()
    };
    for (written, expected) in [
        ("4-7", [true, true, true]),
        ("8-15,0-7", [true, true, true]),
        ("0-7", [true, true, false]),
        ("0-3,8-11", [true, true, false]),
        ("0-2", [true, false, false]),
        ("2-5", [true, false, false]),
        ("0-16", [true, false, false]),
        ("first", [true, false, false]),
    ] {
        assert_eq!(
            [(24, 5), (24, 11), (25, 11)].map(|release| is_sound(written, release)),
            expected,
            "{written}"
        );
    }
}

#[test]
fn only_a_file_named_nvidia_gives_a_card_its_number() {
    let host = FakeHost::without_driver();
    for (files, expected) in [
        ("/dev/nvidia[2,5]", ["2", "5"]),
        ("/dev/dri/renderD[128-129]", ["0", "1"]),
        ("/dev/tty7,/dev/nvidia3", ["0", "3"]),
    ] {
        assert_eq!(
            names(
                &host
                    .resolve(TWO, &format!("Name=gpu File={files}"))
                    .unwrap()
            ),
            expected
        );
    }
    let clash = "Name=gpu File=/dev/nvidia1,/dev/card0";
    refused(host.resolve(TWO, clash), "would both be GPU 1");
    assert_eq!(names(&host.resolve("gpu:2", clash).unwrap()), ["0", "1"]);
}

#[test]
fn the_driver_has_the_last_word_on_numbers_and_sizes() {
    let mut devices = [card(0, "t4", 1000), card(1, "a100", 3000)];
    (devices[0].files[0], devices[1].files[0]) = ("/dev/nvidia1".into(), "/dev/nvidia0".into());
    let host = FakeHost::with(devices);
    let resolved = host
        .resolve(
            "gpu:2,gpu_mem:4000",
            "Name=gpu File=/dev/nvidia1,/dev/nvidia0",
        )
        .unwrap();
    assert_eq!(
        (names(&resolved), resolved.pools),
        (vec!["0".into(), "1".into()], vec![1000, 3000])
    );
    refused(
        host.resolve("gpu:2,gpu_mem:4000", TWO_GPUS),
        "the driver's order",
    );
    refused(
        host.resolve(
            "gpu:t4:1,gpu_mem:1000",
            "Name=gpu Type=t4 File=/dev/nvidia0",
        ),
        "but it is a a100",
    );
    let lost = host
        .resolve("gpu:1,gpu_mem:1000", "Name=gpu File=/dev/nvidia2")
        .unwrap_err();
    assert_eq!(
        (lost.kind, lost.place.unwrap().to_string()),
        (Kind::OtherHardware, "gres.conf:1".into())
    );
}

#[test]
fn a_slice_may_be_given_by_any_files_that_only_it_has() {
    let host = FakeHost::with([slice(12, 13), slice(21, 22), slice(21, 23)]);
    let resolve = |files: &str| {
        let key = if files.contains(',') {
            "MultipleFiles"
        } else {
            "File"
        };
        let files = files.replace("cap", "/dev/nvidia-caps/nvidia-cap");
        host.resolve("gpu:1,gpu_mem:5000", &format!("Name=gpu {key}={files}"))
    };
    for (files, uuid) in [
        ("/dev/nvidia0,cap12,cap13", "MIG-13"),
        ("/dev/nvidia0,cap12", "MIG-13"),
        ("cap12", "MIG-13"),
        ("/dev/nvidia0,cap21,cap23", "MIG-23"),
    ] {
        assert_eq!(names(&resolve(files).unwrap()), [uuid]);
    }
    refused(
        resolve("/dev/nvidia0,cap21"),
        "a GPU instance with 2 compute instances",
    );
    refused(resolve("/dev/nvidia0,cap12,cap22"), "is no MIG slice");
    refused(resolve("/dev/nvidia0"), "is no whole GPU");
}

#[test]
fn confined_jobs_are_told_a_uuid_where_they_can_open_a_card_that_is_not_listed() {
    let mut host = FakeHost::with(two_cards());
    let second_only = |host: &FakeHost, flags| {
        host.resolve(
            "gpu:1,gpu_mem:1000",
            &format!("Name=gpu File=/dev/nvidia1{flags}"),
        )
    };
    assert_eq!(names(&second_only(&host, "").unwrap()), ["1"]);
    host.site.constrains_devices = true;
    assert_eq!(names(&second_only(&host, "").unwrap()), ["GPU-1"]);
    assert_eq!(names(&host.resolve(TWO, TWO_GPUS).unwrap()), ["0", "1"]);
    refused(
        second_only(&host, " Flags=no_gpu_env"),
        "the first card that it can open",
    );
}

#[test]
fn a_confined_slice_must_list_each_file_of_its_own_that_another_line_has() {
    let mut host = FakeHost::with([slice(12, 13), slice(21, 22)]);
    let lines = "Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap12\nName=gpu File=/dev/nvidia-caps/nvidia-cap21";
    assert_eq!(
        names(&host.resolve(TWO, lines).unwrap()),
        ["MIG-13", "MIG-22"]
    );
    host.site.constrains_devices = true;
    refused(
        host.resolve(TWO, lines),
        "gres.conf:2: the slice /dev/nvidia-caps/nvidia-cap21 needs /dev/nvidia0",
    );
}

#[test]
fn detection_fills_in_what_the_lines_leave_out_and_checks_the_rest() {
    let mut devices = [card(0, "a100", 1000), card(1, "a10", 1000)];
    for (device, other) in devices.iter_mut().zip([1, 0]) {
        device.sockets = vec![device.index];
        device.links.insert(other, 2);
    }
    let host = FakeHost::with(devices);
    let resolved = host
        .resolve("gpu:a10:1,gpu:a100:1,gpu_mem:2000", "AutoDetect=nvml")
        .unwrap();
    let described = resolved
        .gpus
        .iter()
        .map(|gpu| [&gpu.gpu_type, &gpu.cores, &gpu.links].map(|value| value.as_deref().unwrap()));
    assert_eq!(
        Vec::from_iter(described),
        [["a100", "0-3", "-1,2"], ["a10", "4-7", "2,-1"]]
    );
    for (written, fix) in [
        ("Links=-1,1", "write Links=-1,2"),
        ("Cores=4-7", "write Cores=0-3"),
    ] {
        refused(
            host.resolve(
                TWO,
                &format!("AutoDetect=nvml\nName=gpu File=/dev/nvidia0 {written}"),
            ),
            fix,
        );
    }
    refused(
        host.resolve("gpu:3,gpu_mem:2000", "AutoDetect=nvml"),
        "gives this node gpu:3",
    );
    refused(
        FakeHost::without_driver().resolve(TWO, "AutoDetect=nvml"),
        "there is no NVIDIA driver",
    );
    refused(
        host.resolve(TWO, "AutoDetect=nvml\nNodeName=n1 AutoDetect=off"),
        "have no device file",
    );
}

#[test]
fn autodetect_without_slurms_plugin_for_it() {
    let listed = format!("AutoDetect=nvml\n{TWO_GPUS}");
    let stock = |host, demands_it| FakeHost {
        gpu_plugin: GpuPlugin::SlurmsWithoutNvml { demands_it },
        ..host
    };
    let (with_driver, without) = (|| FakeHost::with(two_cards()), FakeHost::without_driver);
    refused(
        stock(with_driver(), true).resolve(TWO, &listed),
        "has no gpu_nvml.so",
    );
    refused(
        stock(with_driver(), false).resolve(TWO, "AutoDetect=nvml"),
        "has no gpu_nvml.so",
    );
    for host in [
        stock(with_driver(), false),
        stock(without(), true),
        stock(with_driver().on_slurm(22, 5), true),
    ] {
        assert_eq!(host.resolve(TWO, &listed).unwrap().pools, [1000, 1000]);
    }
}

#[test]
fn a_detected_gpu_takes_the_flags_of_a_listed_one_from_25_11() {
    let lines = "AutoDetect=nvml\nName=gpu File=/dev/nvidia0 Flags=amd_gpu_env";
    assert!(
        FakeHost::with(two_cards())
            .resolve(TWO, lines)
            .unwrap()
            .table
            .unwrap()
            .vendors
            .nvidia
    );
    refused(
        FakeHost::with(two_cards())
            .on_slurm(25, 11)
            .resolve(TWO, lines),
        "leave CUDA_VISIBLE_DEVICES unset",
    );
}

#[test]
fn a_count_for_one_card_of_four_is_a_warning_with_the_total() {
    let host = FakeHost::with((0..4).map(|index| card(index, "a100", 81920)));
    let resolve = |count| {
        host.resolve(
            &format!("gpu:4,gpu_mem:{count}"),
            "Name=gpu File=/dev/nvidia[0-3]",
        )
        .unwrap()
    };
    assert_eq!(resolve(81920).pools, [20480; 4]);
    warns(
        &resolve(81920),
        "write gpu_mem:327680 in slurm.conf and Count=327680",
    );
    assert_eq!(resolve(300_000).warnings, []);
}

#[test]
fn flags_that_would_leave_a_job_without_its_card_are_named() {
    let mut host = FakeHost::with(two_cards());
    for (lines, words) in [
        (
            "\nName=gpu_mem Count=2000 Flags=CountOnly",
            "gres.conf:2: with Flags=CountOnly",
        ),
        (" Flags=countonly", "gpu has Flags=CountOnly"),
        (" Flags=no_gpu_env", "leave CUDA_VISIBLE_DEVICES unset"),
        (" Flags=explicit", "leave CUDA_VISIBLE_DEVICES unset"),
        (
            " Flags=no_gpu_env,amd_gpu_env",
            "no_gpu_env beside a vendor's flag",
        ),
        (
            "\nName=gpu File=/dev/nvidia2 Flags=nvidia_gpu_env",
            "an earlier line for gpu has other Flags",
        ),
    ] {
        refused(host.resolve(TWO, &format!("{TWO_GPUS}{lines}")), words);
    }
    host.site.constrains_devices = true;
    assert!(
        !host
            .resolve(TWO, &format!("{TWO_GPUS} Flags=no_gpu_env"))
            .unwrap()
            .table
            .unwrap()
            .vendors
            .nvidia
    );
}

#[test]
fn lines_are_merged_in_slurms_order_and_to_its_count() {
    let lines = "NodeName=n1 Name=gpu Type=B File=/dev/nvidia0\nNodeName=n2 Name=gpu File=/dev/absent\n\
                 Name=gpu Type=b File=/dev/nvidia1\nName=gpu Type=a File=/dev/nvidia[2-3]";
    let resolved = FakeHost::without_driver()
        .resolve("gpu:a:1,gpu:b:2,gpu_mem:a:500,gpu_mem:b:601", lines)
        .unwrap();
    assert_eq!(
        (names(&resolved).join(","), &resolved.pools[..]),
        ("2,1,0".into(), &[500, 301, 300][..])
    );
    warns(&resolved, "gres.conf counts 2 where slurm.conf has gpu:a:1");
}

#[test]
fn flags_are_inherited_in_the_order_of_the_file() {
    let [first, second] = [
        "NodeName=n1 Name=gpu File=/dev/nvidia0 Flags=nvidia_gpu_env",
        "Name=gpu File=/dev/nvidia1",
    ];
    let host = FakeHost::without_driver();
    assert!(
        !host
            .resolve(TWO, &format!("{first}\n{second}"))
            .unwrap()
            .table
            .unwrap()
            .vendors
            .amd
    );
    refused(
        host.resolve(TWO, &format!("{second}\n{first}")),
        "gres.conf:2: an earlier line for gpu has other Flags",
    );
}

#[test]
fn what_could_overbook_a_card_is_refused() {
    let host = FakeHost::without_driver();
    refused(
        host.resolve("GPU:2,gpu_mem:2000", TWO_GPUS),
        "does not take GPU in Gres= for gpu",
    );
    refused(
        host.resolve("gpu:no_consume:2,gpu_mem:2000", TWO_GPUS),
        "remove :no_consume",
    );
    refused(
        host.resolve(TWO, "Name=gpu File=/dev/nvidia0,/dev/nvidia0"),
        "listed twice",
    );
    refused(
        host.resolve(TWO, &format!("{TWO_GPUS} Links=-1,0,0")),
        "Links= has 3 numbers",
    );
    refused(
        host.resolve(TWO, &format!("{TWO_GPUS}\nName=gpu File=/dev/absent")),
        "gres.conf:2: cannot use /dev/absent",
    );
    let mut devices = two_cards();
    devices[1].shareable = false;
    refused(
        FakeHost::with(devices).resolve(TWO, TWO_GPUS),
        "nvidia-smi -i 1 -c DEFAULT",
    );
}

#[test]
fn from_another_host_only_a_cloud_node_must_count_each_type() {
    let is_sound = |state| {
        let slurm_conf =
            format!("{SETTINGS}\nNodeName=n2 State={state} Gres=gpu:a:1,gpu:b:1,gpu_mem:2000");
        let files = files(
            &slurm_conf,
            "Name=gpu Type=a File=/dev/absent0\nName=gpu Type=b File=/dev/absent1",
        );
        !FakeHost::without_driver().examine(&files).has_faults()
    };
    assert_eq!(["UNKNOWN", "CLOUD"].map(is_sound), [true, false]);
}

#[test]
fn the_card_table_is_read_back_whole_or_refused() {
    let table = FakeHost::with(two_cards())
        .resolve(TWO, TWO_GPUS)
        .unwrap()
        .table
        .unwrap();
    let payload = table.to_payload();
    assert_eq!(CardTable::from_payload(&payload), Ok(table));
    refused(
        CardTable::from_payload(&payload[..payload.len() - 1]),
        "restart slurmd",
    );
    refused(
        CardTable::from_payload(&[&[0, 0, 0, 2], &payload[4..]].concat()),
        "restart slurmd",
    );
}

#[test]
fn slurms_own_detection_puts_slices_last_from_23_02_7_and_always_one_with_two_of_its_files() {
    let two = "/dev/nvidia0,/dev/nvidia-caps/nvidia-cap12";
    let three = format!("{two},/dev/nvidia-caps/nvidia-cap13");
    for (gpu_plugin, (major, minor), files, pools) in [
        (GpuPlugin::Ours, (24, 11), two, [5000, 2000]),
        (GpuPlugin::Slurms, (22, 5), &three, [5000, 2000]),
        (GpuPlugin::Slurms, (22, 5), two, [2000, 5000]),
        (GpuPlugin::Slurms, (24, 11), &three, [2000, 5000]),
    ] {
        let host = FakeHost {
            gpu_plugin,
            ..FakeHost::with([slice(12, 13), card(1, "l4", 2000)]).on_slurm(major, minor)
        };
        let lines = format!(
            "AutoDetect=nvml\nName=gpu Type=1g.5gb MultipleFiles={files}\n\
             Name=gpu_mem Type=1g.5gb Count=5000\nName=gpu_mem Type=l4 Count=2000"
        );
        let resolved = host.resolve(
            "gpu:1g.5gb:1,gpu:l4:1,gpu_mem:1g.5gb:5000,gpu_mem:l4:2000",
            &lines,
        );
        assert_eq!(resolved.unwrap().pools, pools, "{major}.{minor}: {files}");
    }
}
