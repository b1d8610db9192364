//! The options of srun, sbatch or salloc, by their long names.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr;

use gpu_mem_model::gres::parse_count;
use gpu_mem_model::{Result, quoted, refuse};

use super::memory::{self, c_string, take_text};
use super::sys;

pub struct Options<'a>(*mut sys::slurm_opt_t, PhantomData<&'a mut ()>);

impl Options<'_> {
    /// # Safety
    /// `options` is the command's options, which nothing else uses while the result lives.
    pub(super) unsafe fn new(options: *mut sys::slurm_opt_t) -> Self {
        Self(options, PhantomData)
    }

    /// `None` if the option is not set, or this Slurm or this command has no such option.
    pub fn get(&self, name: &str) -> Option<String> {
        let name = c_string(name);
        // SAFETY: promised to `new`; the getter returns a copy for us to free.
        unsafe {
            if !sys::slurm_option_isset(self.0, name.as_ptr()) {
                return None;
            }
            take_text(sys::slurm_option_get(self.0, name.as_ptr()))
        }
    }

    /// Only srun's getter for this option returns anything.
    pub fn is_srun(&self) -> bool {
        // SAFETY: as in `get`.
        unsafe { take_text(sys::slurm_option_get(self.0, c"jobid".as_ptr())) }.is_some()
    }

    /// Other commands' getter for this option says "invalid-context".
    pub fn is_sbatch(&self) -> bool {
        // SAFETY: as in `get`.
        let value = unsafe { take_text(sys::slurm_option_get(self.0, c"requeue".as_ptr())) };
        value.is_some_and(|value| value != "invalid-context")
    }

    /// A count above 0.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok().filter(|&number| number > 0)
    }

    /// A size of host memory, which Slurm gives with a unit unless that is the MiB.
    pub fn mib(&self, name: &str) -> Option<u64> {
        let size = self.get(name)?;
        size.parse()
            .ok()
            .or(parse_count(&size).map(|bytes| bytes >> 20))
    }

    /// The number by which some of Slurm's calls know an option.
    fn id_of(&self, name: &str) -> Option<c_int> {
        let mut letters = ptr::null_mut();
        // SAFETY: promised to `new`. The table ends with an entry that has no name; it and the letters are ours to free.
        unsafe {
            let table = sys::slurm_option_table_create(self.0, &mut letters);
            let mut all = (0..)
                .map(|at| &*table.add(at))
                .take_while(|own| !own.name.is_null());
            let id = all
                .find(|own| memory::name(own.name) == Some(name))
                .map(|own| own.val);
            sys::slurm_option_table_destroy(table);
            take_text(letters);
            id
        }
    }

    pub fn is_from_environment(&self, name: &str) -> bool {
        let id = self.get(name).and_then(|_| self.id_of(name));
        // SAFETY: promised to `new`.
        id.is_some_and(|id| unsafe { sys::slurm_option_set_by_env(self.0, id) })
    }

    /// On the command line or in the script.
    pub fn is_typed(&self, name: &str) -> bool {
        self.get(name).is_some() && !self.is_from_environment(name)
    }

    pub fn clear(&mut self, name: &str) {
        let Some(value) = self.get(name) else { return };
        // SAFETY: promised to `new`; Slurm copies the value.
        unsafe {
            // A reset leaves the note that it came from the environment, by which Slurm would still find conflicts.
            if let Some(id) = self
                .id_of(name)
                .filter(|&id| sys::slurm_option_set_by_env(self.0, id))
            {
                sys::slurm_process_option(self.0, id, c_string(&value).as_ptr(), false, false);
            }
            sys::slurm_option_reset(self.0, c_string(name).as_ptr());
        }
    }

    /// An empty value clears the option.
    pub fn set(&mut self, name: &str, value: &str) -> Result {
        if value.is_empty() {
            self.clear(name);
            return Ok(());
        }
        let (c_name, c_value) = (c_string(name), c_string(value));
        // SAFETY: promised to `new`; Slurm copies the value.
        if unsafe { sys::slurm_option_set(self.0, c_name.as_ptr(), c_value.as_ptr(), false) }
            != sys::SUCCESS
        {
            let value = quoted(value);
            refuse!(
                Request,
                "Slurm did not accept --{name}={value}",
                "see its own message above"
            );
        }
        Ok(())
    }
}
