//! What the BPF programs and the agent agree on. Both crates compile this file.

#![allow(dead_code, reason = "each side uses its own half")]

/// Declares a struct that crosses the boundary as plain bytes.
macro_rules! shared {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug)]
        #[cfg_attr(not(target_arch = "bpf"), derive(bytemuck::Pod, bytemuck::Zeroable))]
        $item
    )*};
}

/// In [`Layout`]: this kernel has no such field or value.
pub const ABSENT: u32 = u32::MAX;
pub const WAIT_UNIT_NS: u64 = 1 << 17;

/// The least size of the ring buffer.
pub const RING_BYTES: u32 = 8 << 20;
pub const MAX_SCOPES: u32 = 1024;
/// Pods that have a gate and a budget of their own, and the two of [`pod`]. Further ones share.
pub const MAX_PODS: u32 = 1024;
/// The cgroups that are looked at when a quota is refilled, on every CPU and in an interrupt.
pub const MAX_GROUPS_UNDER_A_LIMIT: u32 = 64;
/// Addresses that probes go to whose pods the kernel remembers. A probe of any other opens every gate.
pub const MAX_DESTINATIONS: u32 = 8192;
/// A probe wakes the agent unless another did within this time.
pub const ALARM_GAP_NS: u64 = 40_000_000;
/// kubelet's shortest timeout is 1 s, and its clock starts a little before it connects.
pub const EARLIEST_TIMEOUT_NS: u64 = 900_000_000;
/// Sockets and processes followed at once: two for a connection, one for an exec.
pub const MAX_FOLLOWED: u32 = 8192;
/// Connections to its own pod that are followed for one exec.
pub const MAX_OF_AN_EXEC: u32 = 8;
/// Bytes copied from the start of a write. They are parsed in memory and never stored.
pub const HEAD_BYTES: usize = 384;
pub const FILE_BYTES: usize = 128;
pub const DNS_PORT: u16 = 53;
pub const MAX_REQUEST_PORTS: usize = 8;
/// Connections on those ports whose turns are counted at once.
pub const MAX_REQUEST_CONNECTIONS: u32 = 65_536;
/// A new connection's first turns are sampled together, or not at all.
pub const OPENING_TURNS: u32 = 6;
/// Bytes copied from the start of a write in a sampled turn, to tell its protocol. Never stored.
pub const REPLY_HEAD_BYTES: usize = 16;

/// The first field of every record.
pub mod kind {
    pub const WINDOW_OPENED: u32 = 1;
    pub const WINDOW_CLOSED: u32 = 2;
    /// The length is exact, but no hook saw the window start.
    pub const WINDOW_UNPLACED: u32 = 3;

    pub const SWITCH_IN: u32 = 10;
    pub const SWITCH_OUT: u32 = 11;
    pub const WAKING: u32 = 12;
    pub const BORN: u32 = 13;
    pub const MIGRATE: u32 = 14;
    pub const LOOP_TURN: u32 = 15;
    /// Stands for a `SWITCH_OUT`, a `SWITCH_IN` or both, which the kernel does not send apart.
    pub const SWITCH: u32 = 16;
    /// A `SWITCH` that says what the thread which leaves is waiting for.
    pub const SLEEP: u32 = 17;
    /// A thread begins (detail 1) or ends (0) reclaim at its cgroup's memory limit.
    pub const RECLAIM: u32 = 18;

    /// Data that a prober's socket sends or gets. It tells nothing of any thread.
    pub const PACKET: u32 = 19;
    pub const CONNECT: u32 = 20;
    pub const STATE: u32 = 21;
    pub const ACCEPT: u32 = 22;
    pub const READ: u32 = 23;
    pub const LISTEN: u32 = 24;
    pub const WRITE: u32 = 25;
    /// A traced thread connects, writes to an outgoing connection, or sends a DNS query.
    pub const ASKED: u32 = 26;
    pub const ANSWERED: u32 = 27;
    /// The connection was closed or timed out first.
    pub const ABANDONED: u32 = 28;
    /// Its answer came unseen, at no known time.
    pub const WITHDRAWN: u32 = 29;

