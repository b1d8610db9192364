//! Strings and blocks that pass between Slurm and us. Slurm frees only what its own allocator made.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::ptr;

use super::sys;

/// Text for C. A NUL, which no string from Slurm holds, would end it.
pub fn c_string(text: &str) -> CString {
    CString::new(text.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

/// # Safety
/// `pointer` is null, or a C string that outlives `'a`.
pub unsafe fn text<'a>(pointer: *const c_char) -> Option<Cow<'a, str>> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy())
}

/// A name from the config, which is borrowed as it is; one that is not UTF-8 counts as absent.
///
/// # Safety
/// As for [`text`].
pub unsafe fn name<'a>(pointer: *const c_char) -> Option<&'a str> {
    if pointer.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_str().ok()
}

/// A copy, which is empty for null.
///
/// # Safety
/// `pointer` is null or a C string.
pub unsafe fn owned(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { text(pointer) }.unwrap_or_default().into_owned()
}

/// # Safety
/// `pointer` is null, or points to `count` values that outlive `'a`.
pub unsafe fn slice<'a, T>(pointer: *const T, count: usize) -> &'a [T] {
    if pointer.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(pointer, count) }
}

/// Copies values into a block that Slurm can free. No values give null.
pub fn give_slice<T: Copy>(values: &[T]) -> *mut T {
    if values.is_empty() {
        return ptr::null_mut();
    }
    let here = c"gpu_mem".as_ptr();
    // SAFETY: Slurm returns a block of the size asked for, aligned for any C type, or aborts.
    unsafe {
        let block = sys::slurm_xcalloc(values.len(), size_of::<T>(), true, false, here, 0, here);
        ptr::copy_nonoverlapping(values.as_ptr(), block.cast(), values.len());
        block.cast()
    }
}

pub fn give<T: Copy>(value: T) -> *mut T {
    give_slice(&[value])
}

pub fn give_text(text: Option<&str>) -> *mut c_char {
    text.map_or(ptr::null_mut(), |text| {
        give_slice(c_string(text).as_bytes_with_nul()).cast()
    })
}

/// Copies and frees a string that Slurm handed over.
///
/// # Safety
/// `pointer` is null, or a string from Slurm's allocator that nothing else will use.
pub unsafe fn take_text(mut pointer: *mut c_char) -> Option<String> {
    // SAFETY: the caller's promise; the text is copied before it is freed.
    unsafe {
        let copy = text(pointer).map(Cow::into_owned);
        sys::slurm_xfree((&raw mut pointer).cast());
        copy
    }
}

/// A string member of one of Slurm's structures.
pub struct TextField<'a>(&'a mut *mut c_char);

impl<'a> TextField<'a> {
    /// # Safety
    /// The member is null or owns a string from Slurm's allocator.
    pub unsafe fn new(member: &'a mut *mut c_char) -> Self {
        Self(member)
    }

    pub fn get(&self) -> Option<String> {
        // SAFETY: promised to `new`.
        unsafe { text(*self.0) }.map(Cow::into_owned)
    }

    pub fn set(&mut self, value: Option<&str>) {
        // SAFETY: promised to `new`; the member no longer points to the old string.
        unsafe { take_text(std::mem::replace(self.0, give_text(value))) };
    }

    /// Adds to what the member holds, which another plugin or the user may have written.
    pub fn append(&mut self, separator: &str, value: &str) {
        let joined = match self.get().filter(|old| !old.is_empty()) {
            Some(old) => format!("{old}{separator}{value}"),
            None => value.to_owned(),
        };
        self.set(Some(&joined));
    }
}
