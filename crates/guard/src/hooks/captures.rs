//! Stream captures, which the guard must know of so that it never waits for the GPU during one.

use core::ffi::c_int;

use super::export::hooks;
use super::graphs;
use crate::abi::{Handle, Opaque, Status};
use crate::process::Process;

hooks! {
    10000 fn cuStreamBeginCapture(stream: Handle) => begin(stream);
    10000 fn cuStreamBeginCapture_ptsz(stream: Handle) => begin(stream);
    10010 fn cuStreamBeginCapture_v2(stream: Handle, mode: c_int) => begin(stream);
    10010 fn cuStreamBeginCapture_v2_ptsz(stream: Handle, mode: c_int) => begin(stream);
    12030 fn cuStreamBeginCaptureToGraph(stream: Handle, graph: Handle, after: Opaque, edges: Opaque, count: usize, mode: c_int)
        => begin(stream);
    12030 fn cuStreamBeginCaptureToGraph_ptsz(stream: Handle, graph: Handle, after: Opaque, edges: Opaque, count: usize, mode: c_int)
        => begin(stream);
    13030 fn cuStreamBeginRecaptureToGraph(stream: Handle, mode: c_int, graph: Handle, callback: Opaque, data: Opaque)
        => begin(stream);
    13030 fn cuStreamBeginRecaptureToGraph_ptsz(stream: Handle, mode: c_int, graph: Handle, callback: Opaque, data: Opaque)
        => begin(stream);
    13010 fn cuStreamBeginCaptureToCig(stream: Handle, details: Opaque) => begin(stream);
    13010 fn cuStreamBeginCaptureToCig_ptsz(stream: Handle, details: Opaque) => begin(stream);

    10000 fn cuStreamEndCapture(stream: Handle, graph: Opaque) => end(stream);
    10000 fn cuStreamEndCapture_ptsz(stream: Handle, graph: Opaque) => end(stream);
    13010 fn cuStreamEndCaptureToCig(stream: Handle) => end(stream);
    13010 fn cuStreamEndCaptureToCig_ptsz(stream: Handle) => end(stream);
}

fn begin(process: &Process, stream: Handle, call: impl FnOnce() -> Status) -> Status {
    process.captures.begin(stream, call)
}

fn end(process: &Process, stream: Handle, call: impl FnOnce() -> Status) -> Status {
    let status = call();
    if let Some(destroyed) = process.captures.after_end(stream, status) {
        graphs::forget(process, destroyed);
    }
    status
}
