//! A batch of closed windows in about 8 bytes each. On many CPUs they are nearly all of a history,
//! and to write and compress them as text would be most of the recorder's work.

use std::io;

use throttletrace_core::{
    event::Window,
    units::{CgroupId, Cpu, Time},
};

/// The CPU with `unplaced` in its lowest bit, then how the start and the length differ from those
/// of the window before. Small numbers take few bytes.
type Step = (u64, i64, i64);

/// They must be of one cgroup.
pub fn append(windows: &[Window], bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut last = Window::default();
    let steps = windows.iter().map(|it| -> Step {
        let before = std::mem::replace(&mut last, *it);
        (
            u64::from(it.cpu.0) << 1 | u64::from(it.unplaced),
            it.start.0.wrapping_sub(before.start.0) as i64,
            it.len_ns.wrapping_sub(before.len_ns) as i64,
        )
    });
    let batch = (Vec::from_iter(steps), last.cgroup);
    *bytes = postcard::to_extend(&batch, std::mem::take(bytes)).map_err(io::Error::other)?;
    Ok(())
}

/// Takes one batch off the front of `bytes`.
pub fn take(bytes: &mut &[u8]) -> io::Result<impl Iterator<Item = Window> + use<>> {
    let ((steps, cgroup), rest): ((Vec<Step>, CgroupId), _) =
        postcard::take_from_bytes(bytes).map_err(io::Error::other)?;
    *bytes = rest;
    let mut last = Window::default();
    Ok(steps.into_iter().map(move |(cpu, start, len)| {
        last = Window {
            cgroup,
            cpu: Cpu((cpu >> 1) as u32),
            start: Time(last.start.0.wrapping_add_signed(start)),
            len_ns: last.len_ns.wrapping_add_signed(len),
            open: false,
            unplaced: cpu & 1 != 0,
        };
        last
    }))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn batches_come_back_as_they_were(batches: Vec<(u64, Vec<(u32, u64, u64, bool)>)>) {
            let batches = Vec::from_iter(batches.into_iter().map(|(cgroup, windows)| {
                Vec::from_iter(windows.into_iter().map(|(cpu, start, len_ns, unplaced)| Window {
                    cgroup: CgroupId(cgroup),
                    cpu: Cpu(cpu),
                    start: Time(start),
                    len_ns,
                    open: false,
                    unplaced,
                }))
            }));
            let mut bytes = Vec::new();
            for batch in &batches {
                append(batch, &mut bytes)?;
            }
            let mut rest = &bytes[..];
            for batch in batches {
                prop_assert_eq!(Vec::from_iter(take(&mut rest)?), batch);
            }
            prop_assert!(rest.is_empty());
        }
    }
}
