//! The packets of a prober's cgroup. They show a probe's request and reply while no hook is on
//! reads and writes, and no other cgroup pays for them.

use aya_ebpf::{
    helpers::generated::bpf_skb_load_bytes, macros::cgroup_skb, programs::SkBuffContext,
};

use crate::{
    abi::{DataRecord, HEAD_BYTES, SocketRecord, flag, kind},
    common::{
        gate,
        output::{QUIETLY, RECORDS, count_loss, now},
    },
};

/// The verdict that lets a packet through. Neither program has another.
const PASS: i32 = 1;
/// Packets with data that are reported for each connection.
const MAX_PACKETS: u32 = 128;
const IPPROTO_TCP: u8 = 6;
const IPV6_HEADER_BYTES: u32 = 40;

/// The sequence number of a TCP segment, and where its data begins.
#[inline(always)]
fn segment(ctx: &SkBuffContext) -> Option<(u32, u32)> {
    let ip: [u8; 10] = ctx.load(0).ok()?;
    let tcp_at = match (ip[0] >> 4, ip[9], ip[6]) {
        (4, IPPROTO_TCP, _) => u32::from(ip[0] & 0xf) * 4,
        (6, _, IPPROTO_TCP) => IPV6_HEADER_BYTES,
        _ => return None,
    };
    let [_, sequence, _, rest]: [u32; 4] = ctx.load(tcp_at as usize).ok()?;
    let words = u32::from_be(rest) >> 28;
    Some((u32::from_be(sequence), tcp_at + words * 4))
}

#[inline(always)]
fn report(ctx: &SkBuffContext, flags: u32) {
    if !gate::is_open() {
        return;
    }
    let packet = ctx.skb.skb;
    // SAFETY: the verifier checks each access to the context. The socket is only a key.
    let socket = unsafe { (&raw const (*packet).__bindgen_anon_2).cast::<u64>().read() };
    let Some(state) = gate::followed(socket).filter(|it| it.client == 0) else {
        return;
    };
    let Some((sequence, data_at)) = segment(ctx) else {
        return;
    };
    let len = u64::from(ctx.len().saturating_sub(data_at));
    if len == 0 || state.packets >= MAX_PACKETS {
        return;
    }
    state.packets += 1;
    let Some(mut entry) = RECORDS.reserve::<DataRecord>(0) else {
        return count_loss();
    };
    let mut record = SocketRecord {
        kind: kind::PACKET,
        flags,
        at: now(),
        probe: state.id,
        len,
        since: sequence.into(),
        // SAFETY: every field is an integer.
        ..unsafe { core::mem::zeroed() }
    };
    // The barrier keeps both bounds on the very register that the helper is given.
    let copied = (core::hint::black_box(len - 1).min(HEAD_BYTES as u64 - 1) + 1) as u32;
    let data = entry.as_mut_ptr();
    // SAFETY: both writes stay inside the reserved record, and the helper checks its source.
    unsafe {
        let head = (&raw mut (*data).head).cast();
        if bpf_skb_load_bytes(packet.cast(), data_at, head, copied) == 0 {
            record.copied = copied;
        }
        (&raw mut (*data).socket).write(record);
    }
    entry.submit(QUIETLY);
}

#[cgroup_skb(egress)]
pub fn prober_sends(ctx: SkBuffContext) -> i32 {
    report(&ctx, 0);
    PASS
}

#[cgroup_skb(ingress)]
pub fn prober_receives(ctx: SkBuffContext) -> i32 {
    report(&ctx, flag::SERVER);
    PASS
}
