//! Works out the offsets and constants that fit the BPF object to the running kernel.

use rustix::time::{ClockId, clock_getres};

use super::btf::Types;
use crate::requirement::UnmetRequirement;
use throttletrace_core::{
    record::abi::{ABSENT, Layout, MAX_REQUEST_PORTS},
    units::SECOND,
};

pub const REPORT_IT: &str =
    "Try a newer throttletrace, or report this with the output of `uname -a`.";

fn missing(what: &str) -> UnmetRequirement {
    let problem = format!("this kernel's BTF lacks {what}, which throttletrace reads");
    UnmetRequirement::new(problem, REPORT_IT)
}

/// The kernels that no newer throttletrace would trace either.
fn rule_out(types: &Types) -> Result<(), UnmetRequirement> {
    if types.offset("cfs_bandwidth.quota").is_none() {
        return Err(UnmetRequirement::new(
            "this kernel has no CPU limits (its BTF lacks cfs_bandwidth.quota)",
            "Nothing can be throttled here. CPU limits need a kernel with CONFIG_CFS_BANDWIDTH=y.",
        ));
    }
    // It was a bitfield until 5.6. RHEL 8 has much of 5.10's BPF, and those sockets.
    if types.offset("sock.sk_protocol").is_none() && types.bit("sock.sk_protocol").is_some() {
        return Err(UnmetRequirement::new(
            "this kernel is too old: its sockets are those of Linux 5.5 or earlier, as in RHEL 8",
            "Tracing needs Linux 5.10 or later, or RHEL 9 or later.",
        ));
    }
    Ok(())
}

#[cfg(target_arch = "x86_64")]
mod arch {
    pub const ARGUMENTS: [&str; 4] = ["pt_regs.di", "pt_regs.si", "pt_regs.dx", "pt_regs.r8"];
    pub const FIRST_AS_GIVEN: &str = "pt_regs.di";
    pub const CALL: &str = "pt_regs.orig_ax";
    pub const INSTRUCTION: &str = "pt_regs.ip";
    /// `syscall`, which takes two bytes, and `xor` of two registers.
    pub const LEAVING_OPCODES: [u32; 4] = [0xffff_0000, 0x050f_0000, 0xc0ff_0000, 0xc031_0000];
    pub const GOROUTINE: &str = "pt_regs.r14";
    pub const SENDFILE: libc::c_long = libc::SYS_sendfile;
    pub const OLD_CALLS: [libc::c_long; 3] =
        [libc::SYS_epoll_wait, libc::SYS_poll, libc::SYS_select];
}

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    pub const ARGUMENTS: [&str; 4] = [
        "pt_regs.regs[0]",
        "pt_regs.regs[1]",
        "pt_regs.regs[2]",
        "pt_regs.regs[4]",
    ];
    pub const FIRST_AS_GIVEN: &str = "pt_regs.orig_x0";
    pub const CALL: &str = "pt_regs.syscallno";
    pub const INSTRUCTION: &str = "pt_regs.pc";
    /// `svc #0`, and `mov` of 0 to a register.
    pub const LEAVING_OPCODES: [u32; 4] = [u32::MAX, 0xd400_0001, 0x7fff_ffe0, 0x5280_0000];
    pub const GOROUTINE: &str = "pt_regs.regs[28]";
    /// The libc crate does not name it for every C library.
    pub const SENDFILE: libc::c_long = 71;
    /// Newer architectures have only the calls that replaced these.
    pub const OLD_CALLS: [libc::c_long; 3] =
        [libc::SYS_epoll_pwait, libc::SYS_ppoll, libc::SYS_pselect6];
}

/// The coarse clock moves once a tick.
fn ticks_per_second() -> u32 {
    let tick_ns = (clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64).max(1);
    ((SECOND + tick_ns / 2) / tick_ns) as u32
}

