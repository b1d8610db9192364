//! SPANK's view of the step, in slurmstepd.

use super::memory::{c_string, owned};
use super::sys;

pub struct Context(sys::spank_t);

impl Context {
    /// # Safety
    /// `context` is the argument of a running SPANK hook.
    pub(super) unsafe fn new(context: sys::spank_t) -> Self {
        Self(context)
    }

    fn number(&self, item: sys::spank_item_t) -> Option<u32> {
        let mut value = 0u32;
        // SAFETY: promised to `new`; each item that is asked for below is a 32-bit number.
        (unsafe { sys::spank_get_item(self.0, item, &raw mut value) } == 0).then_some(value)
    }

    pub fn job(&self) -> Option<u32> {
        self.number(sys::S_JOB_ID)
    }

    pub fn local_tasks(&self) -> Option<u32> {
        self.number(sys::S_JOB_LOCAL_TASK_COUNT)
    }

    pub fn is_first_node(&self) -> bool {
        self.number(sys::S_JOB_NODEID) == Some(0)
    }

    pub fn is_batch_script(&self) -> bool {
        self.number(sys::S_JOB_STEPID) == Some(sys::SLURM_BATCH_SCRIPT)
    }

    /// False for the extern step, which Slurm starts and which has no output.
    pub fn is_users_step(&self) -> bool {
        self.number(sys::S_JOB_STEPID) != Some(sys::SLURM_EXTERN_CONT)
    }

    /// In the hook for a task's end.
    pub fn task_has_failed(&self) -> bool {
        self.number(sys::S_TASK_EXIT_STATUS)
            .is_some_and(|status| status != 0)
    }

    /// A short value from the job's environment.
    pub fn variable(&self, name: &str) -> Option<String> {
        let mut value = [0; 32];
        // SAFETY: promised to `new`; on success Slurm has written a string within the length given.
        unsafe {
            let found = sys::spank_getenv(
                self.0,
                c_string(name).as_ptr(),
                value.as_mut_ptr(),
                value.len() as i32,
            ) == 0;
            found.then(|| owned(value.as_ptr()))
        }
    }

    /// Writes a line to the step's standard error.
    pub fn tell_user(&self, line: &str) {
        // SAFETY: the format is fixed and takes the one string that follows it.
        unsafe { sys::slurm_spank_log(c"gpu_mem: %s".as_ptr(), c_string(line).as_ptr()) }
    }
}
