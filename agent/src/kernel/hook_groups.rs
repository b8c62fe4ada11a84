//! The facts that tracing needs, and the ways to learn each.

use super::btf::Types;
use throttletrace_core::record::abi::{ABSENT, Layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// fentry and fexit.
    Trampoline,
    Kprobe,
    Tracepoint,
}

/// The facts that a rehearsal tests.
pub const ACCEPTS: &str = "accept";
pub const SENDS: &str = "request and status";
pub const CONNECTIONS: &str = "connections";

pub const REFILLS: &str = "windows when idle";

/// (program, kernel function or tracepoint).
pub type Hook = (&'static str, &'static str);

/// The programs of the resting tier that an idle recorder does without: each that runs for a
/// switch, a packet, a read or a write, unless the windows need it, and the second on sockets.
pub const NOT_WHEN_IDLE: [&str; 13] = [
    "socket_again",
    "socket_accept",
    "accept_entry",
    "send_function",
    "send_entry",
    "send_tracepoint",
    "syscall_sends",
    "socket_read",
    "switch_paths",
    "packet_received",
    "local_packet",
    "reclaim_begin",
    "reclaim_end",
];

/// One way to learn a fact.
pub struct HookOption {
    pub hooks: Vec<Hook>,
    pub mechanism: Mechanism,
    /// Why this kernel rules it out.
    pub unfit: Option<&'static str>,
    /// Its programs are attached even where an earlier one has the same hook.
    pub stands_alone: bool,
}

impl HookOption {
    fn new(mechanism: Mechanism, hooks: &[Hook]) -> Self {
        Self {
            hooks: hooks.to_vec(),
            mechanism,
            unfit: None,
            stands_alone: false,
        }
    }

    fn unless(self, is_unfit: bool, why: &'static str) -> Self {
        Self {
            unfit: self.unfit.or(is_unfit.then_some(why)),
            ..self
        }
    }

    pub fn name(&self) -> String {
        let mut targets: Vec<_> = self.hooks.iter().map(|(_, target)| *target).collect();
        targets.dedup();
        match self.mechanism {
            Mechanism::Kprobe => format!("kprobes on {}", targets.join(", ")),
            _ => targets.join(", "),
        }
    }
}

pub struct HookGroup {
    pub fact: &'static str,
    /// Best first.
    pub options: Vec<HookOption>,
    /// What follows from doing without it; `None` if tracing cannot.
    pub if_missing: Option<&'static str>,
    /// It is attached only while a probe is late.
    pub is_armed: bool,
    /// It is only for a recorder that has these programs, and lets that be idle without them.
    pub relieves: &'static [&'static str],
}

fn tracepoints(hooks: &[Hook]) -> HookOption {
    HookOption::new(Mechanism::Tracepoint, hooks)
}

fn kprobes(hooks: &[Hook]) -> HookOption {
    HookOption::new(Mechanism::Kprobe, hooks)
}

fn group(fact: &'static str, options: Vec<HookOption>) -> HookGroup {
    HookGroup {
        fact,
        options,
        if_missing: None,
        is_armed: false,
        relieves: &[],
    }
}

/// These are tracepoints alone, which attach in microseconds.
fn armed(fact: &'static str, hooks: &[Hook]) -> HookGroup {
    HookGroup {
        is_armed: true,
        ..group(fact, vec![tracepoints(hooks)])
    }
}

fn trampolines(hooks: &[Hook], kernel_has_btf: bool) -> HookOption {
    HookOption::new(Mechanism::Trampoline, hooks).unless(!kernel_has_btf, "the kernel has no BTF")
}

/// For `--requests`.
fn request_groups(types: &Types, kernel_has_btf: bool) -> [HookGroup; 2] {
    let sends = |message, page| {
        let has_pages = types.argument_count("tcp_sendpage").is_some();
        let mut hooks = vec![(message, "tcp_sendmsg")];
        hooks.extend(has_pages.then_some((page, "tcp_sendpage")));
        hooks
    };
    let mut groups = [
        group(
            "replies",
            vec![
                trampolines(
                    &sends("reply_function", "reply_page_function"),
                    kernel_has_btf,
                ),
                kprobes(&sends("reply_entry", "reply_page_entry")),
                tracepoints(&[("reply_tracepoint", "tcp_sendmsg_locked")]),
                tracepoints(&[("reply_syscall", "sys_enter")]),
            ],
        ),
        group(
            "requests",
            vec![tracepoints(&[
                ("request_state", "inet_sock_set_state"),
                ("request_segment", "tcp_probe"),
            ])],
        ),
    ];
    for option in groups.iter_mut().flat_map(|group| &mut group.options) {
        option.stands_alone = true;
    }
    groups
}

fn refills(layout: &Layout) -> HookGroup {
    let [period, slack] = layout.group_timers;
    let (list, time) = (layout.group_throttled, layout.group_throttled_time);
    let is_unknown = [period, slack, list, time, layout.timer_callback].contains(&ABSENT);
    let mut option = tracepoints(&[
        ("window_refill", "hrtimer_expire_entry"),
        ("window_removal", "cgroup_rmdir"),
    ]);
    option.stands_alone = true;
    HookGroup {
        if_missing: Some("an idle recorder keeps the hook on switches"),
        relieves: &["switch_windows", "window_wakeup"],
        ..group(
            REFILLS,
            vec![option.unless(is_unknown, "its timers are not as expected")],
        )
    }
}