    /// A process came into a traced cgroup from outside.
    pub const ENTER: u32 = 30;
    /// It goes on in the place of a sibling, as under runc, or of its parent, as under crun.
    pub const HAND_OVER: u32 = 31;
    pub const EXEC: u32 = 32;
    /// A signal from outside that may be meant to stop it.
    pub const SIGNAL: u32 = 33;
    /// The OOM killer's victim is exiting. Its exit follows, if that is of note.
    pub const OOM: u32 = 34;
    pub const EXIT: u32 = 35;

    pub const SYNC: u32 = 40;
    pub const FOLLOWED: u32 = 41;

    pub const GOROUTINE: u32 = 50;
    /// A process that may be Go's has opened a port, or read a probe with its layout unknown.
    pub const GO_PROCESS: u32 = 51;

    pub const STEP_ARRIVED: u32 = 60;
    pub const STEP_WROTE: u32 = 61;
    /// Data has come or gone that no hook saw.
    pub const STEP_MISSED: u32 = 62;
    pub const STEP_PEER_CLOSED: u32 = 63;
    pub const STEP_CLOSED: u32 = 64;
    /// A thread that is not traced answers on the connection.
    pub const STEP_FOREIGN: u32 = 65;
    /// Data has come on a connection for which the table has no room.
    pub const STEP_NO_ROOM: u32 = 66;
}

/// The number of a pod's gate.
pub mod pod {
    pub const NOT_TRACED: u32 = 0;
    /// It is traced, but in no pod that has a number. This gate opens all the others too.
    pub const ANY: u32 = 1;
    pub const FIRST: u32 = 2;
    /// Added to the number, in the table of scopes, for the top of what is traced.
    pub const IS_SCOPE: u32 = 1 << 15;
    /// In place of the cgroup of a probe's pod: whichever, or none that is traced.
    pub const UNKNOWN_HOME: u64 = 0;
    pub const FOREIGN_HOME: u64 = u64::MAX;
}

/// [`GoroutineRecord::state`].
pub mod goroutine {
    pub const UNKNOWN: u32 = 0;
    pub const RUNNING: u32 = 1;
    pub const RUNNABLE: u32 = 2;
    pub const SYSCALL: u32 = 3;
    pub const SLEEP: u32 = 4;
    pub const NETWORK: u32 = 5;
    pub const WAITING: u32 = 6;
    /// Its connection is closed and it has returned, or that is no longer followed.
    pub const ENDED: u32 = 7;
    /// Another goroutine has written to its connection, or it has ended and left that open.
    pub const NOT_THE_HANDLER: u32 = 8;
}

/// [`SchedRecord::detail`] of a switch-out.
pub mod left {
    pub const RUNNABLE: u32 = 0;
    pub const ASLEEP: u32 = 1;
    pub const UNINTERRUPTIBLE: u32 = 2;
    pub const DEAD: u32 = 3;
}

/// [`SchedRecord::detail`] of a wake-up: the context that it came from.
pub mod woken {
    pub const BY_TASK: u32 = 0;
    /// By a packet that the running task has just sent over loopback or a veth.
    pub const BY_LOCAL_PACKET: u32 = 1;
    pub const BY_PACKET: u32 = 2;
    pub const BY_TIMER: u32 = 3;
    pub const BY_INTERRUPT: u32 = 4;
    /// By a task, out of a freezer.
    pub const BY_THAW: u32 = 5;
}

/// [`SchedRecord::detail`] of a loop turn.
pub mod turn {
    pub const EPOLL: u32 = 0;
    pub const POLL: u32 = 1;
    /// A read from another accepted connection: another request.
    pub const OTHER_READ: u32 = 2;
    pub const ACCEPT: u32 = 3;
    /// A write to another accepted connection.
    pub const OTHER_REPLY: u32 = 4;
    /// A read from an outgoing connection.
    pub const UPSTREAM_READ: u32 = 5;
    /// No turn of a loop: a timer's interrupt found it reading a clock of real time.
    pub const WALL_CLOCK: u32 = 6;
    /// No turn either: it read a probe's connection again, or asked for its state.
    pub const LOOK: u32 = 7;
    /// Nor these: a timer's interrupt found it in a Go program's own code, or in the collector.
    pub const GO_CODE: u32 = 8;
    pub const GO_COLLECTOR: u32 = 9;
}

