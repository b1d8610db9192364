//! What a scenario that is written once must know of the vendor whose cards it runs on.

use serde_json::{Value, json};

use crate::driver::{amd_card, amd_machine, equal_cards, with};
use crate::{Hosts, Job, Setup};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Amd,
}

/// Makes a test of each of these functions for each vendor, in the modules `nvidia` and `amd`.
#[macro_export]
macro_rules! for_each_vendor {
    ($($name:ident),* $(,)?) => {
        mod nvidia {
            $(#[test] fn $name() { super::$name($crate::Vendor::Nvidia) })*
        }
        mod amd {
            $(#[test] fn $name() { super::$name($crate::Vendor::Amd) })*
        }
    };
}

impl Vendor {
    /// Equal cards, of which `mib` can be given out, and a context or queue takes `context_mib`.
    pub fn machine(self, cards: u32, mib: u64, context_mib: u64) -> Value {
        let machine = match self {
            Self::Nvidia => equal_cards(cards, mib),
            Self::Amd => amd_machine((0..cards).map(|card| amd_card(card, mib))),
        };
        with(machine, "context_mib", json!(context_mib))
    }

    /// Nodes `n1`, `n2` and so on, with the cards of [`Self::machine`].
    pub fn setup(self, nodes: u32, cards: u32, mib: u64, context_mib: u64) -> Setup {
        let setup = Setup::equal(nodes, cards, mib).driver(self.machine(cards, mib, context_mib));
        match self {
            Self::Nvidia => setup,
            Self::Amd => setup.gres_conf(&format!(
                "Name=gpu File=/dev/dri/renderD[128-{}]\nName=gpu_mem Count={}",
                127 + cards,
                u64::from(cards) * mib
            )),
        }
    }

    /// The assignments that put a command on this card, whichever its job has.
    pub fn on_card(self, card: u32) -> String {
        match self {
            Self::Nvidia => format!("CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={card}"),
            Self::Amd => format!("ROCR_VISIBLE_DEVICES={card}"),
        }
    }

    #[track_caller]
    pub fn card_of<H: Hosts>(self, job: &Job<H>) -> String {
        match self {
            Self::Nvidia => job.card(),
            Self::Amd => job.variable("ROCR_VISIBLE_DEVICES").expect("it has no GPU"),
        }
    }

    /// What the product's records call the card.
    pub fn uuid(self, card: u32) -> String {
        match self {
            Self::Nvidia => format!("GPU-{card:02x}000000-0000-0000-0000-000000000000"),
            Self::Amd => format!("AMD-0000:{card:02x}:00.0-{}", amd_card(card, 0)["gpu_id"]),
        }
    }

    /// What a launch takes of a card for a stack of 4 KiB in each thread.
    pub fn stack_mib(self) -> u64 {
        match self {
            Self::Nvidia => 792,
            Self::Amd => 832,
        }
    }

    /// The word that makes `gpu-client` call this vendor's library, where the machine does not tell.
    pub fn word(self) -> &'static str {
        match self {
            Self::Nvidia => "",
            Self::Amd => "hsa",
        }
    }
}