/// In order of attachment: connections come last, so that no probe is seen in part.
pub fn hook_groups(types: &Types, layout: &Layout, kernel_has_btf: bool) -> Vec<HookGroup> {
    const THROTTLE: &str = "tg_throttle_down";
    const UNTHROTTLE: &str = "tg_unthrottle_up";
    const ACCEPT: &str = "security_sock_graft";
    const CHANGED: &str = "its arguments are not as expected";

    let trampolines = |hooks| trampolines(hooks, kernel_has_btf);
    let has_changed = [THROTTLE, UNTHROTTLE].iter().any(|function| {
        types
            .argument_count(function)
            .is_some_and(|count| count != 2)
    });
    let mut by_switch = tracepoints(&[("switch_windows", "sched_switch")]).unless(
        layout.queue_total == ABSENT,
        "this kernel keeps no throttle clock for each queue",
    );
    if layout.throttles_whole_queue != 0 {
        by_switch.hooks.push(("window_wakeup", "sched_wakeup"));
    }
    let mut groups = vec![
        group(
            "throttle windows",
            vec![
                trampolines(&[
                    ("window_unthrottle", UNTHROTTLE),
                    ("window_throttle", THROTTLE),
                ])
                .unless(has_changed, CHANGED),
                kprobes(&[
                    ("unthrottle_return", UNTHROTTLE),
                    ("unthrottle_entry", UNTHROTTLE),
                    ("throttle_return", THROTTLE),
                    ("throttle_entry", THROTTLE),
                ])
                .unless(has_changed, CHANGED),
                by_switch,
            ],
        ),
        HookGroup {
            if_missing: Some("the first read stands in"),
            ..group(
                ACCEPTS,
                vec![
                    trampolines(&[("socket_accept", ACCEPT)]),
                    kprobes(&[("accept_entry", ACCEPT)]),
                ],
            )
        },
        group(
            SENDS,
            vec![
                trampolines(&[("send_function", "tcp_sendmsg")]),
                kprobes(&[("send_entry", "tcp_sendmsg")]),
                tracepoints(&[("send_tracepoint", "tcp_sendmsg_locked")]),
                tracepoints(&[("syscall_sends", "sys_enter")]),
            ],
        ),
        group(
            "threads",
            vec![tracepoints(&[
                ("switch_paths", "sched_switch"),
                ("born", "sched_wakeup_new"),
            ])],
        ),
        // A lost query is sent in a probe's first moments, and nothing else shows it.
        group(
            "DNS",
            vec![tracepoints(&[
                ("packet_received", "netif_receive_skb"),
                ("local_packet", "netif_rx"),
            ])],
        ),
        // Each exit before its entry, or a flag could stay set.
        armed(
            "interrupts",
            &[
                ("hrtimer_exit", "hrtimer_expire_exit"),
                ("hrtimer_entry", "hrtimer_expire_entry"),
                ("interrupt_exit", "irq_handler_exit"),
                ("interrupt_entry", "irq_handler_entry"),
                ("softirq_exit", "softirq_exit"),
                ("softirq_entry", "softirq_entry"),
            ],
        ),
        HookGroup {
            // `--probe-path` needs each connection's first read.
            is_armed: layout.follow_all == 0,
            ..armed("event loops", &[("syscall_turns", "sys_enter")])
        },
        armed("waits", &[("segment", "tcp_probe")]),
        // After the hooks that tell where a wake-up comes from.
        armed(
            "wake-ups",
            &[
                ("migrate", "sched_migrate_task"),
                ("waking", "sched_waking"),
            ],
        ),
        // A kernel with no memory controller lacks these.
        HookGroup {
            if_missing: Some("CPU time in reclaim counts as running"),
            ..group(
                "memory reclaim",
                vec![tracepoints(&[
                    ("reclaim_end", "mm_vmscan_memcg_reclaim_end"),
                    ("reclaim_begin", "mm_vmscan_memcg_reclaim_begin"),
                ])],
            )
        },
        group(
            "processes",
            vec![tracepoints(&[
                ("process_exited", "sched_process_exit"),
                ("process_signalled", "signal_generate"),
                ("process_executed", "sched_process_exec"),
                ("process_forked", "sched_process_fork"),
                ("process_moved", "cgroup_attach_task"),
            ])],
        ),
        group(
            CONNECTIONS,
            vec![tracepoints(&[
                ("socket_read", "tcp_rcv_space_adjust"),
                ("socket_state", "inet_sock_set_state"),
                ("socket_again", "inet_sock_set_state"),
            ])],
        ),
        refills(layout),
    ];
    if layout.request_ports[0] != ABSENT {
        groups.extend(request_groups(types, kernel_has_btf));
    }
    groups
}
