//! Tries the layout on facts that are known by other means. The agent runs this by system call.

use aya_ebpf::{
    helpers::{bpf_get_current_pid_tgid, bpf_get_smp_processor_id},
    programs::RawTracePointContext,
};

use crate::{
    abi::{ABSENT, misread},
    common::{
        files::File,
        output::now,
        structs::{Queue, Task},
    },
};

/// Its argument is the descriptor of a socket set up as kubelet's are, or [`ABSENT`]. It returns
/// one of [`misread`], which aya's attribute would throw away.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn verify(arguments: *mut core::ffi::c_void) -> u32 {
    let descriptor: u32 = RawTracePointContext::new(arguments).arg(0);
    let (task, root) = (Task::current(), Queue::root_of_this_cpu());
    let queue = task.queue();
    // SAFETY: the helper takes no arguments.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let is_like_kubelets = File::behind(descriptor)
        .socket()
        .is_some_and(|sock| sock.is_tcp() && sock.lingers_like_a_probe() && !sock.is_accepted());

    if u64::from(task.process()) << 32 | u64::from(task.tid()) != bpf_get_current_pid_tgid()
        || !(1..=now()).contains(&task.process_started())
    {
        misread::TASK
    } else if queue.cpu() != cpu
        || root.cpu() != cpu
        || queue.group().0.address() != task.group().0.address()
        || task.group().queue_beside(root).0.address() != queue.0.address()
    {
        misread::QUEUE
    } else if root.group().id() != 1 || !root.group().parent().0.is_null() {
        misread::CGROUP
    } else if descriptor != ABSENT && !is_like_kubelets {
        misread::SOCKET
    } else {
        misread::NOTHING
    }
}
