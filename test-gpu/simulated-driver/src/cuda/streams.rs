//! Streams, waits, and the calls that end a capture, as cuda.h has them under
//! `cuThreadExchangeStreamCaptureMode`. All work is done at once.

use std::cell::Cell;
use std::ffi::c_int;
use std::thread::{self, ThreadId};

use super::{api, put};
use crate::process::{Answer, Process};

const ILLEGAL_STATE: c_int = 401;
const STREAM_CAPTURE_UNSUPPORTED: c_int = 900;
const STREAM_CAPTURE_INVALIDATED: c_int = 901;
/// Of `CUstreamCaptureMode`.
const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;
const THIS_THREADS_STREAM: u64 = 2;

thread_local! {
    static MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

struct Capture {
    stream: u64,
    thread: ThreadId,
    mode: u32,
    graph: u64,
    is_valid: bool,
}

#[derive(Default)]
pub struct Streams(Vec<Capture>);

/// The stream that a `_ptsz` function works on.
pub fn per_thread(stream: u64) -> u64 {
    if stream == 0 {
        THIS_THREADS_STREAM
    } else {
        stream
    }
}

impl Capture {
    fn is_on(&self, stream: u64) -> bool {
        self.stream == stream && (stream != THIS_THREADS_STREAM || self.is_own())
    }

    fn is_own(&self) -> bool {
        self.thread == thread::current().id()
    }
}

impl Streams {
    fn invalidate(&mut self, conflicts: impl Fn(&Capture) -> bool) -> Answer {
        let mut answer = Ok(());
        for capture in self.0.iter_mut().filter(|capture| conflicts(capture)) {
            capture.is_valid = false;
            answer = Err(STREAM_CAPTURE_UNSUPPORTED);
        }
        answer
    }

    /// For a call that is "potentially unsafe".
    pub fn unsafe_call(&mut self) -> Answer {
        self.invalidate(|capture| match MODE.get() {
            RELAXED => false,
            _ if capture.is_own() => capture.mode != RELAXED,
            mode => mode == GLOBAL && capture.mode == GLOBAL,
        })
    }

    /// A wait for every stream conflicts with a capture in any mode.
    pub fn wait_for_context(&mut self) -> Answer {
        self.invalidate(|_| true)
    }

    /// The graph that the stream is capturing into.
    pub fn graph_of(&self, stream: u64) -> Answer<Option<u64>> {
        match self.0.iter().find(|capture| capture.is_on(stream)) {
            Some(capture) if !capture.is_valid => Err(STREAM_CAPTURE_INVALIDATED),
            capture => Ok(capture.map(|capture| capture.graph)),
        }
    }

    /// A `CUstreamCaptureStatus`.
    fn status_of(&self, stream: u64) -> c_int {
        self.graph_of(stream)
            .map_or(2, |graph| graph.is_some().into())
    }
}

impl Process {
    fn begin_capture(&mut self, stream: u64, mode: u32) -> Answer {
        match self.streams.status_of(stream) {
            _ if stream < THIS_THREADS_STREAM => return Err(STREAM_CAPTURE_UNSUPPORTED),
            0 => {}
            _ => return Err(ILLEGAL_STATE),
        }
        let graph = self.new_handle();
        self.streams.0.push(Capture {
            stream,
            thread: thread::current().id(),
            mode,
            graph,
            is_valid: true,
        });
        Ok(())
    }

    fn end_capture(&mut self, stream: u64) -> Answer<u64> {
        let graph = self.streams.graph_of(stream);
        self.streams.0.retain(|capture| !capture.is_on(stream));
        graph?.ok_or(ILLEGAL_STATE)
    }

    fn wait_for_stream(&mut self, stream: u64) -> Answer {
        self.streams.invalidate(|capture| capture.is_on(stream))?;
        self.streams.unsafe_call()?;
        self.shrink_mem_pools()
    }

    fn wait_for_context(&mut self) -> Answer {
        self.streams.wait_for_context()?;
        self.shrink_mem_pools()
    }
}

api! {
    2000 fn cuStreamCreate(stream: *mut u64, flags: u32) |process| { put(stream, process.new_handle()) }
    2000 fn cuEventCreate(event: *mut u64, flags: u32) |process| { put(event, process.new_handle()) }
    2000 fn cuEventRecord(event: u64, stream: u64) { 0 }
    2000 fn cuEventSynchronize(event: u64) |process| { process.wait_for_stream(0) }
    2000 fn cuStreamSynchronize(stream: u64) |process| { process.wait_for_stream(stream) }
    7000 fn cuStreamSynchronize_ptsz(stream: u64) |process| { process.wait_for_stream(per_thread(stream)) }
    2000 fn cuCtxSynchronize() |process| { process.wait_for_context() }
    13000 fn cuCtxSynchronize_v2(context: u64) |process| { process.wait_for_context() }

    10010 fn cuThreadExchangeStreamCaptureMode(mode: &mut u32) {
        *mode = MODE.replace(*mode);
        0
    }
    10010 fn cuStreamBeginCapture_v2(stream: u64, mode: u32) |process| { process.begin_capture(stream, mode) }
    10010 fn cuStreamBeginCapture_v2_ptsz(stream: u64, mode: u32) |process| { process.begin_capture(per_thread(stream), mode) }
    10000 fn cuStreamEndCapture(stream: u64, graph: *mut u64) |process| { put(graph, process.end_capture(stream)?) }
    10000 fn cuStreamEndCapture_ptsz(stream: u64, graph: *mut u64) |process| { put(graph, process.end_capture(per_thread(stream))?) }
    10000 fn cuStreamIsCapturing(stream: u64, status: *mut c_int) |process| { put(status, process.streams.status_of(stream)) }
    11030 fn cuStreamGetCaptureInfo_v2(
        stream: u64, status: *mut c_int, id: usize, graph: *mut u64, after: usize, count: usize
    ) |process| {
        if let Ok(Some(capturing)) = process.streams.graph_of(stream) {
            let _ = put(graph, capturing);
        }
        put(status, process.streams.status_of(stream))
    }
}
