//! How much CPU the node has free.

use std::{fs, thread::sleep, time::Duration};

use anyhow::{Context, Result};

const SAMPLE: Duration = Duration::from_secs(1);
const SAMPLES: usize = 10;

/// Clock ticks of all CPUs: those that a container could have had, and all of them; then the CPUs.
fn parse(stat: &str) -> Option<(u64, u64, u64)> {
    let all = stat.lines().next()?.split_whitespace().skip(1);
    let ticks = Vec::from_iter(all.take(8).flat_map(str::parse::<u64>));
    let [_user, nice, _system, idle, iowait, ..] = ticks[..] else {
        return None;
    };
    let cpus = stat.lines().skip(1).filter(|line| line.starts_with("cpu"));
    Some((
        nice + idle + iowait,
        ticks.iter().sum(),
        cpus.count() as u64,
    ))
}

fn read() -> Result<(u64, u64, u64)> {
    let stat = fs::read_to_string("/proc/stat").ok();
    (stat.as_deref().and_then(parse)).context("cannot read the node's idle time in /proc/stat")
}

/// The most that a container could have that now has `millicores`. A busy node is watched for
/// longer and its best second counts, so that a passing burst, such as a debug pod's start, does not.
pub fn room_for(millicores: u64) -> Result<u64> {
    let (mut before, mut free) = (read()?, 0);
    for _ in 0..SAMPLES {
        sleep(SAMPLE);
        let after @ (spare, all, cpus) = read()?;
        let spare = spare.saturating_sub(before.0) * cpus * 1000;
        free = free.max(spare.checked_div(all.saturating_sub(before.1)).unwrap_or(0));
        before = after;
        if 2 * free >= cpus * 1000 {
            break;
        }
    }
    Ok((millicores + free).min(before.2 * 1000))
}

#[cfg(test)]
mod tests {
    #[test]
    fn idle_waiting_and_nice_time_are_spare() {
        let stat = "cpu  100 20 30 400 5 1 2 3 50 0\ncpu0 1\ncpu1 1\nintr 9\n";
        assert_eq!(super::parse(stat), Some((425, 561, 2)));
    }
}
