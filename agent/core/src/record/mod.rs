//! Decodes the ring buffer's bytes.

pub mod abi;

use std::net::{Ipv6Addr, SocketAddr};

use bytemuck::{Pod, try_pod_read_unaligned};
use bytes::Bytes;

use self::abi::{
    Endpoint, FILE_BYTES, FollowedRecord, GoProcessRecord, GoroutineRecord, ProcessRecord,
    QuestionRecord, SchedRecord, Side, SleepRecord, SocketRecord, StepRecord, SwitchRecord,
    SyncRecord, WAIT_UNIT_NS, WindowRecord, kind,
};
use crate::units::Time;

#[derive(Clone, Debug)]
pub enum Record {
    Window(WindowRecord),
    Sched(SchedRecord),
    Switch(SwitchRecord),
    Sleep(SleepRecord),
    Question(QuestionRecord),
    Goroutine(GoroutineRecord),
    /// Asks for the layout of a process that may be Go's.
    GoProcess(GoProcessRecord),
    /// The bytes are the head of a write or read, and otherwise empty.
    Socket(SocketRecord, Bytes),
    /// For an execve, with the program's file and the head of its arguments.
    Process(ProcessRecord, Bytes, Bytes),
    Step(StepRecord),
    /// Everything that happened before this time has been read.
    Sync(Time),
    /// An entry of the kernel's table of what it follows.
    Followed(FollowedRecord),
}

fn leading<T: Pod>(bytes: &[u8]) -> Option<T> {
    try_pod_read_unaligned(bytes.get(..size_of::<T>())?).ok()
}

impl Endpoint {
    pub fn socket_address(self) -> Option<SocketAddr> {
        let ip = Ipv6Addr::from(self.address).to_canonical();
        (self.port != 0).then(|| SocketAddr::new(ip, self.port as u16))
    }
}

impl SwitchRecord {
    /// What the hypervisor took from the CPU while the thread that leaves was on it.
    pub fn stolen_ns(self) -> u64 {
        u64::from(self.stolen) * WAIT_UNIT_NS
    }

    /// What each traced thread did.
    pub fn steps(self) -> impl Iterator<Item = SchedRecord> {
        let step = |kind, own: Side, other: Side, detail, other_tid| SchedRecord {
            kind,
            cpu: self.cpu,
            at: self.at,
            cgroup: own.cgroup,
            other_cgroup: other.cgroup,
            tid: own.tid,
            other_tid,
            detail,
            process: own.process,
        };
        let (left, call) = (self.left.into(), self.call.into());
        let out = step(kind::SWITCH_OUT, self.prev, self.next, left, call);
        let arrival = step(kind::SWITCH_IN, self.next, self.prev, self.waited.into(), 0);
        [out, arrival].into_iter().filter(|step| step.tid != 0)
    }
}

impl Record {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        match leading::<u32>(bytes)? {
            kind::WINDOW_OPENED..=kind::WINDOW_UNPLACED => leading(bytes).map(Self::Window),
            kind::WAKING..=kind::LOOP_TURN | kind::RECLAIM => leading(bytes).map(Self::Sched),
            kind::SWITCH => leading(bytes).map(Self::Switch),
            kind::SLEEP => leading(bytes).map(Self::Sleep),
            kind::ASKED..=kind::WITHDRAWN => leading(bytes).map(Self::Question),
            kind::PACKET..=kind::WRITE => {
                let socket: SocketRecord = leading(bytes)?;
                let head = bytes
                    .get(size_of::<SocketRecord>()..)?
                    .get(..socket.copied as usize)?;
                Some(Self::Socket(socket, Bytes::copy_from_slice(head)))
            }
            kind::EXEC => {
                let process: ProcessRecord = leading(bytes)?;
                let rest = Bytes::copy_from_slice(bytes.get(size_of::<ProcessRecord>()..)?);
                let file_len = rest
                    .get(..FILE_BYTES)?
                    .iter()
                    .position(|byte| *byte == 0)
                    .unwrap_or(0);
                let arguments =
                    rest.slice_ref(rest.get(FILE_BYTES..)?.get(..process.copied as usize)?);
                Some(Self::Process(process, rest.slice(..file_len), arguments))
            }
            kind::ENTER..=kind::EXIT => {
                Some(Self::Process(leading(bytes)?, Bytes::new(), Bytes::new()))
            }
            kind::SYNC => leading(bytes).map(|sync: SyncRecord| Self::Sync(Time(sync.at))),
            kind::FOLLOWED => leading(bytes).map(Self::Followed),
            kind::GOROUTINE => leading(bytes).map(Self::Goroutine),
            kind::GO_PROCESS => leading(bytes).map(Self::GoProcess),
            kind::STEP_ARRIVED..=kind::STEP_NO_ROOM => leading(bytes).map(Self::Step),
            _ => None,
        }
    }
}
