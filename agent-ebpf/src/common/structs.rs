//! One small wrapper for each scheduler struct.

use aya_ebpf::helpers::bpf_get_current_task;

use super::memory::{Ptr, layout};
use crate::abi::ABSENT;

/// How far below its scope a task is still recognised.
pub const MAX_DEPTH: u32 = 12;

#[derive(Clone, Copy)]
pub struct Task<const TYPED: bool>(pub Ptr<TYPED>);

/// `struct task_group`: a cgroup as the cpu controller sees it, on v1 and v2 alike.
#[derive(Clone, Copy)]
pub struct Group<const TYPED: bool>(pub Ptr<TYPED>);

/// `struct cfs_rq`: one group's run queue on one CPU.
#[derive(Clone, Copy)]
pub struct Queue<const TYPED: bool>(pub Ptr<TYPED>);

/// Evaluates `$use` with the running task, by plain loads where the kernel allows them.
macro_rules! with_current {
    (|$task:ident| $use:expr) => {
        if $crate::common::memory::layout!(has_typed_current) != 0 {
            // SAFETY: the helper takes no arguments.
            let task = unsafe { aya_ebpf::helpers::generated::bpf_get_current_task_btf() };
            let $task = $crate::common::structs::Task::<true>($crate::common::memory::Ptr::new(
                task as u64,
            ));
            $use
        } else {
            let $task = $crate::common::structs::Task::current();
            $use
        }
    };
}
pub(crate) use with_current;

impl Task<false> {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(Ptr::new(unsafe { bpf_get_current_task() }))
    }

    #[inline(always)]
    pub fn process_started(self) -> u64 {
        self.0
            .follow(layout!(task_leader))
            .read(layout!(task_started))
    }

    /// Its cgroup's id in the v2 hierarchy. Not every kind of program has the helper for that.
    #[inline(always)]
    pub fn unified_cgroup(self) -> u64 {
        let cgroups = self.0.follow(layout!(task_cgroups));
        let cgroup = cgroups.follow(layout!(cgroups_unified));
        cgroup.follow(layout!(cgroup_node)).read(layout!(node_id))
    }

    /// Of this thread or the main one, whichever has had more.
    #[inline(always)]
    pub fn cpu_time(self) -> u64 {
        let of = |task: Ptr<false>| task.read::<u64>(layout!(task_cpu_time));
        of(self.0).max(of(self.0.follow(layout!(task_leader))))
    }

    #[inline(always)]
    pub fn handles_sigurg(self) -> bool {
        const SIG_IGN: u64 = 1;
        self.0
            .follow(layout!(task_handlers))
            .read::<u64>(layout!(handlers_sigurg))
            > SIG_IGN
    }
}

impl<const TYPED: bool> Task<TYPED> {
    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.0.read(layout!(task_pid))
    }

    #[inline(always)]
    pub fn process(self) -> u32 {
        self.0.read(layout!(task_tgid))
    }

    #[inline(always)]
    pub fn state(self) -> u32 {
        self.0.read(layout!(task_state))
    }

    #[inline(always)]
    fn flags(self) -> u32 {
        self.0.read(layout!(task_flags))
    }

    /// `bit` counts from the start of the struct.
    #[inline(always)]
    pub fn has_bit(self, bit: u32) -> bool {
        bit != ABSENT && self.0.read::<u8>(bit / 8) >> (bit % 8) & 1 != 0
    }

    /// Whether a freezer holds it: v2's, or v1's by a state from 6.1 and by a flag before.
    #[inline(always)]
    pub fn is_frozen(self) -> bool {
        const TASK_STOPPED_OR_TRACED: u32 = 0x4 | 0x8;
        const TASK_FROZEN: u32 = 0x8000;
        const PF_FROZEN: u32 = 0x1_0000;
        let state = self.state();
        state & TASK_FROZEN != 0
            || self.flags() & PF_FROZEN != 0
            || (self.has_bit(layout!(task_frozen)) && state & TASK_STOPPED_OR_TRACED == 0)
    }

    #[inline(always)]
    pub fn is_reclaiming(self) -> bool {
        const PF_MEMALLOC: u32 = 0x800;
        self.flags() & PF_MEMALLOC != 0
    }

    #[inline(always)]
    pub fn group(self) -> Group<TYPED> {
        Group(self.0.follow(layout!(task_group)))
    }

    #[inline(always)]
    pub fn queue(self) -> Queue<TYPED> {
        Queue(self.0.follow(layout!(task_queue)))
    }
}

