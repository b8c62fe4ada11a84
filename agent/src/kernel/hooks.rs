//! Attaches the programs: for each kind of fact, the best hook that loads.

use aya::{
    Btf, Ebpf,
    programs::{Program, ProgramError},
};

use super::{
    hook_groups::{Hook, HookGroup, HookOption, Mechanism, NOT_WHEN_IDLE},
    link::{NEEDS_ADMIN, explain, is_denial, link},
    tiers::{Attachment, Tier, Tiers},
};
use crate::requirement::UnmetRequirement;
use throttletrace_core::event::HookSet;

/// The value of `--hooks`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Auto,
    Functions,
    Kprobes,
    Tracepoints,
}

impl Wanted {
    /// `is_forbidden` says that the kernel has denied permission to hook a function. That is its
    /// owner's policy, and kprobes are not tried as a way round it.
    fn allows(self, mechanism: Mechanism, is_forbidden: bool) -> bool {
        match mechanism {
            Mechanism::Trampoline => matches!(self, Self::Auto | Self::Functions),
            Mechanism::Kprobe => self != Self::Tracepoints && !is_forbidden,
            Mechanism::Tracepoint => matches!(self, Self::Auto | Self::Tracepoints),
        }
    }
}

/// How one fact is learnt.
#[derive(Debug)]
pub struct Hooked {
    pub fact: &'static str,
    /// The hooks in use; `None` if an optional fact is done without.
    pub using: Result<Option<String>, UnmetRequirement>,
    /// Each way that was tried first, and why it failed.
    pub refused: Vec<(String, String)>,
    pub if_missing: &'static str,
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

pub struct Attacher<'a> {
    ebpf: &'a mut Ebpf,
    btf: &'a Btf,
    attached: Vec<Attachment>,
    may_idle: bool,
    is_forbidden: bool,
}

impl<'a> Attacher<'a> {
    /// `silent` names the ways that are known not to fire.
    pub fn attach_all(
        ebpf: &'a mut Ebpf,
        btf: &'a Btf,
        hook_groups: &[HookGroup],
        (wanted, may_idle): (Wanted, bool),
        silent: &[String],
    ) -> (Vec<Hooked>, Tiers) {
        let mut attacher = Self {
            ebpf,
            btf,
            attached: Vec::new(),
            may_idle,
            is_forbidden: false,
        };
        let (mut hooked, mut armed) = (Vec::new(), Vec::new());
        for group in hook_groups {
            let is_relieved = |it: &&mut Attachment| group.relieves.contains(&it.hook.0);
            let is_of_use = may_idle && attacher.attached.iter_mut().any(|it| is_relieved(&it));
            if !group.relieves.is_empty() && !is_of_use {
                continue;
            }
            let before = attacher.attached.len();
            hooked.push(attacher.meet(group, wanted, silent));
            if attacher.attached.len() > before {
                let relieved = attacher.attached.iter_mut().filter(is_relieved);
                relieved.for_each(|it| it.tier = Tier::Resting);
            }
            if group.is_armed {
                // They have shown that they attach.
                armed.extend(attacher.attached.drain(before..).map(|it| Attachment {
                    hook: it.hook,
                    tier: Tier::Armed,
                    link: None,
                }));
            }
        }
        attacher.attached.extend(armed);
        (hooked, Tiers::new(attacher.attached))
    }

