//! The ring on a stand-in device, which runs its work only when it is polled or waited for. A buffer that is reused or
//! read too early therefore gives wrong values.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, ThreadId};

use cudarc::driver::sys::CUstream;

use super::buffers::Buffers;
use super::job::RingState;
use super::{BUFFERS, CHUNK_BYTES, ChunkPlan, Chunks, PART_BYTES, Part};
use crate::contract::{Fault, Span};
use crate::threads::ThreadPool;

/// The parts in a chunk. Each is one word here.
const PARTS: usize = 3;

enum Command {
    Upload { buffer: usize, chunk: usize },
    Download { buffer: usize, chunk: usize },
    Double { buffer: usize },
    Event { buffer: usize },
}

#[derive(Default)]
struct Device {
    /// Relaxed atomics stand for the pinned memory.
    buffers: [[AtomicU64; PARTS]; BUFFERS],
    state: Mutex<DeviceState>,
    /// The device runs one command for every so many polls.
    polls_per_command: usize,
}

#[derive(Default)]
struct DeviceState {
    stream: VecDeque<Command>,
    memory: Vec<u64>,
    polls: usize,
}

impl Device {
    fn new(polls_per_command: usize) -> Self {
        Self {
            polls_per_command,
            ..Self::default()
        }
    }

    fn state(&self) -> MutexGuard<'_, DeviceState> {
        self.state.lock().unwrap()
    }

    fn run_command(&self) {
        let mut state = self.state();
        let Some(command) = state.stream.pop_front() else {
            return;
        };
        for part in 0..PARTS {
            match command {
                Command::Upload { buffer, chunk } => {
                    state.memory[chunk * PARTS + part] = self.buffers[buffer][part].load(Relaxed);
                }
                Command::Download { buffer, chunk } => {
                    self.buffers[buffer][part].store(state.memory[chunk * PARTS + part], Relaxed);
                }
                Command::Double { buffer } => {
                    let word = &self.buffers[buffer][part];
                    word.store(2 * word.load(Relaxed), Relaxed);
                }
                Command::Event { .. } => {}
            }
        }
    }

    fn is_pending(&self, event: usize) -> bool {
        let is_event = |command: &Command| matches!(command, Command::Event { buffer } if *buffer == event);
        self.state().stream.iter().any(is_event)
    }
}

impl Buffers for &Device {
    fn memory(&self) -> Span {
        Span {
            bytes: BUFFERS * CHUNK_BYTES,
            ..Span::default()
        }
    }

    fn stream(&self, _: usize, _: bool) -> CUstream {
        std::ptr::null_mut()
    }

    unsafe fn record(&self, buffer: usize, _: CUstream) -> Result<(), Fault> {
        self.state().stream.push_back(Command::Event { buffer });
        Ok(())
    }

    fn is_complete(&self, buffer: usize) -> Result<bool, Fault> {
        self.state().polls += 1;
        if self.state().polls.is_multiple_of(self.polls_per_command) {
            self.run_command();
        }
        Ok(!self.is_pending(buffer))
    }

    fn wait(&self, buffer: usize) -> Result<(), Fault> {
        while self.is_pending(buffer) {
            self.run_command();
        }
        Ok(())
    }

    fn drain(&self) {
        while !self.state().stream.is_empty() {
            self.run_command();
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Upload,
    Download,
    /// A kernel that reads and writes the buffer.
    Double,
}

#[derive(Clone, Copy, PartialEq)]
enum Failure {
    SubmitFails,
    LeaderPanics,
    WorkerPanics,
}

struct Work<'a> {
    device: &'a Device,
    operation: Operation,
    host: Vec<AtomicU64>,
    failure: Option<Failure>,
    leader: ThreadId,
    worker_has_joined: AtomicBool,
}

impl<'a> Work<'a> {
    fn new(device: &'a Device, operation: Operation, host: &[u64]) -> Self {
        Self {
            device,
            operation,
            host: host.iter().copied().map(AtomicU64::new).collect(),
            failure: None,
            leader: thread::current().id(),
            worker_has_joined: AtomicBool::new(false),
        }
    }

    /// The host's words afterwards.
    fn run(self, ring: &mut RingState<&Device>, pool: &ThreadPool) -> Result<Vec<u64>, Fault> {
        // SAFETY: this work takes only an index from each span.
        unsafe { ring.run(pool, &self)? };
        Ok(self.host.into_iter().map(AtomicU64::into_inner).collect())
    }

