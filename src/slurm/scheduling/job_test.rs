//! One call of Slurm's test of a job, which we can make several times, in narrower forms.

use std::ffi::c_int;
use std::ptr;

use gpu_mem_model::placement::choice::{Cost, Order};
use gpu_mem_model::placement::plan::JobShape;
use gpu_mem_model::placement::rules::PartitionRules;
use gpu_mem_model::request::Share;

use super::node_cards::{CardReader, total_has_room};
use super::request::Request;
use super::reserved::{Reservations, Reserved};
use super::views::Views;
use crate::slurm::bitmap::{Bitmap, OwnedBitmap};
use crate::slurm::conf::Conf;
use crate::slurm::job_record::Job;
use crate::slurm::list;
use crate::slurm::node_table::{Node, NodeTable};
use crate::slurm::partitions::Partition;
use crate::slurm::sys::{self, ERROR, SUCCESS, xlist};

/// Those of `select_g_job_test`.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub job: *mut sys::job_record_t,
    /// The nodes that the job may use, which the test turns into those that it gets.
    pub nodes: *mut sys::bitstr_t,
    /// The least, the most and the wanted.
    pub node_counts: [u32; 3],
    pub mode: u16,
    /// The jobs that it may preempt.
    pub candidates: *mut xlist,
    /// Those that it must.
    pub victims: *mut *mut xlist,
    pub reservations: *mut Reservations,
    #[cfg(slurm_since_24_11_0)]
    pub plan: *mut sys::will_run_data_t,
}

impl Arguments {
    /// # Safety
    /// They are valid, and the job and node locks are held.
    pub unsafe fn call(self) -> c_int {
        let [least, most, wanted] = self.node_counts;
        // SAFETY: the caller's promise.
        unsafe {
            sys::select_g_job_test(
                self.job,
                self.nodes,
                least,
                most,
                wanted,
                self.mode,
                self.candidates,
                self.victims,
                self.reservations,
                #[cfg(slurm_since_24_11_0)]
                self.plan,
            )
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    StartNow,
    /// When and where it will start.
    Plan,
    /// Whether it could run on idle nodes.
    Ever,
}

/// How a job with a share gets its cards.
#[derive(Clone, Copy)]
pub struct Cards<'a> {
    pub order: Order,
    pub rules: PartitionRules<'a>,
}

/// A node with room for the share. The least is the best.
#[derive(Clone, Copy)]
pub struct RankedNode<'a> {
    /// The site's `Weight`, and whether the node must first be woken.
    pub weight: u64,
    pub cost: Cost,
    node: Node<'a>,
}

#[derive(Clone, Copy)]
pub enum Nodes<'a> {
    /// As Slurm has asked.
    All,
    /// A single one, and of those that can run the job, the first.
    FirstOf(&'a [RankedNode<'a>]),
    /// Only these, by their indexes.
    Among(&'a [usize]),
}

#[derive(Clone, Copy)]
pub enum Victims<'a> {
    None,
    /// As Slurm has asked.
    Any,
    Among(&'a [Job<'a>]),
}

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    /// `None` for a job with no share.
    pub cards: Option<Cards<'a>>,
    pub nodes: Nodes<'a>,
    pub victims: Victims<'a>,
}

pub struct JobTest<'a> {
    arguments: Arguments,
    allowed_nodes: OwnedBitmap,
    request: Option<Request>,
    table: NodeTable<'a>,
    pub conf: Conf<'a>,
    pub partition: Partition<'a>,
    result: c_int,
}

