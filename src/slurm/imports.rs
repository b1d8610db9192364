//! Points a call from one of Slurm's files to another at a function of ours.
//!
//! Such a call goes through a slot in the caller, which the dynamic linker fills in. We change that
//! slot alone. Every other caller, this plugin among them, still reaches Slurm's function.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{Elf64_Rela, Elf64_Sym, dl_phdr_info};

use super::memory::{owned, slice};

// The tags of the dynamic section, from elf.h.
const DT_NULL: usize = 0;
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const SHN_UNDEF: u16 = 0;

/// A program or library as this process has it in memory.
pub struct LoadedFile {
    /// Empty for the program.
    path: String,
    base: usize,
    dynamic: *const [usize; 2],
    /// What the linker made read-only once it had filled it in.
    read_only: Range<usize>,
}

/// The program comes first.
pub fn loaded_files() -> Vec<LoadedFile> {
    unsafe extern "C" fn push(info: *mut dl_phdr_info, _size: usize, files: *mut c_void) -> c_int {
        // SAFETY: the linker passes one file's headers, and the vector below.
        let (info, files) = unsafe { (&*info, &mut *files.cast::<Vec<LoadedFile>>()) };
        // SAFETY: both members are as dl_iterate_phdr(3) says.
        let (path, headers) = unsafe {
            (
                owned(info.dlpi_name),
                slice(info.dlpi_phdr, info.dlpi_phnum.into()),
            )
        };
        let base = info.dlpi_addr as usize;
        let segment = |kind| {
            let header = headers.iter().find(|header| header.p_type == kind)?;
            let start = base + header.p_vaddr as usize;
            Some(start..start + header.p_memsz as usize)
        };
        if let Some(dynamic) = segment(libc::PT_DYNAMIC) {
            files.push(LoadedFile {
                path,
                base,
                dynamic: dynamic.start as *const _,
                read_only: segment(libc::PT_GNU_RELRO).unwrap_or_default(),
            });
        }
        0
    }
    let mut files: Vec<LoadedFile> = Vec::new();
    // SAFETY: the vector outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(push), (&raw mut files).cast()) };
    files
}

impl LoadedFile {
    /// Empty for the program.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether the file imports `symbol`, and now calls `ours` for it.
    ///
    /// # Safety
    /// The file is still loaded, and `ours` has the signature of `symbol`.
    pub unsafe fn redirect(&self, symbol: &str, ours: *const ()) -> bool {
        // SAFETY: the caller's promise.
        let slots = unsafe { self.slots_of(symbol) };
        // SAFETY: the caller's promise, and each is a slot of this file.
        !slots.is_empty()
            && slots
                .iter()
                .all(|&slot| unsafe { self.write(slot, ours.addr()) })
    }

    /// # Safety
    /// The file is still loaded.
    unsafe fn value_of(&self, tag: usize) -> usize {
        // SAFETY: the caller's promise; the section ends with `DT_NULL`.
        let entries = (0..).map(|at| unsafe { *self.dynamic.add(at) });
        let mut entries = entries.take_while(|[kind, _]| *kind != DT_NULL);
        entries
            .find(|[kind, _]| *kind == tag)
            .map_or(0, |[_, value]| value)
    }

    /// A build with `-fno-plt` has its slots in the second table.
    ///
    /// # Safety
    /// The file is still loaded.
    unsafe fn slots_of(&self, symbol: &str) -> Vec<usize> {
        let mut slots = Vec::new();
        // SAFETY: the caller's promise. On x86-64 and aarch64, glibc has made these values addresses,
        // and the linker itself has trusted the tables' indexes.
        unsafe {
            let symbols = self.value_of(DT_SYMTAB) as *const Elf64_Sym;
            let names = self.value_of(DT_STRTAB) as *const c_char;
            for (table, bytes) in [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)] {
                let count = self.value_of(bytes) / size_of::<Elf64_Rela>();
                for relocation in slice(self.value_of(table) as *const Elf64_Rela, count) {
                    let target = &*symbols.add((relocation.r_info >> 32) as usize);
                    let name = || CStr::from_ptr(names.add(target.st_name as usize));
                    if target.st_shndx == SHN_UNDEF && name().to_bytes() == symbol.as_bytes() {
                        slots.push(self.base + relocation.r_offset as usize);
                    }
                }
            }
        }
        slots
    }

    /// # Safety
    /// `slot` is one of this file's, and `address` may be called in place of what it holds.
    unsafe fn write(&self, slot: usize, address: usize) -> bool {
        // SAFETY: the caller's promise. A slot is aligned, so a thread that calls through it sees
        // the old function or the new.
        unsafe {
            let page_size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let page_of = |address| address - address % page_size;
            // The linker leaves the last page writable if the range ends inside it.
            let pages = page_of(self.read_only.start)..page_of(self.read_only.end);
            let protect = |access| {
                !pages.contains(&slot)
                    || libc::mprotect(page_of(slot) as *mut _, page_size, access) == 0
            };
            if !protect(libc::PROT_READ | libc::PROT_WRITE) {
                return false;
            }
            AtomicUsize::from_ptr(slot as *mut _).store(address, Ordering::Release);
            protect(libc::PROT_READ);
        }
        true
    }
}
