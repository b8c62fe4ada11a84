//! While the recorder is idle, no hook sees a read or a write. The prober's packets stand in.

use bytes::Bytes;

use super::{Connection, End, Write};
use crate::{
    event::Kind,
    record::abi::{SocketRecord, flag},
    reduce::path::SocketCall,
    units::Time,
};

/// How far `sequence` lies beyond `other`. Sequence numbers wrap.
fn beyond(sequence: u32, other: u32) -> i64 {
    (sequence.wrapping_sub(other) as i32).into()
}

impl Write {
    fn end(&self) -> u32 {
        self.sequence.wrapping_add(self.len as u32)
    }
}

impl End {
    /// Where a write begins that its hook says begins at `sequence`. The hook says the same of
    /// each buffer of one call.
    pub(super) fn place(&self, sequence: u32) -> u32 {
        let end = self.writes.last().map(Write::end);
        end.filter(|end| beyond(*end, sequence) > 0)
            .unwrap_or(sequence)
    }

    /// Adds those bytes of a packet that no hook and no earlier packet has shown.
    fn add_packet(&mut self, packet: &SocketRecord, head: Bytes) {
        let offset = |sequence| beyond(sequence, packet.since as u32);
        let (mut from, mut to, mut place) = (0, packet.len as i64, 0);
        for write in &self.writes {
            if offset(write.sequence) > from {
                to = to.min(offset(write.sequence));
                break;
            }
            (from, place) = (from.max(offset(write.end())), place + 1);
        }
        if from < to {
            let kept = |offset: i64| head.len().min(offset as usize);
            let mut by = SocketCall::of(packet);
            // It was written before any bytes that follow it.
            by.at = (self.writes.get(place)).map_or(by.at, |next| next.by.at.min(by.at));
            let write = Write {
                by,
                sequence: (packet.since as u32).wrapping_add(from as u32),
                len: (to - from) as u64,
                unread: 0,
                head: head.slice(kept(from)..kept(to)),
            };
            self.writes.insert(place, write);
        }
    }
}

impl Connection {
    pub(super) fn take_packet(&mut self, packet: &SocketRecord, head: Bytes) {
        self.has_packets = true;
        match (self.idle_until, packet.flags & flag::SERVER) {
            (None, _) => {}
            (_, 0) => self.prober.add_packet(packet, head),
            _ => self.server.add_packet(packet, head),
        }
    }

    /// The prober's socket counts the bytes that were read from it. Those that came while no hook
    /// was on reads are taken to have been read at once.
    pub(super) fn infer_reads(&mut self) {
        let (Some(idle_until), Some((close, _))) = (self.idle_until, self.prober.closed) else {
            return;
        };
        let (_, mut read) = self.prober.bytes();
        let was_read = |write: &&Write| {
            let before = read;
            read = read.saturating_sub(write.len);
            before > 0 && write.by.at <= idle_until
        };
        let taken = self.server.writes.iter().take_while(was_read);
        let mut times = Vec::from_iter(taken.map(|write| write.by.at));
        // Nobody looked before the close, so the prober may itself have been held up until then.
        if self.ended_slowly() && idle_until >= close.at && !times.is_empty() {
            times.extend(self.left());
        }
        let reads = times.into_iter().map(|at| SocketCall { at, ..close });
        self.prober.reads.extend(reads);
        self.prober.reads.sort_by_key(|read| read.at);
    }

    /// Whether its server may have read the request before any hook was on reads.
    pub fn was_read_unseen(&self, now: Time) -> bool {
        self.idle_until.is_some()
            && self.server.established.is_some()
            && !self.stalled_in_handshake(now)
            && (self.kind() != Some(Kind::Http) || self.server.reads.is_empty())
    }

    /// Whether it carried a request of which no packet was seen.
    pub fn lacks_packets(&self) -> bool {
        !self.has_packets && self.prober.bytes().0 > 1
    }

    /// For a sidecar's own connection, of which only the counts of bytes are known.
    pub fn was_answered(&self) -> bool {
        self.prober.bytes().1 > 1
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::{record::abi::kind, reduce::probe::connection::reply::stream};

    const REPLY: &[u8] = b"HTTP/1.1 503 Busy\r\n\r\nlater";
    /// The reply crosses the point at which sequence numbers wrap.
    const FIRST: u32 = u32::MAX - 9;

    fn seen_as(parts: &[(u32, usize, usize)]) -> (Vec<u8>, bool) {
        let mut connection = Connection::new(&SocketRecord::zeroed());
        connection.idle_until = Some(Time(1));
        for &(kind, from, to) in parts {
            let record = SocketRecord {
                kind,
                flags: flag::SERVER,
                since: FIRST.wrapping_add(from as u32).into(),
                len: (to - from) as u64,
                ..SocketRecord::zeroed()
            };
            connection.push(&record, Bytes::from_static(&REPLY[from..to]));
        }
        stream(&connection.server.writes)
    }

    #[test]
    fn each_byte_counts_once_by_whichever_way_it_is_seen() {
        let (packet, write, all) = (kind::PACKET, kind::WRITE, REPLY.len());
        for parts in [
            &[(packet, 0, all), (packet, 0, all)][..],
            &[(packet, 0, 12), (packet, 0, all)],
            &[(packet, 12, all), (packet, 0, 12)],
            &[(write, 0, 21), (write, 21, all), (packet, 0, all)],
            &[(write, 21, all), (packet, 0, all)],
            &[(write, 0, 21), (packet, 0, all)],
            &[(packet, 0, 21), (write, 21, all), (packet, 21, all)],
        ] {
            assert_eq!(seen_as(parts), (REPLY.to_vec(), true), "{parts:?}");
        }
    }
}
