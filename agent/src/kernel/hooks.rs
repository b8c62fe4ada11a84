//! Chooses and attaches the programs: for each kind of fact, the best hook that loads.

use std::{error::Error, io};

use aya::{
    Btf, Ebpf,
    programs::{Program, ProgramError},
};

use super::abi::{ABSENT, Layout};
use crate::{event::HookSet, lack::Lack};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Auto,
    Functions,
    Tracepoints,
}

/// (program, kernel function or tracepoint).
type Hook = (&'static str, &'static str);

/// One way to learn a fact.
struct Way {
    hooks: Vec<Hook>,
    by_function: bool,
    /// Why this kernel rules it out.
    unfit: Option<&'static str>,
}

struct Need {
    fact: &'static str,
    /// Best first.
    ways: Vec<Way>,
    optional: bool,
}

/// How one fact is learnt.
#[derive(Debug)]
pub struct Hooked {
    pub fact: &'static str,
    /// The hooks in use; `None` if an optional fact is done without.
    pub using: Result<Option<String>, Lack>,
    /// Each way that was tried first, and why it failed.
    pub refused: Vec<(String, String)>,
    by_function: Option<bool>,
}

impl Hooked {
    pub fn set_of(all: &[Self]) -> HookSet {
        let any = |by_function| {
            all.iter()
                .any(|hooked| hooked.by_function == Some(by_function))
        };
        match (any(true), any(false)) {
            (true, false) => HookSet::Functions,
            (true, true) => HookSet::Mixed,
            (false, _) => HookSet::Tracepoints,
        }
    }
}

fn functions(hooks: &[Hook]) -> Way {
    Way {
        hooks: hooks.to_vec(),
        by_function: true,
        unfit: None,
    }
}

fn tracepoints(hooks: &[Hook]) -> Way {
    Way {
        by_function: false,
        ..functions(hooks)
    }
}

fn need(fact: &'static str, ways: Vec<Way>) -> Need {
    Need {
        fact,
        ways,
        optional: false,
    }
}

/// In order of attachment: connections come last, so that no probe is seen in part.
fn needs(layout: &Layout) -> Vec<Need> {
    let mut by_switch = tracepoints(&[("switch_windows", "sched_switch")]);
    if layout.throttles_whole_queue != 0 {
        by_switch.hooks.push(("window_wakeup", "sched_wakeup"));
    }
    if layout.queue_total == ABSENT {
        by_switch.unfit = Some("this kernel keeps no throttle clock for each queue");
    }
    let by_function = functions(&[
        ("window_unthrottle", "tg_unthrottle_up"),
        ("window_throttle", "tg_throttle_down"),
    ]);
    let mut accept = functions(&[("socket_accept", "inet_csk_accept")]);
    if !matches!(layout.accept_arguments, 2 | 4) {
        accept.unfit = Some("its arguments are not as expected");
    }
    vec![
        need("throttle windows", vec![by_function, by_switch]),
        Need {
            optional: true,
            ..need("accept", vec![accept])
        },
        need(
            "request and status",
            vec![
                functions(&[("send_function", "tcp_sendmsg")]),
                tracepoints(&[("send_tracepoint", "tcp_sendmsg_locked")]),
                tracepoints(&[("syscall_sends", "sys_enter")]),
            ],
        ),
        // Each exit before its entry, or a flag could stay set.
        need(
            "interrupts",
            vec![tracepoints(&[
                ("hrtimer_exit", "hrtimer_expire_exit"),
                ("hrtimer_entry", "hrtimer_expire_entry"),
                ("interrupt_exit", "irq_handler_exit"),
                ("interrupt_entry", "irq_handler_entry"),
                ("softirq_exit", "softirq_exit"),
                ("softirq_entry", "softirq_entry"),
                ("local_packet", "netif_rx"),
            ])],
        ),
        need(
            "threads",
            vec![tracepoints(&[
                ("switch_paths", "sched_switch"),
                ("waking", "sched_waking"),
                ("born", "sched_wakeup_new"),
                ("migrate", "sched_migrate_task"),
            ])],
        ),
        need(
            "waits",
            vec![tracepoints(&[
                ("syscall_turns", "sys_enter"),
                ("segment", "tcp_probe"),
            ])],
        ),
        need(
            "processes",
            vec![tracepoints(&[
                ("process_exited", "sched_process_exit"),
                ("process_signalled", "signal_generate"),
                ("process_executed", "sched_process_exec"),
                ("process_forked", "sched_process_fork"),
                ("process_moved", "cgroup_attach_task"),
            ])],
        ),
        need(
            "connections",
            vec![tracepoints(&[
                ("socket_read", "tcp_rcv_space_adjust"),
                ("socket_state", "inet_sock_set_state"),
            ])],
        ),
    ]
}

