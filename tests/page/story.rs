//! Made-up captures of one container, whose every figure is known.

use std::{ops::Range, slice};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const MS: u64 = 1_000_000;
/// The monotonic clock at the start of tracing, which is 10:00:00.
const BOOTED: u64 = 5_000_000 * MS;
const APP: u64 = 2;

pub struct Story {
    pub seconds: u64,
    pub cpus: u64,
    /// In these seconds it uses all of its limit of 600m, and otherwise nothing.
    pub busy: Range<u64>,
    pub probe_every_ms: u64,
}

fn wall(ms: u64) -> String {
    let since_epoch = SignedDuration::from_secs(1_800_007_200);
    let time = Timestamp::UNIX_EPOCH + since_epoch + SignedDuration::from_millis(ms as i64);
    format!("{time:.6}")
}

fn cgroup(id: u64, parent: Option<u64>, role: &str) -> Value {
    json!({
        "type": "cgroup", "id": id, "parent": parent, "path": format!("/{role}"), "role": role, "unit": id,
        "selected": true, "namespace": "shop", "pod": "api", "container": parent.map(|_| "app"),
    })
}

/// While the container is busy it times out, with 15 periods of 10 ms on a CPU and 90 ms throttled.
fn probe(start_ms: u64, fails: bool) -> Value {
    let stretch = |at_ms: u64, len_ms: u64, state| json!({ "at_ns": at_ms * MS, "len_ns": len_ms * MS, "state": state, "thread": 77 });
    let period = |n: u64| {
        [
            stretch(n * 100, 10, "running"),
            stretch(n * 100 + 10, 90, "throttled"),
        ]
    };
    let segments = Vec::from_iter((0..if fails { 15 } else { 0 }).flat_map(period));
    let (throttled, running, ending, end) = match fails {
        true => (1350, 150, "gave_up", 1000),
        false => (0, 2, "answered", 2),
    };
    json!({
        "type": "probe", "start": BOOTED + start_ms * MS, "cgroup": APP, "address": "10.0.0.7:8080",
        "kind": "http", "method": "GET", "path": "/healthz", "status": 200,
        "connected_ns": 0, "request_ns": 0, "read_ns": 0, "reply_ns": (throttled + running) * MS,
        "ending": ending, "end_ns": end * MS,
        "route": {
            "anchor": "reply",
            "time": { "throttled_ns": throttled * MS, "running_ns": running * MS },
            "segments": segments,
        },
    })
}

impl Story {
    /// Two minutes, busy from 10:01:00 to 10:01:10. Of the probes, 5 s apart, the two in that time fail.
    pub fn burst() -> Self {
        Self {
            seconds: 120,
            cpus: 2,
            busy: 60..70,
            probe_every_ms: 5000,
        }
    }

    pub fn capture(&self) -> String {
        self.capture_with_lives(slice::from_ref(&(0..self.seconds)))
    }

    /// With an exec that times out at 10:01:08, after the probes that fail.
    pub fn capture_with_an_exec(&self) -> String {
        let stretch = |at_ms: u64, len_ms: u64, state| json!({ "at_ns": at_ms * MS, "len_ns": len_ms * MS, "state": state });
        let time = |throttled: u64, running: u64| json!({ "throttled_ns": throttled * MS, "running_ns": running * MS });
        // Three runs at a steady pace make it a probe.
        let runs = [48_000, 58_000, 68_000].map(|start_ms| json!({
            "type": "probe", "start": BOOTED + start_ms * MS, "cgroup": APP, "kind": "exec", "path": "/check",
            "read_ns": 200 * MS, "ending": if start_ms < 60_000 { "answered" } else { "gave_up" }, "end_ns": 1200 * MS,
            "exec": { "command": 1, "exit_code": (start_ms < 60_000).then_some(0), "cpu_ns": 120 * MS },
            "route": {
                "anchor": "reply", "time": time(1170, 130), "before_read": time(180, 20),
                "segments": [
                    stretch(0, 20, "running"), stretch(20, 1170, "throttled"), stretch(1190, 110, "running"),
                ],
            },
        }));
        let runs = String::from_iter(runs.map(|run| format!("{run}\n")));
        let mut text = self.capture();
        text.insert_str(text.trim_end().rfind('\n').map_or(0, |at| at + 1), &runs);
        text
    }

    /// The container is made anew for each of `lives`, which are in seconds. Only the first may be busy.
    pub fn capture_with_lives(&self, lives: &[Range<u64>]) -> String {
        let mut text = String::new();
        let mut write = |record: Value| text += &format!("{record}\n");
        write(json!({
            "type": "header", "tool": "throttletrace", "format": 1, "version": "0.1.0", "at": BOOTED,
            "wall": wall(0), "kernel": "6.12.0", "cpus": self.cpus, "cgroup_mode": "v2",
            "hooks": "tracepoints", "hooked": [], "targets": ["shop/api"],
        }));
        write(cgroup(1, None, "pod"));
        let limit = json!({ "quota_us": 60_000, "period_us": 100_000 });
        let is_busy = |ms: u64| self.busy.contains(&(ms / 1000));
        let mut periods = 0;
        for ms in (0..=self.seconds * 1000).step_by(100) {
            let at = BOOTED + ms * MS;
            let mut living = (APP..).zip(lives);
            let living =
                living.find(|(_, life)| (life.start * 1000..=life.end * 1000).contains(&ms));
            let Some((id, life)) = living else {
                write(json!({ "type": "tick", "at": at, "wall": wall(ms), "counters": [] }));
                continue;
            };
            if ms == life.start * 1000 {
                periods = 0;
                write(json!({ "type": "tick", "at": at, "wall": wall(ms), "counters": [] }));
                write(cgroup(id, Some(1), "container"));
                write(json!({ "type": "limit", "at": at, "cgroup": id, "limit": limit }));
            }
            if ms > 0 && is_busy(ms - 100) {
                periods += 1;
                for cpu in 0..self.cpus {
                    write(
                        json!({ "type": "window", "cgroup": APP, "cpu": cpu, "start": at - 90 * MS, "len_ns": 90 * MS }),
                    );
                }
            }
            let throttled_ns = periods * self.cpus * 90 * MS;
            let counters = json!({
                "cgroup": id, "periods": periods, "throttled_periods": periods, "throttled_ns": throttled_ns,
                "local_ns": throttled_ns, "usage_ns": periods * 60 * MS,
            });
            write(json!({ "type": "tick", "at": at, "wall": wall(ms), "counters": [counters] }));
            // The first starts after 1 s, and each is written 2 s after its start.
            if ms >= 3000 && (ms - 3000) % self.probe_every_ms == 0 {
                write(probe(ms - 2000, is_busy(ms - 2000)));
            }
            if ms == life.end * 1000 && life.end < self.seconds {
                write(json!({ "type": "gone", "at": at, "cgroup": id }));
            }
        }
        write(json!({ "type": "end", "at": BOOTED + self.seconds * 1000 * MS }));
        text
    }
}