impl<'a> JobTest<'a> {
    /// `None` for a job that has no share and can preempt none, and so is no concern of ours.
    ///
    /// # Safety
    /// These are the arguments of a call that holds its locks for `'a`.
    pub unsafe fn new(arguments: Arguments) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let request = Request::of(Job::new(arguments.job));
            let may_preempt = u32::from(arguments.mode) == sys::SELECT_MODE_RUN_NOW
                && !arguments.candidates.is_null();
            if request.is_none() && !may_preempt {
                return None;
            }
            Some(Self {
                arguments,
                allowed_nodes: OwnedBitmap::copy_of(Bitmap::new(arguments.nodes)?),
                request,
                table: NodeTable::locked(),
                conf: Conf::stable(),
                partition: Partition::new(sys::job_record_t_part_ptr(arguments.job).as_ref()?),
                result: ERROR,
            })
        }
    }

    pub(in crate::slurm) fn result(&self) -> c_int {
        self.result
    }

    pub(in crate::slurm) fn is_for_several_cards(&self) -> bool {
        self.request.as_ref().is_some_and(Request::is_in_cards)
    }

    pub fn purpose(&self) -> Purpose {
        match u32::from(self.arguments.mode) {
            sys::SELECT_MODE_RUN_NOW => Purpose::StartNow,
            sys::SELECT_MODE_TEST_ONLY => Purpose::Ever,
            _ => Purpose::Plan,
        }
    }

    pub fn share(&self) -> Option<(&Share, JobShape)> {
        let request = self.request.as_ref()?;
        let shape = JobShape {
            total_mib: request.total_mib(),
            least_nodes: self.arguments.node_counts[0].into(),
            // SAFETY: promised to `new`.
            needs_near_cores: unsafe { sys::enforces_binding(self.arguments.job) },
        };
        Some((&request.share, shape))
    }

    pub fn wants_one_node(&self) -> bool {
        let [least, _, wanted] = self.arguments.node_counts;
        // SAFETY: promised to `new`.
        least.max(wanted) <= 1 && !unsafe { sys::asks_to_be_spread(self.arguments.job) }
    }

    /// The jobs that the last attempt would preempt.
    pub fn victims(&self) -> Vec<Job<'a>> {
        // SAFETY: promised to `new`; the list is null or holds jobs.
        unsafe {
            let victims = self
                .arguments
                .victims
                .as_ref()
                .filter(|_| self.result == SUCCESS);
            let records = victims.map_or(Vec::new(), |&list| list::items(list));
            records.into_iter().map(|record| Job::new(record)).collect()
        }
    }

    /// Keeps later attempts to the nodes that the last has picked.
    pub fn keep_picked_nodes(&mut self) {
        // SAFETY: promised to `new`; one is a copy of the other.
        unsafe { sys::slurm_bit_copybits(self.allowed_nodes.as_ptr(), self.arguments.nodes) };
    }

    fn reader<'r>(&self, request: &Request, rules: PartitionRules<'r>) -> CardReader<'r> {
        CardReader {
            type_id: request.type_id(),
            rules,
            // SAFETY: promised to `new`; no reader leaves this file.
            reserved: unsafe { Reserved::new(self.arguments.reservations) },
        }
    }

    /// The indexes of the nodes that Slurm allows the job.
    pub fn allowed_nodes(&self) -> impl Iterator<Item = usize> {
        let indexes = self.table.nodes().map(|node| node.index);
        indexes.filter(|&index| self.allowed_nodes.get().contains(index))
    }

    /// The allowed nodes whose cards have room now, in no order.
    pub fn nodes_with_room(&self, cards: Cards) -> Vec<RankedNode<'a>> {
        let Some(request) = &self.request else {
            return Vec::new();
        };
        let reader = self.reader(request, cards.rules);
        let allowed = self
            .table
            .nodes()
            .filter(|node| self.allowed_nodes.get().contains(node.index));
        let rank = |node: Node<'a>| {
            Some(RankedNode {
                cost: reader.choose_now(node, node.sharing()?, cards.order)?.cost,
                // SAFETY: the record is locked. Slurm sets the lowest byte anew within each test.
                weight: unsafe { sys::node_record_t_sched_weight(node.record) } >> 8,
                node,
            })
        };
        allowed.filter_map(rank).collect()
    }

    /// Returns whether the job can run so.
    pub fn run(&mut self, attempt: Attempt) -> bool {
        let mut arguments = self.arguments;
        // SAFETY: promised to `new`. Each node's index is its bit, and our list owns none of its jobs.
        unsafe {
            let _weights = match attempt.nodes {
                Nodes::All => {
                    sys::slurm_bit_copybits(arguments.nodes, self.allowed_nodes.as_ptr());
                    None
                }
                Nodes::Among(indexes) => {
                    sys::slurm_bit_clear_all(arguments.nodes);
                    for &index in indexes {
                        sys::slurm_bit_set(arguments.nodes, index as i64);
                    }
                    None
                }
                Nodes::FirstOf(ranked) => {
                    sys::slurm_bit_clear_all(arguments.nodes);
                    for RankedNode { node, .. } in ranked {
                        sys::slurm_bit_set(arguments.nodes, node.index as i64);
                    }
                    arguments.node_counts = [1; 3];
                    Some(Weights::rank(ranked))
                }
            };
            match attempt.victims {
                Victims::Any => {}
                Victims::None => arguments.candidates = ptr::null_mut(),
                Victims::Among(jobs) => {
                    arguments.candidates = sys::slurm_list_create(None);
                    for job in jobs {
                        sys::slurm_list_append(arguments.candidates, job.0.cast());
                    }
                }
            }
            if let Some(victims) = arguments.victims.as_mut() {
                list::destroy(std::mem::replace(victims, ptr::null_mut()));
            }
            self.call(arguments, attempt.cards);
            if let Victims::Among(_) = attempt.victims {
                list::destroy(arguments.candidates);
            }
        }
        self.result == SUCCESS
    }

    unsafe fn call(&mut self, arguments: Arguments, cards: Option<Cards>) {
        // SAFETY: the arguments are those promised to `new`, or narrower.
        let call = || unsafe { arguments.call() };
        let Some((request, cards)) = self.request.as_ref().zip(cards) else {
            self.result = call();
            return;
        };
        let reader = self.reader(request, cards.rules);
        let views = Views::new(
            request,
            &reader,
            cards.order,
            self.purpose() == Purpose::Ever,
        );
        self.result = request.in_units_of_view(|| views.show_during(call));
        if self.result == SUCCESS
            && self.purpose() == Purpose::StartNow
            && !self.book(request, &reader)
        {
            self.result = ERROR;
        }
        #[cfg(slurm_since_23_11_0)]
        if request.is_in_cards() {
            request.give_every_pick_amounts();
        }
    }

    /// Puts what Slurm has picked in the form that it allocates. Whatever went before, a job starts only
    /// on cards that have room for it.
    fn book(&self, request: &Request, reader: &CardReader) -> bool {
        // A job that preempts is tested again once its victims have gone, unless they are only suspended.
        let is_final = self.victims().is_empty();
        // SAFETY: promised to `new`.
        let picked = unsafe { Bitmap::new(self.arguments.nodes) };
        for node in self
            .table
            .nodes()
            .filter(|node| picked.is_some_and(|picked| picked.contains(node.index)))
        {
            let pick = request.picked_on(node.index);
            let has_room =
                pick.as_ref()
                    .zip(node.sharing())
                    .is_some_and(|((positions, mib), state)| {
                        let cards = reader.now(node, state);
                        total_has_room(state, positions.len() as u64 * mib)
                            && positions
                                .iter()
                                .all(|&at| cards.get(at).is_some_and(|card| card.holds(*mib)))
                    });
            if is_final && !has_room {
                log::error!(
                    "a job waits, as Slurm has picked cards of {} that have no room for it",
                    node.name()
                );
                return false;
            }
            if let Some((positions, _)) = pick.filter(|_| request.is_in_cards()) {
                request.book_in_mib(node.index, &positions);
            }
        }
        true
    }
}