pub fn of_kernel(types: &Types, kernel_has_btf: bool) -> Result<Layout, UnmetRequirement> {
    rule_out(types)?;
    let any_of = |paths: &[&str]| {
        let found = paths.iter().find_map(|path| types.offset(path));
        found.ok_or_else(|| missing(&paths.join(" or ")))
    };
    let at = |path: &str| any_of(&[path]);
    let maybe = |path: &str| types.offset(path).unwrap_or(ABSENT);
    let bit = |path: &str| types.bit(path).unwrap_or(ABSENT);
    let value = |name: &str| types.enumerator(name).ok_or_else(|| missing(name));
    let has_typed_helper = |name| kernel_has_btf && types.enumerator(name).is_some();
    let [epoll_wait, poll, select] = arch::OLD_CALLS;
    let [first, second, third, fifth] = arch::ARGUMENTS;
    let has_own_kind_field = types.offset("iov_iter.iter_type").is_some();
    let has_clocks = types.offset("cfs_rq.throttled_clock_self").is_some();
    let if_clocks = |wanted, path| {
        if has_clocks == wanted {
            at(path)
        } else {
            Ok(ABSENT)
        }
    };

    Ok(Layout {
        task_pid: at("task_struct.pid")?,
        task_state: any_of(&["task_struct.__state", "task_struct.state"])?,
        task_group: at("task_struct.sched_task_group")?,
        queue_throttle_count: at("cfs_rq.throttle_count")?,
        task_queue: at("task_struct.se.cfs_rq")?,
        task_queued_at: maybe("task_struct.sched_info.last_queued"),
        task_files: at("task_struct.files")?,
        task_tgid: at("task_struct.tgid")?,
        task_parent: at("task_struct.real_parent")?,
        task_children: at("task_struct.children")?,
        task_sibling: at("task_struct.sibling")?,
        task_leader: at("task_struct.group_leader")?,
        task_started: at("task_struct.start_time")?,
        task_cpu_time: at("task_struct.se.sum_exec_runtime")?,
        task_exit_code: at("task_struct.exit_code")?,
        task_memory: at("task_struct.mm")?,
        task_signals: at("task_struct.signal")?,
        task_flags: at("task_struct.flags")?,
        task_stack: at("task_struct.stack")?,
        task_in_iowait: bit("task_struct.in_iowait"),
        task_in_memstall: bit("task_struct.in_memstall"),
        task_frozen: bit("task_struct.frozen"),
        task_namespaces: at("task_struct.nsproxy")?,
        namespaces_time: maybe("nsproxy.time_ns"),
        time_offset: maybe("time_namespace.offsets.monotonic"),
        group_timer_base: maybe("task_group.cfs_bandwidth.period_timer.base"),
        base_timers: maybe("hrtimer_clock_base.cpu_base"),
        timers_realtime_offset: types
            .enumerator("HRTIMER_BASE_REALTIME")
            .map_or(ABSENT, |base| {
                maybe(&format!("hrtimer_cpu_base.clock_base[{base}].offset"))
            }),
        task_numbers: at("task_struct.thread_pid")?,
        pid_depth: at("pid.level")?,
        pid_numbers: at("pid.numbers")?,
        signals_live: at("signal_struct.live")?,
        signals_oom: at("signal_struct.oom_mm")?,
        signals_leader: at("signal_struct.leader")?,
        signals_terminal: at("signal_struct.tty")?,
        signals_cpu_times: [
            at("signal_struct.sum_sched_runtime")?,
            at("signal_struct.cutime")?,
            at("signal_struct.cstime")?,
        ],
        task_handlers: at("task_struct.sighand")?,
        handlers_sigurg: at(&format!(
            "sighand_struct.action[{}].sa.sa_handler",
            libc::SIGURG - 1
        ))?,
        memory_args_start: at("mm_struct.arg_start")?,
        memory_args_end: at("mm_struct.arg_end")?,
        memory_vdso: at("mm_struct.context.vdso")?,
        program_file: at("linux_binprm.filename")?,

        group_cgroup: at("task_group.css.cgroup")?,
        group_parent: at("task_group.parent")?,
        group_children: at("task_group.children")?,
        group_siblings: at("task_group.siblings")?,
        group_queues: at("task_group.cfs_rq")?,
        group_timers: ["period", "slack"]
            .map(|name| maybe(&format!("task_group.cfs_bandwidth.{name}_timer"))),
        group_throttled: maybe("task_group.cfs_bandwidth.throttled_cfs_rq"),
        group_throttled_time: maybe("task_group.cfs_bandwidth.throttled_time"),
        timer_callback: maybe("hrtimer.function"),
        task_cgroups: at("task_struct.cgroups")?,
        cgroups_unified: at("css_set.dfl_cgrp")?,
        cgroup_node: at("cgroup.kn")?,
        cgroup_group: at(&format!("cgroup.subsys[{}]", value("cpu_cgrp_id")?))?,
        node_id: at("kernfs_node.id")?,
        node_name: at("kernfs_node.name")?,

        queue_group: at("cfs_rq.tg")?,
        queue_rq: at("cfs_rq.rq")?,
        queue_since: if_clocks(true, "cfs_rq.throttled_clock_self")?,
        queue_total: if_clocks(true, "cfs_rq.throttled_clock_self_time")?,
        queue_own_flag: if_clocks(false, "cfs_rq.throttled")?,
        queue_own_since: if_clocks(false, "cfs_rq.throttled_clock")?,
        rq_cpu: at("rq.cpu")?,
        rq_clock: at("rq.clock")?,
        rq_queue: at("rq.cfs")?,
        rq_switches: at("rq.nr_switches")?,
        rq_stolen: ["rq.prev_steal_time", "rq.prev_steal_time_rq"].map(maybe),

        sock_family: at("sock.__sk_common.skc_family")?,
        sock_protocol: at("sock.sk_protocol")?,
        sock_state: at("sock.__sk_common.skc_state")?,
        sock_backlog: at("sock.sk_max_ack_backlog")?,
        sock_flags: at("sock.__sk_common.skc_flags")?,
        sock_linger: at("sock.sk_lingertime")?,
        sock_error: at("sock.sk_err")?,
        sock_net: at("sock.__sk_common.skc_net.net")?,
        sock_local_port: at("sock.__sk_common.skc_num")?,
        sock_local_v4: at("sock.__sk_common.skc_rcv_saddr")?,
        sock_local_v6: maybe("sock.__sk_common.skc_v6_rcv_saddr"),
        sock_peer_port: at("sock.__sk_common.skc_dport")?,
        sock_peer_v4: at("sock.__sk_common.skc_daddr")?,
        sock_peer_v6: maybe("sock.__sk_common.skc_v6_daddr"),
        tcp_receive_next: at("tcp_sock.rcv_nxt")?,
        tcp_send_next: at("tcp_sock.snd_nxt")?,
        tcp_read_next: at("tcp_sock.copied_seq")?,
        tcp_write_next: at("tcp_sock.write_seq")?,
        tcp_sent_at: at("tcp_sock.first_tx_mstamp")?,
        packet_len: at("sk_buff.len")?,
        packet_paged_len: at("sk_buff.data_len")?,
        packet_protocol: at("sk_buff.protocol")?,
        packet_data: at("sk_buff.data")?,
        net_inode: at("net.ns.inum")?,
        net_common: at("net.ns")?,
        net_ids: at("net.netns_ids.idr_rt.xa_head")?,
        tree_slots: at("xa_node.slots")?,

        msg_kind: any_of(&["msghdr.msg_iter.iter_type", "msghdr.msg_iter.type"])?,
        msg_skip: at("msghdr.msg_iter.iov_offset")?,
        msg_count: at("msghdr.msg_iter.count")?,
        msg_buffer: any_of(&["msghdr.msg_iter.__iov", "msghdr.msg_iter.iov"])?,
        msg_segments: at("msghdr.msg_iter.nr_segs")?,
        files_table: at("files_struct.fdt")?,
        table_size: at("fdtable.max_fds")?,
        table_files: at("fdtable.fd")?,
        file_private: at("file.private_data")?,
        file_inode: at("file.f_inode")?,
        inode_mode: at("inode.i_mode")?,
        inode_private: at("inode.i_private")?,
        socket_sock: at("socket.sk")?,
        regs_args: [at(first)?, at(second)?, at(third)?, at(fifth)?],
        regs_first_as_given: at(arch::FIRST_AS_GIVEN)?,
        regs_number: at(arch::CALL)?,
        regs_instruction: at(arch::INSTRUCTION)?,
        regs_goroutine: at(arch::GOROUTINE)?,

        queues_per_cpu: (types.pointer_depth("task_group.cfs_rq") == 1).into(),
        throttles_whole_queue: types.offset("task_struct.throttled").is_none().into(),
        has_typed_current: has_typed_helper("BPF_FUNC_get_current_task_btf").into(),
        has_task_regs: has_typed_helper("BPF_FUNC_task_pt_regs").into(),
        iter_ubuf: types.enumerator("ITER_UBUF").unwrap_or(ABSENT),
        iter_iovec: value("ITER_IOVEC")?,
        iter_kind_mask: if has_own_kind_field { 0xff } else { 0xfc },
        linger_bit: value("SOCK_LINGER")?,
        hz: ticks_per_second(),
        epoll_calls: [
            epoll_wait,
            libc::SYS_epoll_pwait,
            libc::SYS_epoll_pwait2,
            libc::SYS_io_uring_enter,
        ]
        .map(|call| call as u32),
        poll_calls: [poll, libc::SYS_ppoll, select, libc::SYS_pselect6].map(|call| call as u32),
        accept_calls: [libc::SYS_accept, libc::SYS_accept4].map(|call| call as u32),
        getsockopt_call: libc::SYS_getsockopt as u32,
        futex_call: libc::SYS_futex as u32,
        lock_calls: [
            libc::SYS_flock,
            libc::SYS_fcntl,
            libc::SYS_semop,
            libc::SYS_semtimedop,
        ]
        .map(|call| call as u32),
        sleep_calls: [libc::SYS_nanosleep, libc::SYS_clock_nanosleep].map(|call| call as u32),
        clock_calls: [libc::SYS_clock_gettime, libc::SYS_gettimeofday].map(|call| call as u32),
        leaving_opcodes: arch::LEAVING_OPCODES,
        child_calls: [libc::SYS_wait4, libc::SYS_waitid].map(|call| call as u32),
        sync_calls: [
            libc::SYS_fsync,
            libc::SYS_fdatasync,
            libc::SYS_msync,
            libc::SYS_syncfs,
        ]
        .map(|call| call as u32),
        connect_call: libc::SYS_connect as u32,
        write_calls: [
            libc::SYS_write,
            libc::SYS_sendto,
            libc::SYS_writev,
            libc::SYS_sendmsg,
        ]
        .map(|call| call as u32),
        read_calls: [
            libc::SYS_read,
            libc::SYS_recvfrom,
            libc::SYS_readv,
            libc::SYS_recvmsg,
        ]
        .map(|call| call as u32),
        sendfile_call: arch::SENDFILE as u32,
        splice_call: libc::SYS_splice as u32,
        ring_bytes: 0,
        follow_all: 0,
        request_ports: [ABSENT; MAX_REQUEST_PORTS],
    })
}

#[cfg(test)]
mod tests;
