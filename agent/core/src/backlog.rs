//! How much work would have piled up, had a run of CPU use been held to a lower limit.

use crate::units::SECOND;

/// The limits that are followed: from 10m to 256 CPUs, each a twentieth above the last.
const LOWEST_MILLICORES: f64 = 10.0;
const RUNG: f64 = 1.05;
const RUNGS: usize = 209;
/// As long as kubelet takes, by default, to give up on a container.
pub const STRETCH_NS: u64 = 30 * SECOND;

#[derive(Clone, Debug, Default)]
pub struct Backlog {
    /// Under each limit, in nanoseconds of CPU: what is owed now, and the most that ever was. A
    /// limit that its use never exceeded has no entry.
    owed: Vec<(f64, f64)>,
    /// The length of the stretch that is under way, and the CPU time used in it.
    stretch: (u64, u64),
    /// The most that it used for a whole stretch.
    pub busiest_millicores: u64,
}

fn limits() -> impl Iterator<Item = f64> {
    std::iter::successors(Some(LOWEST_MILLICORES), |it| Some(it * RUNG)).take(RUNGS)
}

impl Backlog {
    pub fn add(&mut self, len_ns: u64, used_ns: u64) {
        let (so_far_ns, in_it_ns) = &mut self.stretch;
        (*so_far_ns, *in_it_ns) = (
            so_far_ns.saturating_add(len_ns),
            in_it_ns.saturating_add(used_ns),
        );
        if *so_far_ns >= STRETCH_NS {
            let millicores = *in_it_ns / (*so_far_ns / 1000);
            (self.stretch, self.busiest_millicores) =
                ((0, 0), self.busiest_millicores.max(millicores));
        }
        for (rung, millicores) in limits().enumerate() {
            let more = used_ns as f64 - len_ns as f64 * millicores / 1e3;
            match self.owed.get_mut(rung) {
                Some((now, most)) => {
                    *now = (*now + more).max(0.0);
                    *most = most.max(*now);
                }
                None if more > 0.0 => self.owed.push((more, more)),
                None => break,
            }
        }
    }

    /// The longest that anything would have waited for its turn under that limit.
    pub fn longest_wait_ns(&self, millicores: u64) -> u64 {
        let rung = limits().take_while(|it| *it <= millicores as f64).count();
        let most = (self.owed.get(rung.saturating_sub(1))).map_or(0.0, |(_, most)| *most);
        (most * 1e3 / millicores.max(1) as f64) as u64
    }

    /// The lowest limit under which nothing would have waited for longer.
    pub fn least_millicores(&self, wait_ns: u64) -> u64 {
        let mut all = limits().map(|it| it.ceil() as u64);
        (all.find(|it| self.longest_wait_ns(*it) <= wait_ns)).unwrap_or(u64::MAX / SECOND)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::MS;

    #[test]
    fn a_burst_is_worked_off_before_the_next() {
        // 600m for 3 s of every 9.
        let mut backlog = Backlog::default();
        for tick in 0..270 {
            backlog.add(100 * MS, u64::from(tick % 90 < 30) * 60 * MS);
        }
        backlog.add(3 * SECOND, 0);
        assert_eq!(
            (backlog.longest_wait_ns(650), backlog.busiest_millicores),
            (0, 180)
        );
        assert!((3000..3500).contains(&(backlog.longest_wait_ns(300) / MS)));
        assert!((450..480).contains(&backlog.least_millicores(SECOND)));
    }
}