pub struct Attacher<'a> {
    ebpf: &'a mut Ebpf,
    btf: &'a Btf,
    attached: Vec<Hook>,
}

impl<'a> Attacher<'a> {
    pub fn attach_all(
        ebpf: &'a mut Ebpf,
        btf: &'a Btf,
        layout: &Layout,
        choice: Choice,
    ) -> Vec<Hooked> {
        let mut attacher = Self {
            ebpf,
            btf,
            attached: Vec::new(),
        };
        needs(layout)
            .iter()
            .map(|need| attacher.meet(need, choice))
            .collect()
    }

    fn meet(&mut self, need: &Need, choice: Choice) -> Hooked {
        let has_choice = need.ways.iter().any(|way| way.by_function);
        let allowed = |way: &&Way| match choice {
            Choice::Auto => true,
            Choice::Functions => way.by_function || !has_choice,
            Choice::Tracepoints => !way.by_function,
        };
        let mut hooked = Hooked {
            fact: need.fact,
            using: Ok(None),
            refused: Vec::new(),
            by_function: has_choice.then_some(false),
        };
        for way in need.ways.iter().filter(allowed) {
            let names = way
                .hooks
                .iter()
                .map(|(_, name)| *name)
                .collect::<Vec<_>>()
                .join(", ");
            match way
                .unfit
                .map_or_else(|| self.attach_way(way), |why| Err(why.into()))
            {
                Ok(()) => {
                    hooked.by_function = has_choice.then_some(way.by_function);
                    hooked.using = Ok(Some(names));
                    return hooked;
                }
                Err(why) => hooked.refused.push((names, why)),
            }
        }
        if !need.optional || choice == Choice::Functions {
            let tried = hooked
                .refused
                .iter()
                .map(|(names, why)| format!("{names}: {why}"));
            let tried = tried.collect::<Vec<_>>().join("; ");
            let remedy = if has_choice && choice != Choice::Auto {
                "Leave out --hooks, so that any hook that works is taken."
            } else {
                "This kernel cannot be traced. Please report it, with the output of `check -v`."
            };
            hooked.using = Err(Lack::new(
                format!("cannot hook {} ({tried})", need.fact),
                remedy,
            ));
        }
        hooked
    }

    /// Attaches all of a way's hooks, or none.
    fn attach_way(&mut self, way: &Way) -> Result<(), String> {
        let before = self.attached.len();
        for &(program, target) in &way.hooks {
            // A program that took the hook earlier does this one's job too.
            if self.attached.iter().any(|(_, taken)| *taken == target) {
                continue;
            }
            self.attached.push((program, target));
            if let Err(error) = self.attach(program, target) {
                log::debug!("{program} on {target}: {error}");
                for (program, _) in self.attached.split_off(before) {
                    self.detach(program);
                }
                return Err(explain(&error));
            }
        }
        Ok(())
    }

    fn attach(&mut self, program: &str, target: &str) -> Result<(), ProgramError> {
        macro_rules! load_and_attach {
            ($program:ident) => {{
                $program.load(target, self.btf)?;
                $program.attach().map(drop)
            }};
        }
        match self.ebpf.program_mut(program) {
            Some(Program::BtfTracePoint(program)) => load_and_attach!(program),
            Some(Program::FEntry(program)) => load_and_attach!(program),
            Some(Program::FExit(program)) => load_and_attach!(program),
            _ => Err(ProgramError::UnexpectedProgramType),
        }
    }

    fn detach(&mut self, program: &str) {
        // The only error is that it never loaded.
        let _ = match self.ebpf.program_mut(program) {
            Some(Program::BtfTracePoint(program)) => program.unload(),
            Some(Program::FEntry(program)) => program.unload(),
            Some(Program::FExit(program)) => program.unload(),
            _ => Ok(()),
        };
    }
}

/// The operating system's error at the bottom of `error`.
pub fn os_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a io::Error> {
    std::iter::successors(Some(error), |error| (*error).source()).find_map(|e| e.downcast_ref())
}

/// A few words on why a program failed. The verifier's log is only for `-v`.
pub fn explain(error: &ProgramError) -> String {
    /// The kernel's internal ENOTSUPP, which has no name in user space.
    const NOT_SUPPORTED: i32 = 524;
    match (error, os_error(error).and_then(io::Error::raw_os_error)) {
        (ProgramError::Btf(_), _) => "not in this kernel".into(),
        (_, Some(libc::EPERM)) => "the kernel does not permit it".into(),
        (_, Some(NOT_SUPPORTED | libc::EOPNOTSUPP)) => "the kernel does not support it".into(),
        (ProgramError::LoadError { .. }, _) => "the kernel rejected the program".into(),
        (_, Some(code)) => io::Error::from_raw_os_error(code).to_string(),
        (other, None) => other.to_string(),
    }
}
