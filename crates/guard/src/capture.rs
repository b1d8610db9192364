//! Keeps the guard's own driver calls from ending a stream capture, in this thread or any other.
//!
//! cuda.h has two classes of call that do. "Potentially unsafe" ones, such as a query of a memory
//! pool, are allowed to a thread in the relaxed capture mode. Those that wait for a whole context
//! never are.

use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::abi::{
    CU_STREAM_CAPTURE_MODE_RELAXED, CU_STREAM_CAPTURE_STATUS_NONE, CU_STREAM_PER_THREAD,
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, CUDA_SUCCESS,
    Handle, Status,
};
use crate::driver;
use crate::spin_lock::SpinLock;

/// Does `work` with this thread in the relaxed capture mode, and then restores the program's mode.
#[inline]
pub fn in_relaxed_mode<T>(work: impl FnOnce() -> T) -> T {
    let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: it swaps one integer.
    let mut exchange = || unsafe { driver::cuThreadExchangeStreamCaptureMode(&mut mode) };
    let was_exchanged = exchange() == CUDA_SUCCESS;
    let result = work();
    if was_exchanged {
        exchange();
    }
    result
}

/// The stream that a `_ptsz` function works on: to those, a null stream is the thread's own.
pub fn per_thread_if_null(stream: Handle) -> Handle {
    if stream == 0 {
        CU_STREAM_PER_THREAD
    } else {
        stream
    }
}

/// Tells apart the threads' own streams, which all have one handle. A null stream must be one of
/// them here, as the legacy stream cannot capture.
fn stream_key(stream: Handle) -> Handle {
    match per_thread_if_null(stream) {
        // SAFETY: it has no preconditions.
        CU_STREAM_PER_THREAD => unsafe { libc::pthread_self() },
        stream => stream,
    }
}

struct Capture {
    /// The [`stream_key`] of the stream that began it, which must also end it.
    origin: Handle,
    graph: Handle,
}

/// The process's stream captures, on all cards.
#[derive(Default)]
pub struct Captures {
    /// Those that are underway or about to begin. It spares most calls the locks below.
    count: AtomicUsize,
    /// Held while the guard waits for the GPU, and for a moment to begin a capture.
    gate: SpinLock<()>,
    underway: SpinLock<Vec<Capture>>,
}

impl Captures {
    /// Does `work`, which may wait for the GPU, unless a capture is underway, and says whether it
    /// did. No capture begins meanwhile.
    pub fn unless_underway(&self, work: impl FnOnce()) -> bool {
        self.gate.with(|()| {
            let is_safe = self.count.load(Acquire) == 0;
            if is_safe {
                in_relaxed_mode(work);
            }
            is_safe
        })
    }

    /// The graph that `stream` is capturing into, if it is.
    #[inline]
    pub fn graph_of(&self, stream: Handle) -> Option<Handle> {
        if self.count.load(Acquire) == 0 {
            return None;
        }
        let (mut state, mut graph, unwanted) = (0, 0, ptr::null_mut());
        // SAFETY: the stream is the program's, and the driver writes only the values asked for.
        let status = unsafe {
            driver::cuStreamGetCaptureInfo_v2(
                stream, &mut state, unwanted, &mut graph, unwanted, unwanted,
            )
        };
        (status == CUDA_SUCCESS && state != CU_STREAM_CAPTURE_STATUS_NONE).then_some(graph)
    }

    /// Makes the program's call that begins a capture, once the guard is not waiting for the GPU.
    pub fn begin(&self, stream: Handle, call: impl FnOnce() -> Status) -> Status {
        self.gate.with(|()| self.count.fetch_add(1, Release));
        let status = call();
        if status == CUDA_SUCCESS {
            let capture = Capture {
                origin: stream_key(stream),
                graph: self.graph_of(per_thread_if_null(stream)).unwrap_or(0),
            };
            self.underway.with(|captures| captures.push(capture));
        } else {
            self.count.fetch_sub(1, Release);
        }
        status
    }

    /// Call with the result of ending a capture. If the capture failed, the driver has destroyed
    /// its graph, which is returned.
    pub fn after_end(&self, stream: Handle, status: Status) -> Option<Handle> {
        let has_ended = matches!(
            status,
            CUDA_SUCCESS
                | CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                | CUDA_ERROR_STREAM_CAPTURE_UNJOINED
        );
        if !has_ended {
            return None;
        }
        let origin = stream_key(stream);
        let capture = self.underway.with(|captures| {
            let at = captures.iter().position(|other| other.origin == origin)?;
            Some(captures.remove(at))
        })?;
        self.count.fetch_sub(1, Release);
        (status != CUDA_SUCCESS).then_some(capture.graph)
    }
}