impl<const TYPED: bool> Group<TYPED> {
    /// The inode number of the cgroup's folder.
    #[inline(always)]
    pub fn id(self) -> u64 {
        let cgroup = self.0.follow(layout!(group_cgroup));
        cgroup.follow(layout!(cgroup_node)).read(layout!(node_id))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.0.follow(layout!(group_parent)))
    }
}

impl Group<false> {
    /// This group's queue on the CPU of `neighbour`.
    #[inline(always)]
    pub fn queue_beside(self, neighbour: Queue<false>) -> Queue<false> {
        let queues = self.0.follow(layout!(group_queues));
        if layout!(queues_per_cpu) == 0 {
            return Queue(queues.follow(neighbour.cpu().wrapping_mul(8)));
        }
        // Since 7.2 the field is a per-CPU pointer; the neighbour gives away this CPU's offset.
        let base: u64 = neighbour.group().0.read(layout!(group_queues));
        let offset = neighbour.0.address().wrapping_sub(base);
        Queue(Ptr::new(queues.address().wrapping_add(offset)))
    }

    /// One step of a depth-first walk of the tree under `top`; `None` at its end.
    ///
    /// Each group is met twice, going down and then `rising`, so that a step needs no inner loop.
    #[inline(always)]
    pub fn step(self, rising: bool, top: Self) -> Option<(Self, bool)> {
        let owner = |link: u64| Self(Ptr::new(link.wrapping_sub(layout!(group_siblings).into())));
        let children = |of: Self| of.0.address().wrapping_add(layout!(group_children).into());
        if !rising {
            let first: u64 = self.0.read(layout!(group_children));
            if first != children(self) && first != 0 {
                return Some((owner(first), false));
            }
        }
        let (parent, next) = (self.parent(), self.0.read::<u64>(layout!(group_siblings)));
        if self.0.address() == top.0.address() || parent.0.is_null() || next == 0 {
            None
        } else if next == children(parent) {
            Some((parent, true))
        } else {
            Some((owner(next), false))
        }
    }
}

impl Queue<false> {
    /// The root group's queue, which lies within a CPU's `struct rq`.
    #[inline(always)]
    pub fn root_of(rq: u64) -> Self {
        Self(Ptr::new(rq.wrapping_add(layout!(rq_queue).into())))
    }

    #[inline(always)]
    pub fn root_of_this_cpu() -> Self {
        Self::root_of(Task::current().queue().0.read(layout!(queue_rq)))
    }
}

impl<const TYPED: bool> Queue<TYPED> {
    #[inline(always)]
    pub fn untyped(self) -> Queue<false> {
        Queue(self.0.untyped())
    }

    #[inline(always)]
    pub fn group(self) -> Group<TYPED> {
        Group(self.0.follow(layout!(queue_group)))
    }

    #[inline(always)]
    pub fn cpu(self) -> u32 {
        self.0.follow(layout!(queue_rq)).read(layout!(rq_cpu))
    }

    /// The scheduler's clock, which is current only inside the scheduler.
    #[inline(always)]
    pub fn clock(self) -> u64 {
        self.0.follow(layout!(queue_rq)).read(layout!(rq_clock))
    }

    /// Whether its own limit or an ancestor's has throttled it.
    #[inline(always)]
    pub fn is_throttled(self) -> bool {
        self.throttled_levels() != 0
    }

    /// How many limits, of its own and its ancestors', hold it back.
    #[inline(always)]
    pub fn throttled_levels(self) -> u32 {
        self.0.read(layout!(queue_throttle_count))
    }

    /// When its own limit throttled it, if it has. Only for kernels that lack [`Self::since`].
    #[inline(always)]
    pub fn own_since(self) -> Option<u64> {
        (self.0.read::<u32>(layout!(queue_own_flag)) != 0)
            .then(|| self.0.read(layout!(queue_own_since)))
    }

    /// When the open window began, in the scheduler's clock; 0 if none is open.
    #[inline(always)]
    pub fn since(self) -> u64 {
        self.0.read(layout!(queue_since))
    }

    /// The length of all closed windows: this CPU's share of cpu.stat.local.
    #[inline(always)]
    pub fn total(self) -> u64 {
        self.0.read(layout!(queue_total))
    }
}