    fn pinned(&self, buffer: Span, part: Part) -> &AtomicU64 {
        &self.device.buffers[buffer.offset / CHUNK_BYTES][part.index]
    }
}

impl Chunks for Work<'_> {
    fn plan(&self) -> ChunkPlan {
        let bytes_unless = |operation| {
            if self.operation == operation {
                0
            } else {
                PARTS * PART_BYTES
            }
        };
        ChunkPlan {
            chunks: self.host.len() / PARTS,
            filled_bytes: bytes_unless(Operation::Download),
            emptied_bytes: bytes_unless(Operation::Upload),
            is_concurrent: self.operation == Operation::Double,
        }
    }

    unsafe fn fill(&self, chunk: usize, part: Part, buffer: Span) {
        if thread::current().id() != self.leader {
            self.worker_has_joined.store(true, Relaxed);
            assert!(self.failure != Some(Failure::WorkerPanics), "the worker's panic");
        }
        // A failure is of interest only with a worker in the job.
        while self.failure.is_some() && !self.worker_has_joined.load(Relaxed) {
            thread::yield_now();
        }
        let word = self.host[chunk * PARTS + part.index].load(Relaxed);
        self.pinned(buffer, part).store(word, Relaxed);
    }

    unsafe fn submit(&self, chunk: usize, buffer: Span, _: CUstream) -> Result<(), Fault> {
        assert_eq!(thread::current().id(), self.leader);
        let buffer = buffer.offset / CHUNK_BYTES;
        self.device.state().stream.push_back(match self.operation {
            Operation::Upload => Command::Upload { buffer, chunk },
            Operation::Download => Command::Download { buffer, chunk },
            Operation::Double => Command::Double { buffer },
        });
        match self.failure {
            Some(Failure::SubmitFails) if chunk == 2 => Err(Fault::Failed("the device's fault".into())),
            Some(Failure::LeaderPanics) if chunk == 2 => panic!("the leader's panic"),
            _ => Ok(()),
        }
    }

    unsafe fn empty(&self, chunk: usize, part: Part, buffer: Span) {
        let word = self.pinned(buffer, part).load(Relaxed);
        self.host[chunk * PARTS + part.index].store(word, Relaxed);
    }
}

/// Leaves an upload in flight before each of a download and a kernel, and checks what they bring back.
fn assert_round_trip(device: &Device, ring: &mut RingState<&Device>, pool: &ThreadPool, chunks: usize) {
    let words: Vec<u64> = (0..chunks * PARTS)
        .map(|index| (1000 * chunks + index) as u64)
        .collect();
    let doubled: Vec<u64> = words.iter().map(|word| 2 * word).collect();
    let zeros = vec![0; words.len()];
    device.state().memory = zeros.clone();
    let mut run = |operation, host: &[u64]| Work::new(device, operation, host).run(ring, pool).unwrap();
    run(Operation::Upload, &words);
    assert_eq!(run(Operation::Download, &zeros), words);
    run(Operation::Upload, &doubled);
    assert_eq!(run(Operation::Double, &words), doubled);
    assert_eq!(run(Operation::Download, &zeros), doubled);
}

#[test]
fn values_pass_through_the_ring_at_any_pace_of_the_device() {
    for threads in [1, 2, 5] {
        let pool = ThreadPool::with_threads(threads);
        for polls_per_command in [1, 4] {
            let device = Device::new(polls_per_command);
            let mut ring = RingState::new(&device);
            for chunks in [1, 3, BUFFERS, BUFFERS + 1, 3 * BUFFERS + 2] {
                assert_round_trip(&device, &mut ring, &pool, chunks);
            }
        }
    }
}

#[test]
fn a_fault_or_a_panic_reaches_the_caller_and_leaves_the_ring_idle_and_working() {
    let pool = ThreadPool::with_threads(2);
    let device = Device::new(2);
    let mut ring = RingState::new(&device);
    for (failure, expected) in [
        (Failure::SubmitFails, "the device's fault"),
        (Failure::LeaderPanics, "the leader's panic"),
        (Failure::WorkerPanics, "the worker's panic"),
    ] {
        let work = Work {
            failure: Some(failure),
            ..Work::new(&device, Operation::Double, &[1; 20 * PARTS])
        };
        let message = match panic::catch_unwind(AssertUnwindSafe(|| work.run(&mut ring, &pool))) {
            Ok(outcome) => outcome.unwrap_err().to_string(),
            Err(payload) => payload.downcast_ref::<&str>().unwrap().to_string(),
        };
        assert!(message.contains(expected), "{message}");
        assert!(device.state().stream.is_empty());
        assert_round_trip(&device, &mut ring, &pool, 2 * BUFFERS + 1);
    }
}

#[test]
fn the_parts_of_a_copy_cover_it_once() {
    for (bytes, count) in [(0, 3), (1, 16), (65, 2), (1000, 7), (CHUNK_BYTES, 16)] {
        let covered = (0..count).flat_map(|index| Part { index, count }.of(bytes));
        assert!(covered.eq(0..bytes), "{bytes} bytes in {count} parts");
    }
}
