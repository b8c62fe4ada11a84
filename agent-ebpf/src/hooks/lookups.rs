//! DNS queries that traced threads send over UDP, and their answers.
//!
//! No tracepoint that every kernel has sees a UDP socket at work, so these look at packets.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;

use super::upstreams;
use crate::{
    abi::{DNS_PORT, Endpoint, kind, pod},
    common::{
        gate,
        hook::{Arguments, tracepoint},
        memory::{Ptr, layout},
        pods,
        sock::{IPPROTO_UDP, mapped},
    },
};

const ETH_P_IP: u16 = 0x0800;
const ETH_P_IPV6: u16 = 0x86dd;
const IPV6_HEADER_BYTES: u32 = 40;
const UDP_HEADER_BYTES: u32 = 8;
const DNS_HEADER_BYTES: u32 = 12;
/// How much of a question tells it from others.
const QUESTION_WORDS: usize = 16;
/// With a client's port, makes a key that is no kernel address.
const PORT_KEY: u64 = 1 << 61;

/// A UDP packet whose data starts at its IP header.
struct Datagram {
    packet: Ptr<false>,
    data: Ptr<false>,
    is_v6: bool,
    payload_at: u32,
    from_port: u16,
    to_port: u16,
}

impl Datagram {
    #[inline(always)]
    fn of(packet: Ptr<false>) -> Option<Self> {
        let data = packet.follow(layout!(packet_data));
        let header: [u8; 10] = data.read(0);
        let (is_v6, protocol, udp_at) = match u16::from_be(packet.read(layout!(packet_protocol))) {
            ETH_P_IP => (false, header[9], u32::from(header[0] & 0xf) * 4),
            ETH_P_IPV6 => (true, header[6], IPV6_HEADER_BYTES),
            _ => return None,
        };
        if u16::from(protocol) != IPPROTO_UDP {
            return None;
        }
        let [from, to]: [u16; 2] = data.read(udp_at);
        Some(Self {
            packet,
            data,
            is_v6,
            payload_at: udp_at + UDP_HEADER_BYTES,
            from_port: u16::from_be(from),
            to_port: u16::from_be(to),
        })
    }

    /// A driver may leave the rest in pages of its own.
    #[inline(always)]
    fn readable_payload(&self) -> u32 {
        let len: u32 = self.packet.read(layout!(packet_len));
        len.saturating_sub(self.packet.read(layout!(packet_paged_len)))
            .saturating_sub(self.payload_at)
    }

    #[inline(always)]
    fn id(&self) -> u16 {
        if self.readable_payload() < 2 {
            0
        } else {
            self.data.read(self.payload_at)
        }
    }

    #[inline(always)]
    fn destination(&self) -> Endpoint {
        Endpoint {
            address: if self.is_v6 {
                self.data.read(24)
            } else {
                mapped(self.data.read(16))
            },
            port: self.to_port.into(),
        }
    }

    /// The same for a query that is sent again, with any id and to any server.
    #[inline(always)]
    fn digest(&self) -> u64 {
        let mut words = [0u64; QUESTION_WORDS];
        let len = self.readable_payload().saturating_sub(DNS_HEADER_BYTES);
        // The barrier keeps the bound on the very register that the helper is given.
        let len = core::hint::black_box(u64::from(len)).min(size_of_val(&words) as u64);
        let offset = self.payload_at + DNS_HEADER_BYTES;
        let question = self.data.address().wrapping_add(offset.into());
        // SAFETY: the length fits the array, and the helper checks its source.
        unsafe {
            bpf_probe_read_kernel(words.as_mut_ptr().cast(), len as u32, question as *const _)
        };
        words.iter().fold(0, |digest: u64, word| {
            (digest.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        })
    }
}

/// The running task has sent this over loopback or a veth, as a pod sends everything.
#[inline(never)]
pub fn sent(packet: Ptr<false>) {
    let pod = pods::probed_now();
    if pod != pod::NOT_TRACED
        && let Some(query) = Datagram::of(packet)
        && query.to_port == DNS_PORT
    {
        let mut record = upstreams::record(kind::ASKED, query.digest());
        (record.client_port, record.query_id) = (query.from_port, query.id());
        record.peer = query.destination();
        upstreams::ask(PORT_KEY | u64::from(query.from_port), pod, &record);
    }
}

/// On `netif_receive_skb`, as some networks hand an answer to the pod without using its veth.
#[tracepoint]
pub fn packet_received(ctx: Arguments) -> i32 {
    if gate::is_open()
        && let Some(answer) = Datagram::of(Ptr::new(ctx.arg(0)))
        && answer.from_port == DNS_PORT
        && let Some(pod) = upstreams::asker(PORT_KEY | u64::from(answer.to_port))
    {
        let mut record = upstreams::answer(0);
        (record.client_port, record.query_id) = (answer.to_port, answer.id());
        pods::send(pod, &record);
    }
    0
}