/// Slurm tries nodes by their scheduling weights. This holds the real ones while ours are in place.
struct Weights<'a>(Vec<(Node<'a>, u64)>);

impl<'a> Weights<'a> {
    /// Slurm scans all nodes for each distinct weight.
    const MOST_RANKS: u64 = 32;

    /// # Safety
    /// The node lock is held for writing while the result lives.
    unsafe fn rank(ranked: &[RankedNode<'a>]) -> Self {
        let mut real = Vec::new();
        let alike = ranked
            .chunk_by(|first, second| (first.weight, first.cost) == (second.weight, second.cost));
        for (rank, nodes) in (0..).zip(alike) {
            for &RankedNode { weight, node, .. } in nodes {
                // SAFETY: the caller's promise.
                unsafe {
                    real.push((node, sys::node_record_t_sched_weight(node.record)));
                    sys::node_record_t_set_sched_weight(
                        node.record,
                        weight << 16 | Self::MOST_RANKS.min(rank) << 8 | 0xff,
                    );
                }
            }
        }
        Self(real)
    }
}

impl Drop for Weights<'_> {
    fn drop(&mut self) {
        for &(node, weight) in &self.0 {
            // SAFETY: promised to `rank`.
            unsafe { sys::node_record_t_set_sched_weight(node.record, weight) };
        }
    }
}