/// [`SchedRecord::other_tid`] of a switch-out: the kind of call that the thread sleeps in.
pub mod call {
    pub const OTHER: u32 = 0;
    pub const FUTEX: u32 = 1;
    pub const FILE_LOCK: u32 = 2;
    pub const SLEEP: u32 = 3;
    /// A wait for several descriptors.
    pub const POLL: u32 = 4;
    /// A wait for one outgoing TCP connection.
    pub const UPSTREAM: u32 = 5;
    /// A wait for one UDP socket.
    pub const DATAGRAM: u32 = 6;
    /// A write to a full pipe.
    pub const PIPE: u32 = 7;
    /// The same, to standard output or error.
    pub const LOG: u32 = 8;
    /// A wait for a child, or for what is at the other end of a pipe.
    pub const PROCESS: u32 = 9;
    pub const DISK: u32 = 10;
    /// A page fault, or a stall for memory.
    pub const MEMORY: u32 = 11;
    /// Memory reclaim. This is also given for a thread that stays runnable.
    pub const RECLAIM: u32 = 12;
    pub const FROZEN: u32 = 13;
    /// Given only for a thread that stays runnable: it was reading a clock of real time.
    pub const WALL_CLOCK: u32 = 14;
    /// A wait for one Unix socket.
    pub const UNIX: u32 = 15;
}

/// [`SocketRecord::flags`].
pub mod flag {
    /// The record is of the pod's end of the connection, not the prober's.
    pub const SERVER: u32 = 1;
    /// The running task is traced.
    pub const TRACED: u32 = 2;
    /// The reader handles SIGURG, as Go does to run many goroutines on few threads.
    pub const SCHEDULES_ITSELF: u32 = 4;
    /// The connect is an exec's, to its own pod. `since` is then that exec's id.
    pub const OF_AN_EXEC: u32 = 8;
}

/// The kernel's TCP states, which are part of its user ABI.
pub mod tcp {
    pub const ESTABLISHED: u32 = 1;
    pub const SYN_SENT: u32 = 2;
    pub const SYN_RECV: u32 = 3;
    pub const CLOSE: u32 = 7;
    pub const CLOSE_WAIT: u32 = 8;
    pub const LISTEN: u32 = 10;
}

/// The first argument of the `control` program, which the agent runs by system call.
///
/// Once tracing is live, the agent reaches the values in maps only through these. While a process
/// reads or changes one itself, the kernel skips every kprobe on that CPU.
pub mod command {
    /// (cgroup, cpu): report whether that queue's window is still open.
    pub const POLL: u64 = 0;
    /// (): write a record, so that the agent knows when it has read up to now.
    pub const SYNC: u64 = 1;
    /// (socket or process, id): stop following it, unless it has a new id by now.
    pub const FORGET: u64 = 2;
    /// (): no scope will be added from now on.
    pub const SCOPES_NAMED: u64 = 3;
    /// (): only return the count of lost records, as every command does.
    pub const COUNT_LOSSES: u64 = 4;
    /// (socket or process): write a record of it, if it is followed.
    pub const DESCRIBE: u64 = 5;
    /// (cgroup, cpu): drop what is kept of a removed cgroup.
    pub const FORGET_QUEUE: u64 = 6;
    /// (a power of two): sample one turn in so many on the ports of `--requests`.
    pub const SAMPLE: u64 = 7;
    /// (cgroup, number): it and all below it are that [`super::pod`].
    pub const NAME_POD: u64 = 8;
    /// (cgroup, then the words of a [`super::Server`]): probes that go there are of that pod.
    pub const TEACH: u64 = 9;
    /// (number, 0 or 1): drop all that a pod's threads would send, or no longer.
    pub const MUTE: u64 = 10;
    /// (number): return the count of records that this pod has lost instead; for 0, that all have.
    pub const COUNT_POD_LOSSES: u64 = 11;
    /// (0 or 1): the hooks of the armed tier are about to go, or have just come.
    pub const ARMED: u64 = 12;
    /// (network namespace, port): a traced server listens there.
    pub const ADD_PORT: u64 = 13;
    /// (a network namespace's descriptor, id): return the one that it knows by that id instead, or 0.
    pub const FIND_LINK: u64 = 14;
    /// (0 or 1): a probe that begins no longer wakes the agent, or does again.
    pub const WANT_ALARMS: u64 = 15;
    /// (0 or 1): windows are seen at switches again, or are to be seen at the refills of quotas.
    pub const WANT_REFILLS: u64 = 16;
    /// (): the scheduler's clock is fresh on this CPU. Return instead how often a refill had over
    /// [`super::MAX_GROUPS_UNDER_A_LIMIT`] to look at.
    pub const COMPARE_CLOCKS: u64 = 17;
}

