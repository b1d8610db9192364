//! A random config for a random machine, as people write it and as they get it wrong. It does not
//! know which of its oddities are faults: the daemons say that.

use std::collections::BTreeSet;

use fastrand::Rng;
use test_cluster::Setup;

use super::machine::{Device, Machine};

pub struct Generated {
    pub setup: Setup,
    /// It has no oddity, so it must pass.
    pub is_plain: bool,
    pub has_driver: bool,
    pub has_several_types: bool,
    /// The names of the cards that the config offers, and of all that the machine has.
    pub listed_cards: BTreeSet<String>,
    pub all_cards: BTreeSet<String>,
    /// How many whole-GPU jobs are to start before the share.
    pub turn_of_share: usize,
}

/// A line of gres.conf.
type Line = Vec<(&'static str, String)>;

struct Dice {
    rng: Rng,
    oddities: u32,
}

impl Dice {
    fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    fn is_odd_one_in(&mut self, chances: u32) -> bool {
        let is_odd = self.one_in(chances);
        self.oddities += u32::from(is_odd);
        is_odd
    }

    fn pick<T>(&mut self, choices: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> T {
        self.rng.choice(choices).unwrap()
    }
}

pub fn generate(seed: u64) -> Generated {
    let mut rng = Rng::with_seed(seed);
    let machine = Machine::random(&mut rng);
    let dice = &mut Dice { rng, oddities: 0 };
    let has_driver = machine.driver.is_some();
    let has_our_plugin = dice.one_in(2);
    let detects = has_driver
        && if has_our_plugin {
            dice.one_in(2)
        } else {
            dice.is_odd_one_in(20)
        };
    let mut devices = machine.devices.clone();
    if devices.len() > 1 && !detects && dice.one_in(3) {
        devices.remove(0);
    }
    let has_several_types = devices
        .iter()
        .any(|device| device.gpu_type != devices[0].gpu_type);
    let is_typed = has_several_types || dice.one_in(2);

    let mut lines = gpu_lines(&machine, &devices, is_typed, dice);
    if detects {
        lines.retain(|_| dice.one_in(2));
    }
    let counts_are_typed = is_typed
        && if has_several_types {
            !dice.is_odd_one_in(3)
        } else {
            dice.one_in(2)
        };
    let mut gres = gpu_entries(&devices, is_typed, dice);
    add_counts(
        &devices,
        counts_are_typed,
        has_driver,
        &mut gres,
        &mut lines,
        dice,
    );
    dice.rng.shuffle(&mut lines);
    let mut gres_conf: Vec<_> = lines.iter().map(|line| spell(line, dice)).collect();
    if detects {
        let at = dice.rng.usize(..=gres_conf.len());
        gres_conf.insert(
            at,
            dice.pick(["AutoDetect=nvml", "NodeName=n1 AutoDetect=nvml"])
                .to_owned(),
        );
    }

    let Machine {
        sockets,
        cores_per_socket,
        threads,
        ..
    } = machine;
    let node = format!(
        "Sockets={sockets} CoresPerSocket={cores_per_socket} ThreadsPerCore={threads} Gres={}",
        gres.join(",")
    );
    let mut setup = Setup::empty()
        .topology(sockets, cores_per_socket, threads)
        .node("n1", &node)
        .gres_conf(&gres_conf.join("\n"));
    setup = match &machine.driver {
        Some(description) => setup.driver(description.clone()),
        None => setup.kernel_files(&device_files(&machine)),
    };
    // With no driver, every confined job would rightly be told 0.
    if has_driver && dice.one_in(4) {
        setup = setup.constrain_devices();
    }
    if has_our_plugin {
        setup = setup.our_gpu_plugin();
    }
    if dice.is_odd_one_in(20) {
        setup = setup.with(dice.pick([
            "GresTypes=gpu_mem,gpu",
            "GresTypes=gpu",
            "JobSubmitPlugins=",
        ]));
    }
    Generated {
        setup,
        is_plain: dice.oddities == 0,
        has_driver,
        has_several_types,
        listed_cards: names(&devices),
        all_cards: names(&machine.devices),
        turn_of_share: dice.rng.usize(..6),
    }
}

fn names(devices: &[Device]) -> BTreeSet<String> {
    let name =
        |(position, device): (usize, &Device)| device.name.clone().unwrap_or(position.to_string());
    devices.iter().enumerate().map(name).collect()
}

fn device_files(machine: &Machine) -> String {
    let files = machine
        .devices
        .iter()
        .map(|device| &device.files[0])
        .enumerate();
    let make = |(minor, file)| {
        format!("mkdir -p $(dirname {file}); [ -e {file} ] || mknod {file} c 226 {minor}\n")
    };
    files.map(make).collect()
}

fn gpu_lines(machine: &Machine, devices: &[Device], is_typed: bool, dice: &mut Dice) -> Vec<Line> {
    let has_cores = dice.one_in(2);
    let mut flags = dice.one_in(6).then_some("nvidia_gpu_env");
    if dice.is_odd_one_in(12) {
        // With no driver, nothing can show which card a job without the variable would use.
        let odd = [
            "CountOnly",
            "no_gpu_env",
            "amd_gpu_env",
            "explicit",
            "no_gpu_env,nvidia_gpu_env",
        ];
        flags = Some(if machine.driver.is_some() {
            dice.pick(odd)
        } else {
            "CountOnly"
        });
    }
    let mut lines = Vec::new();
    for (position, device) in devices.iter().enumerate() {
        let name = if dice.is_odd_one_in(50) { "GPU" } else { "gpu" };
        let mut line = vec![("Name", name.to_owned())];
        if is_typed != dice.is_odd_one_in(40) {
            let spellings = [device.gpu_type.to_owned(), device.gpu_type.to_uppercase()];
            line.push(("Type", spellings[usize::from(dice.one_in(8))].clone()));
        }
        line.push(match &device.files[..] {
            [file] => ("File", file.clone()),
            [_, instance, _] if dice.is_odd_one_in(5) => ("File", instance.clone()),
            files => ("MultipleFiles", files[..dice.pick([2, 3])].join(",")),
        });
        if has_cores {
            line.push(cores(machine, device, dice));
        }
        if dice.is_odd_one_in(25) {
            let link = |other| if other == position { "-1" } else { "1" };
            let length = devices.len() + dice.rng.usize(..2);
            line.push(("Links", (0..length).map(link).collect::<Vec<_>>().join(",")));
        }
        if dice.is_odd_one_in(50) {
            line.push(("Count", dice.pick(["1", "2"]).to_owned()));
        }
        let own_flags = if dice.is_odd_one_in(40) {
            Some("nvidia_gpu_env,opencl_env")
        } else {
            flags
        };
        line.extend(own_flags.map(|flags| ("Flags", flags.to_owned())));
        lines.push(line);
    }
    if dice.is_odd_one_in(30) {
        lines.push(lines[0].clone());
    }
    lines
}

fn cores(machine: &Machine, device: &Device, dice: &mut Dice) -> (&'static str, String) {
    let size = machine.cores_per_socket;
    let (first, all) = (device.socket * size, machine.sockets * size);
    let last = first + size - 1;
    if !dice.is_odd_one_in(5) {
        return (
            dice.pick(["Cores", "Cores", "CPUs"]),
            format!("{first}-{last}"),
        );
    }
    dice.pick([
        (
            "CPUs",
            format!("{first}-{last},{}-{}", first + all, last + all),
        ),
        ("Cores", format!("{first}-{}", first + 1)),
        ("Cores", format!("0-{}", all - 1)),
        ("Cores", format!("0-{}", size - 1)),
        ("Cores", format!("0-{}", 2 * size - 1)),
    ])
}

/// The devices under each type, or all of them under none.
fn groups(devices: &[Device], is_typed: bool) -> Vec<(Option<&'static str>, Vec<&Device>)> {
    let type_of = |device: &Device| is_typed.then_some(device.gpu_type);
    let types: BTreeSet<_> = devices.iter().map(type_of).collect();
    let group = |name| {
        (
            name,
            devices
                .iter()
                .filter(|device| type_of(device) == name)
                .collect(),
        )
    };
    types.into_iter().map(group).collect()
}

fn entry(name: &str, gpu_type: Option<&str>, count: &str) -> String {
    let fields: Vec<_> = [Some(name), gpu_type, Some(count)]
        .into_iter()
        .flatten()
        .collect();
    fields.join(":")
}

fn gpu_entries(devices: &[Device], is_typed: bool, dice: &mut Dice) -> Vec<String> {
    let mut entries = Vec::new();
    for (gpu_type, group) in groups(devices, is_typed) {
        let mut count = group.len();
        if dice.is_odd_one_in(20) {
            count = dice.pick([count + 1, (count - 1).max(1)]);
        }
        let name = if dice.is_odd_one_in(50) { "GPU" } else { "gpu" };
        entries.push(entry(name, gpu_type, &count.to_string()));
    }
    dice.rng.shuffle(&mut entries);
    entries
}

fn add_counts(
    devices: &[Device],
    are_typed: bool,
    has_driver: bool,
    gres: &mut Vec<String>,
    lines: &mut Vec<Line>,
    dice: &mut Dice,
) {
    let has_lines = dice.one_in(2);
    for (gpu_type, group) in groups(devices, are_typed) {
        let total: u64 = group.iter().map(|device| device.mib).sum();
        let mut count = total.to_string();
        if dice.is_odd_one_in(8) {
            let too_large = if has_driver { total + 1 } else { total };
            let in_gib = total / 1024;
            count = dice.pick([
                group[0].mib.to_string(),
                too_large.to_string(),
                in_gib.to_string(),
                format!("{in_gib}G"),
            ]);
        }
        gres.push(entry("gpu_mem", gpu_type, &count));
        if !has_lines {
            continue;
        }
        if dice.is_odd_one_in(10) {
            count = dice.pick([total / 2, total * 2]).to_string();
        }
        let mut line = vec![("Name", "gpu_mem".to_owned()), ("Count", count)];
        line.extend(gpu_type.map(|name| ("Type", name.to_owned())));
        if dice.is_odd_one_in(6) {
            line.push(dice.pick([
                ("Flags", "CountOnly".to_owned()),
                ("Flags", "one_sharing".to_owned()),
                ("Flags", "explicit".to_owned()),
                ("Cores", "0-1".to_owned()),
                ("File", group[0].files[0].clone()),
            ]));
        }
        lines.push(line);
    }
}

/// With the letter case, spaces, continuations and comments that Slurm allows.
fn spell(line: &Line, dice: &mut Dice) -> String {
    let node = dice.pick(["", "", "NodeName=n1 ", "nodename=n1  "]);
    let mut text = node.to_owned();
    for (position, (key, value)) in line.iter().enumerate() {
        let key = dice.pick([
            key.to_string(),
            key.to_string(),
            key.to_lowercase(),
            key.to_uppercase(),
        ]);
        let gap = if position == 0 {
            ""
        } else {
            dice.pick([" ", " ", " ", "\t", "   ", " \\\n  "])
        };
        text += &format!("{gap}{key}={value}");
    }
    text + dice.pick(["", "", " # für Gäste", "\n"])
}