    fn meet(&mut self, group: &HookGroup, wanted: Wanted, silent: &[String]) -> Hooked {
        let by_function = |option: &HookOption| option.mechanism != Mechanism::Tracepoint;
        let has_choice = group.options.iter().any(by_function);
        let mut hooked = Hooked {
            fact: group.fact,
            using: Ok(None),
            refused: Vec::new(),
            if_missing: group.if_missing.unwrap_or_default(),
            by_function: has_choice.then_some(false),
        };
        for option in &group.options {
            if has_choice && !wanted.allows(option.mechanism, self.is_forbidden) {
                continue;
            }
            let is_silent = silent.contains(&option.name()) && !option.stands_alone;
            match (option
                .unfit
                .or(is_silent.then_some("it attaches, but never fires")))
            .map_or_else(|| self.attach_way(option), |why| Err(why.into()))
            {
                Ok(()) => {
                    hooked.by_function = has_choice.then_some(by_function(option));
                    hooked.using = Ok(Some(option.name()));
                    return hooked;
                }
                Err(why) => hooked.refused.push((option.name(), why)),
            }
        }
        let is_insisted_on = has_choice && matches!(wanted, Wanted::Functions | Wanted::Kprobes);
        if group.if_missing.is_none() || is_insisted_on {
            let tried = hooked
                .refused
                .iter()
                .map(|(names, why)| format!("{names}: {why}"));
            let tried = tried.collect::<Vec<_>>().join("; ");
            let remedy = if has_choice && wanted != Wanted::Auto {
                "Leave out --hooks, so that any hook that works is taken."
            } else if tried.contains(NEEDS_ADMIN) {
                "Run it with CAP_SYS_ADMIN; for the kubectl plugin, give --privileged."
            } else {
                "This kernel cannot be traced. Please report it, with the output of `check -v`."
            };
            hooked.using = Err(UnmetRequirement::new(
                format!("cannot hook {} ({tried})", group.fact),
                remedy,
            ));
        }
        hooked
    }

    /// Attaches all of a way's hooks, or none.
    fn attach_way(&mut self, option: &HookOption) -> Result<(), String> {
        let before = self.attached.len();
        for &(program, target) in &option.hooks {
            // A program that took the hook for an earlier need does this one's job too.
            if !option.stands_alone
                && self.attached[..before]
                    .iter()
                    .any(|taken| taken.hook.1 == target)
            {
                continue;
            }
            let attached = self.attach((program, target), option.mechanism);
            if let Err(error) = attached.map(|it| self.attached.push(it)) {
                log::debug!("{program} on {target}: {error}");
                let others = Vec::from_iter(self.attached.drain(before..).map(|it| it.hook.0));
                for program in others.into_iter().chain([program]) {
                    self.unload(program);
                }
                self.is_forbidden |= option.mechanism == Mechanism::Trampoline && is_denial(&error);
                return Err(explain(&error));
            }
        }
        Ok(())
    }

    fn attach(&mut self, hook: Hook, mechanism: Mechanism) -> Result<Attachment, ProgramError> {
        let (program, target) = hook;
        let attached = |tier, link| Attachment {
            hook,
            tier,
            link: Some(link),
        };
        self.load(program, target)?;
        let first = link(self.ebpf, hook)?;
        if !(self.may_idle && NOT_WHEN_IDLE.contains(&program)) {
            return Ok(attached(Tier::Idle, first));
        }
        if mechanism != Mechanism::Trampoline {
            return Ok(attached(Tier::Resting, first));
        }
        drop(first);
        if let Ok(second) = link(self.ebpf, hook) {
            return Ok(attached(Tier::Resting, second));
        }
        // Before 5.13 such a program attaches only once, so it stays.
        self.unload(program);
        self.load(program, target)?;
        Ok(attached(Tier::Idle, link(self.ebpf, hook)?))
    }

    fn load(&mut self, program: &str, target: &str) -> Result<(), ProgramError> {
        match self.ebpf.program_mut(program) {
            Some(Program::BtfTracePoint(program)) => program.load(target, self.btf),
            Some(Program::FEntry(program)) => program.load(target, self.btf),
            Some(Program::FExit(program)) => program.load(target, self.btf),
            Some(Program::KProbe(program)) => program.load(),
            Some(Program::RawTracePoint(program)) => program.load(),
            _ => Err(ProgramError::UnexpectedProgramType),
        }
    }

    fn unload(&mut self, program: &str) {
        // The only error is that it never loaded.
        let _ = match self.ebpf.program_mut(program) {
            Some(Program::BtfTracePoint(program)) => program.unload(),
            Some(Program::FEntry(program)) => program.unload(),
            Some(Program::FExit(program)) => program.unload(),
            Some(Program::KProbe(program)) => program.unload(),
            Some(Program::RawTracePoint(program)) => program.unload(),
            _ => Ok(()),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_of_permission_rules_out_kprobes_and_leaves_tracepoints() {
        for wanted in [Wanted::Auto, Wanted::Functions] {
            assert!(wanted.allows(Mechanism::Kprobe, false));
            assert!(!wanted.allows(Mechanism::Kprobe, true));
        }
        assert!(Wanted::Auto.allows(Mechanism::Tracepoint, true));
    }
}