/// What the `walk` program does at each queue.
pub mod visit {
    /// Takes its present state as the starting point.
    pub const SEED: u64 = 0;
    /// Reports what no hook has seen.
    pub const RECHECK: u64 = 1;
}

/// The result of the `verify` program: what [`Layout`] led it to read wrongly.
pub mod misread {
    pub const NOTHING: u32 = 0;
    pub const TASK: u32 = 1;
    pub const QUEUE: u32 = 2;
    pub const CGROUP: u32 = 3;
    pub const SOCKET: u32 = 4;
}

impl Endpoint {
    pub const NONE: Self = Self {
        address: [0; 16],
        port: 0,
    };
}

shared! {
    /// Byte offsets and constants of the running kernel, named `struct_member`.
    pub struct Layout {
        pub task_pid: u32,
        pub task_state: u32,
        pub task_group: u32,
        pub task_queue: u32,
        /// Absent without CONFIG_SCHED_INFO.
        pub task_queued_at: u32,
        pub task_files: u32,
        pub task_tgid: u32,
        pub task_parent: u32,
        pub task_children: u32,
        pub task_sibling: u32,
        pub task_leader: u32,
        pub task_started: u32,
        pub task_cpu_time: u32,
        pub task_exit_code: u32,
        pub task_memory: u32,
        pub task_handlers: u32,
        pub task_signals: u32,
        pub task_flags: u32,
        pub task_stack: u32,
        /// These three count bits, not bytes.
        pub task_in_iowait: u32,
        pub task_in_memstall: u32,
        pub task_frozen: u32,
        pub task_namespaces: u32,
        pub namespaces_time: u32,
        pub time_offset: u32,
        pub group_timer_base: u32,
        pub base_timers: u32,
        pub timers_realtime_offset: u32,
        pub task_numbers: u32,
        pub pid_depth: u32,
        pub pid_numbers: u32,
        pub signals_live: u32,
        pub signals_oom: u32,
        pub signals_leader: u32,
        pub signals_terminal: u32,
        /// That of its threads that have ended, then its children's in user and in kernel mode.
        pub signals_cpu_times: [u32; 3],
        pub handlers_sigurg: u32,
        pub memory_args_start: u32,
        pub memory_args_end: u32,
        pub memory_vdso: u32,
        pub program_file: u32,

        pub group_cgroup: u32,
        pub group_parent: u32,
        pub group_children: u32,
        pub group_siblings: u32,
        pub group_queues: u32,
        /// Its limit's period timer and slack timer, list of throttled queues, and counter.
        pub group_timers: [u32; 2],
        pub group_throttled: u32,
        pub group_throttled_time: u32,
        pub timer_callback: u32,
        pub task_cgroups: u32,
        pub cgroups_unified: u32,
        pub cgroup_node: u32,
        pub cgroup_group: u32,
        pub node_id: u32,
        pub node_name: u32,

        pub queue_group: u32,
        pub queue_rq: u32,
        pub queue_throttle_count: u32,
        pub queue_since: u32,
        pub queue_total: u32,
        /// These two are set only where the two above are absent.
        pub queue_own_flag: u32,
        pub queue_own_since: u32,
        pub rq_cpu: u32,
        pub rq_clock: u32,
        pub rq_queue: u32,
        pub rq_switches: u32,
        /// Absent without CONFIG_PARAVIRT, and the second without CONFIG_PARAVIRT_TIME_ACCOUNTING.
        pub rq_stolen: [u32; 2],

        pub sock_family: u32,
        pub sock_protocol: u32,
        pub sock_state: u32,
        pub sock_backlog: u32,
        pub sock_flags: u32,
        pub sock_linger: u32,
        pub sock_error: u32,
        pub sock_net: u32,
        pub sock_local_port: u32,
        pub sock_local_v4: u32,
        pub sock_local_v6: u32,
        pub sock_peer_port: u32,
        pub sock_peer_v4: u32,
        pub sock_peer_v6: u32,
        pub tcp_receive_next: u32,
        pub tcp_send_next: u32,
        pub tcp_read_next: u32,
        pub tcp_write_next: u32,
        pub tcp_sent_at: u32,
        pub net_inode: u32,
        pub net_common: u32,
        pub net_ids: u32,
        pub tree_slots: u32,
        pub packet_len: u32,
        pub packet_paged_len: u32,
        pub packet_protocol: u32,
        pub packet_data: u32,

        pub msg_kind: u32,
        pub msg_skip: u32,
        pub msg_count: u32,
        pub msg_buffer: u32,
        pub msg_segments: u32,
        pub files_table: u32,
        pub table_size: u32,
        pub table_files: u32,
        pub file_private: u32,
        pub file_inode: u32,
        pub inode_mode: u32,
        pub inode_private: u32,
        pub socket_sock: u32,
        /// A call's first three arguments, and its fifth.
        pub regs_args: [u32; 4],
        /// The first argument, even once the call's result has taken its register.
        pub regs_first_as_given: u32,
        pub regs_number: u32,
        pub regs_instruction: u32,
        /// Where Go code keeps its current goroutine.
        pub regs_goroutine: u32,

        /// 1 where `task_group.cfs_rq` is a per-CPU pointer, not an array.
        pub queues_per_cpu: u32,
        /// 1 where a throttle stops a whole queue at once, not each task in its turn.
        pub throttles_whole_queue: u32,
        /// 1 where a helper gives the running task with its type, so that plain loads read it.
        pub has_typed_current: u32,
        /// 1 where a helper gives a task's registers.
        pub has_task_regs: u32,
        pub iter_ubuf: u32,
        pub iter_iovec: u32,
        /// Clears the direction, where the kernel keeps it in the same field as the kind.
        pub iter_kind_mask: u32,
        pub linger_bit: u32,
        pub hz: u32,
        pub epoll_calls: [u32; 4],
        /// poll, ppoll, select and pselect6.
        pub poll_calls: [u32; 4],
        pub accept_calls: [u32; 2],
        pub getsockopt_call: u32,
        pub futex_call: u32,
        pub lock_calls: [u32; 4],
        /// nanosleep and clock_nanosleep.
        pub sleep_calls: [u32; 2],
        /// clock_gettime and gettimeofday.
        pub clock_calls: [u32; 2],
        /// For a system call, then for clearing a register: a mask for the four bytes that end with
        /// that instruction, and their value.
        pub leaving_opcodes: [u32; 4],
        pub child_calls: [u32; 2],
        pub sync_calls: [u32; 4],
        pub connect_call: u32,
        /// For each direction: two calls that take a buffer, then the vector and message calls.
        pub write_calls: [u32; 4],
        pub read_calls: [u32; 4],
        pub sendfile_call: u32,
        pub splice_call: u32,
        pub ring_bytes: u32,
        /// 1 to follow every connection that comes in, for `--probe-path`.
        pub follow_all: u32,
        /// Those of `--requests`, and then absent.
        pub request_ports: [u32; MAX_REQUEST_PORTS],
    }

    /// A throttle window of one cgroup on one CPU. Times are CLOCK_MONOTONIC.
    pub struct WindowRecord {
        pub kind: u32,
        pub cpu: u32,
        pub cgroup: u64,
        /// 0 while the queue is throttled but holds no task back.
        pub start: u64,
        pub len: u64,
        /// The queue's running total, which tells a repeated report from a new window.
        pub total: u64,
    }

    pub struct SchedRecord {
        pub kind: u32,
        pub cpu: u32,
        pub at: u64,
        pub cgroup: u64,
        /// The other task's in a switch; the waker's, if that is traced, in a wake-up.
        pub other_cgroup: u64,
        pub tid: u32,
        pub other_tid: u32,
        /// For a migration, the CPU that the thread leaves. For a switch-in, how many
        /// [`WAIT_UNIT_NS`] it waited, rounded up; 0 if that is not known.
        pub detail: u32,
        pub process: u32,
    }

    /// One of the two tasks of a switch.
    pub struct Side {
        /// 0 for the idle task.
        pub cgroup: u64,
        /// 0 if it is not traced.
        pub tid: u32,
        pub process: u32,
    }

    pub struct SwitchRecord {
        pub kind: u32,
        pub cpu: u32,
        pub at: u64,
        pub prev: Side,
        pub next: Side,
        /// One of [`left`].
        pub left: u16,
        /// One of [`call`].
        pub call: u16,
        /// How many [`WAIT_UNIT_NS`] `next` waited, as in [`SchedRecord::detail`].
        pub waited: u16,
        /// How many the hypervisor took while `prev` was on the CPU; 0 if its arrival was not seen.
        pub stolen: u16,
    }

    pub struct Endpoint {
        /// IPv4 is mapped into IPv6.
        pub address: [u8; 16],
        /// 0 if there is no such end.
        pub port: u32,
    }

    pub struct SleepRecord {
        pub switch: SwitchRecord,
        /// When a plain sleep will end; 0 for any other.
        pub until: u64,
        pub peer: Endpoint,
        pub _pad: u32,
    }

    /// A question to an upstream, or its end.
    pub struct QuestionRecord {
        pub kind: u32,
        pub netns: u32,
        pub at: u64,
        /// The socket; for a DNS query, a digest of what it asks, and 0 for its answer.
        pub subject: u64,
        /// The asker's. For an answer the sender's, or 0 if that is not known.
        pub cgroup: u64,
        pub tid: u32,
        pub process: u32,
        pub peer: Endpoint,
        /// These two join a DNS answer to its query, and are 0 for TCP. So is an unreadable id.
        pub client_port: u16,
        pub query_id: u16,
    }

    pub struct SocketRecord {
        pub kind: u32,
        pub flags: u32,
        pub at: u64,
        pub probe: u64,
        /// The running task, which means nothing for a change of state.
        pub cgroup: u64,
        pub tid: u32,
        pub process: u32,
        pub state: u32,
        pub error: u32,
        /// For a write, the bytes received that the writer has yet to read.
        pub unread: u32,
        pub netns: u32,
        /// The server's address; IPv4 is mapped into IPv6.
        pub address: [u8; 16],
        pub port: u32,
        /// How much of the head that follows is filled.
        pub copied: u32,
        /// For a listen, the CPU time that its thread, or if more its main thread, has had. For a
        /// change of state, the sequence numbers up to which it has written and, above that, read.
        /// For a connect, the running task's cgroup in the v2 hierarchy.
        pub len: u64,
        /// When a listener's process started. For a connect, the pod whose gate it opened. For a
        /// write or a packet, the sequence number of its first byte.
        pub since: u64,
        /// For a read. It only tells which runtime reads, and is never stored.
        pub thread_name: [u8; 16],
    }

    /// Where a connection was accepted, or where a prober dials.
    pub struct Server {
        pub netns: u32,
        pub end: Endpoint,
    }

    /// One step of a sampled turn on a port of `--requests`.
    pub struct StepRecord {
        pub kind: u32,
        /// Counts from 1, or from past [`OPENING_TURNS`] if the connection's start was not seen.
        pub turn: u32,
        pub at: u64,
        pub socket: u64,
        /// When the connection was first seen, which tells it from others at that `socket`.
        pub since: u64,
        /// In microseconds: when the latest data was sent that has been acknowledged, or else the
        /// first that has not. A long write goes on well after its call began.
        pub sent_at: u64,
        /// The writer's.
        pub cgroup: u64,
        pub server: Server,
        /// The odds at which the turn was drawn; 0 if it was not, and this only ends the last.
        pub one_in: u32,
        /// Of the data that came, or of a write's first buffer.
        pub len: u32,
        /// Of all a write's buffers.
        pub total: u32,
        pub _pad: u32,
        /// Bytes received that the server has yet to read.
        pub unread: u32,
        /// How many records of this type have been lost so far.
        pub losses: u32,
        /// Zeroes if it could not be read.
        pub head: [u8; REPLY_HEAD_BYTES],
    }

    pub struct ProcessRecord {
        pub kind: u32,
        pub process: u32,
        pub at: u64,
        /// 0 if the process is not being followed.
        pub entry: u64,
        pub cgroup: u64,
        pub started: u64,
        /// An exit's wait status, a signal's number, or the process that hands over. For an
        /// execve, 1 if it leads a session that has a terminal.
        pub detail: u32,
        /// How much of the arguments that follow is filled. For an exit, the microseconds of CPU
        /// time that it and its children have had.
        pub copied: u32,
    }

    /// The arguments only tell one command from another, and are never stored.
    pub struct ExecRecord {
        pub process: ProcessRecord,
        pub file: [u8; FILE_BYTES],
        pub arguments: [u8; HEAD_BYTES],
    }

    pub struct DataRecord {
        pub socket: SocketRecord,
        pub head: [u8; HEAD_BYTES],
    }

    /// Byte offsets in one Go program's runtime, named `struct_member`, and its wait reasons.
    pub struct GoLayout {
        pub g_status: u16,
        pub g_reason: u16,
        pub g_id: u16,
        pub g_m: u16,
        /// 0 if the end of a sleep cannot be had.
        pub g_timer: u16,
        pub m_thread: u16,
        pub timer_when: u16,
        pub sleep: u16,
        pub network: u16,
        pub preempted: u16,
        pub m_running: u16,
        pub _pad: u16,
    }

    pub struct GoProcessRecord {
        pub kind: u32,
        /// In the agent's PID namespace; 0 if it is not in that.
        pub pid: u32,
        pub cgroup: u64,
        /// 1 if it has read a probe.
        pub is_probed: u64,
    }

    /// The state of the goroutine that made the first read of a probe.
    pub struct GoroutineRecord {
        pub kind: u32,
        /// One of [`goroutine`].
        pub state: u32,
        pub at: u64,
        /// The time of that read.
        pub read: u64,
        /// When a sleep is due to end; 0 if that is not known.
        pub until: u64,
        pub process: u32,
        /// The thread that has it, as its own PID namespace numbers it; 0 for none.
        pub thread: u32,
        /// The same thread as other records number it; 0 until that thread has itself looked.
        pub tid: u32,
        pub _pad: u32,
    }

    pub struct SyncRecord {
        pub kind: u32,
        pub _pad: u32,
        pub at: u64,
    }

    pub struct FollowedRecord {
        pub kind: u32,
        pub _pad: u32,
        pub key: u64,
        pub id: u64,
        pub since: u64,
    }

    pub struct QueueKey {
        pub cgroup: u64,
        pub cpu: u64,
    }

    /// What was last seen of one queue's throttle clocks.
    pub struct QueueState {
        pub address: u64,
        pub total: u64,
        /// In the scheduler's clock; 0 with no window open.
        pub since: u64,
        /// CLOCK_MONOTONIC minus the scheduler's clock.
        pub clock_offset: u64,
    }

    /// One end of a probe's connection, or the process of an exec.
    pub struct Followed {
        pub id: u64,
        pub since: u64,
        /// For a server's end, the prober's socket, or 1 if that is not followed. Otherwise 0.
        pub client: u64,
        /// Where, and how much, the server's first read asks for.
        pub buffer: [u64; 2],
        pub reads: u32,
        /// For an exec, how many of its connections have been followed.
        pub writes: u32,
        /// The gate that it holds open.
        pub pod: u32,
        /// The last change of a socket's that was reported.
        pub state: u32,
        pub packets: u32,
        pub _pad: u32,
    }
}
