//! A random machine, and the truth about its cards.

use fastrand::Rng;
use serde_json::{Value, json};
use test_cluster::driver::{card, machine, sliced_card, with};

/// A card or a slice.
#[derive(Clone)]
pub struct Device {
    /// As `cards_named` gives it, or with no driver what `CUDA_VISIBLE_DEVICES` must be. `None`
    /// for a file whose name has no number of NVIDIA's, so that it goes by its position.
    pub name: Option<String>,
    pub files: Vec<String>,
    pub gpu_type: &'static str,
    pub mib: u64,
    pub socket: u32,
}

pub struct Machine {
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads: u32,
    pub devices: Vec<Device>,
    /// Its description for the simulated driver, if it has one.
    pub driver: Option<Value>,
}

const MODELS: [(&str, &str, u64); 2] = [("NVIDIA L4", "l4", 2000), ("Tesla T4", "t4", 1500)];

impl Machine {
    pub fn random(rng: &mut Rng) -> Self {
        let mut machine = Self {
            sockets: rng.u32(1..=3),
            cores_per_socket: rng.u32(4..=6),
            threads: rng.u32(1..=2),
            devices: Vec::new(),
            driver: None,
        };
        let mut minors: Vec<u32> = (0..6).collect();
        if rng.bool() {
            rng.shuffle(&mut minors);
        }
        minors.truncate(rng.usize(1..=3));
        let models = if rng.u8(..3) == 0 {
            &MODELS[..]
        } else {
            &MODELS[..1]
        };
        match rng.u8(..4) {
            0 => machine.add_stand_ins(&minors, models, rng),
            kind => machine.add_cards(&minors, models, kind == 1, rng),
        }
        machine
    }

    fn add_stand_ins(
        &mut self,
        minors: &[u32],
        models: &[(&str, &'static str, u64)],
        rng: &mut Rng,
    ) {
        let stem = rng
            .choice([
                "/dev/nvidia",
                "/dev/nvidia",
                "/dev/dri/renderD12",
                "/dev/stand-in",
                "/dev/accel/x",
            ])
            .unwrap();
        for minor in minors {
            let &(_, gpu_type, mib) = rng.choice(models).unwrap();
            self.devices.push(Device {
                name: (stem == "/dev/nvidia").then(|| minor.to_string()),
                files: vec![format!("{stem}{minor}")],
                gpu_type,
                mib,
                socket: rng.u32(..self.sockets),
            });
        }
    }

    fn add_cards(
        &mut self,
        minors: &[u32],
        models: &[(&str, &'static str, u64)],
        first_is_sliced: bool,
        rng: &mut Rng,
    ) {
        let are_linked = !first_is_sliced && minors.len() > 1 && rng.bool();
        let mut cards = Vec::new();
        for (index, &minor) in minors.iter().enumerate() {
            let &(model, gpu_type, mib) = rng.choice(models).unwrap();
            let whole = Device {
                name: Some(index.to_string()),
                files: vec![format!("/dev/nvidia{minor}")],
                gpu_type,
                mib,
                socket: rng.u32(..self.sockets),
            };
            let socket_size = self.cores_per_socket * self.threads;
            let cpus = Vec::from_iter(whole.socket * socket_size..(whole.socket + 1) * socket_size);
            let mut described = card(model, minor, mib);
            if index == 0 && first_is_sliced {
                described = sliced_card(minor, 2, "1g.5gb", 1200);
                self.devices
                    .extend([1, 2].map(|instance| slice_of(&whole, minor, instance)));
            } else {
                self.devices.push(whole);
            }
            if are_linked && index < 2 {
                described["links"] = json!([1 - index, 1 - index]);
            }
            cards.push(with(described, "cpus", json!(cpus)));
        }
        self.driver = Some(machine(cards));
    }
}

fn slice_of(card: &Device, minor: u32, instance: u32) -> Device {
    let capability = |offset| {
        format!(
            "/dev/nvidia-caps/nvidia-cap{}",
            minor * 135 + instance * 9 + offset
        )
    };
    Device {
        name: Some(format!("0.{instance}")),
        files: vec![card.files[0].clone(), capability(3), capability(4)],
        gpu_type: "1g.5gb",
        mib: 1200,
        socket: card.socket,
    }
}
