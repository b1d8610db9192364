//! Works out what a step, or a command outside Slurm, is held to on each card.

use gpu_mem_ledger::SHARE_VARIABLE;
pub use gpu_mem_ledger::terms::{CardTerms, Terms};
use gpu_mem_ledger::terms::{Unreadable, VARIABLE, VERSION};
use gpu_mem_model::{Result, error, refuse};
use gpu_mem_state::grant::{CardShare, Grant};
use gpu_mem_state::job::JobFolder;
use gpu_mem_state::ledger::LedgerFile;

use crate::limiter::Environment;

/// The part of its job's grant that Slurm has given one step.
pub struct StepShare<'a> {
    pub number: u32,
    /// Over all of its cards, each of which has the same part.
    pub mib: u64,
    /// Its cards. They matter only if the grant has several.
    pub uuids: Vec<&'a str>,
}

/// On the job's other cards the step gets nothing.
pub fn for_step(grant: &Grant, folder: &JobFolder, step: &StepShare) -> Terms {
    let is_held = |card: &CardShare| {
        let uuid = card.uuid.as_deref();
        grant.cards.len() == 1 || uuid.is_some_and(|uuid| step.uuids.contains(&uuid))
    };
    let held_cards = grant.cards.iter().filter(|card| is_held(card)).count() as u64;
    let card_terms = |(position, card): (usize, &CardShare)| {
        let ledger = folder.ledger_path(position);
        CardTerms {
            uuid: card.uuid.clone(),
            job_mib: card.mib,
            step_mib: if is_held(card) {
                step.mib / held_cards
            } else {
                0
            },
            ledger: Some(ledger.to_string_lossy().into_owned()),
        }
    };
    Terms {
        step: step.number.into(),
        cards: grant.cards.iter().enumerate().map(card_terms).collect(),
    }
}

/// For the job's processes that are in none of its steps, such as a login. They have all of its grant.
pub fn for_job(grant: &Grant, folder: &JobFolder) -> Terms {
    const EXTERN_STEP: u32 = 0xffff_fffc;
    let whole = StepShare {
        number: EXTERN_STEP,
        mib: grant.total_mib(),
        uuids: grant
            .cards
            .iter()
            .filter_map(|card| card.uuid.as_deref())
            .collect(),
    };
    for_step(grant, folder, &whole)
}

/// For a command that this process is about to `exec`. Inside a share, the command is one more step
/// of it, and `limit_mib` can only lower each card's limit. Otherwise the limit covers all cards.
pub fn for_command(limit_mib: u64, inherited: &dyn Environment) -> Result<Terms> {
    // Slurm's step numbers have 32 bits, so this is none of theirs.
    let step = 1 << 32 | u64::from(std::process::id());
    let name = VARIABLE.to_string_lossy();
    let mut cards = match inherited.get(&name).map(|text| text.parse::<Terms>()) {
        Some(Ok(outer)) => outer.cards,
        Some(Err(Unreadable::TooNew(version))) => refuse!(
            Installation,
            "{name} has version {version}, which is too new for this program's {VERSION}",
            "use the sgpumem of the release that started the job"
        ),
        None | Some(Err(Unreadable::Damaged)) => vec![on_its_own(limit_mib, inherited)?],
    };
    for card in &mut cards {
        card.step_mib = card.step_mib.min(limit_mib);
    }
    Ok(Terms { step, cards })
}

/// With a new ledger. In a job that has lost its terms, the step's share still bounds the command.
fn on_its_own(limit_mib: u64, inherited: &dyn Environment) -> Result<CardTerms> {
    let share = inherited.get(&SHARE_VARIABLE.to_string_lossy());
    let ledger = LedgerFile::begin_anonymous().map_err(|cause| {
        error!(
            Installation,
            "cannot make a ledger in memory: {cause}",
            "see that the limits on open files and on file size allow one"
        )
    })?;
    Ok(CardTerms {
        uuid: None,
        job_mib: limit_mib,
        step_mib: share.and_then(|mib| mib.parse().ok()).unwrap_or(limit_mib),
        ledger: Some(ledger),
    })
}
