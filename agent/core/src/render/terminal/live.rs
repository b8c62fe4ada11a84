//! What is shown while tracing.

use textwrap::core::display_width;

use super::lines::{WIDTH, clip, clip_start, paint, style_of};
use crate::{
    analysis::{Failure, Progress},
    render::{
        view::{claim::Claim, failures::result},
        words::{count, duration, time_of_day},
    },
    units::SECOND,
};

pub fn failure(Failure { container, probe }: &Failure) -> String {
    let streak = probe
        .streak()
        .map_or(String::new(), |streak| format!(", {streak}"));
    let (title, cause) = (clip(&probe.title(), 26), Claim::cause(probe).bare());
    let cause = paint(style_of(cause.sureness), &cause.to_string());
    let rest = format!("{title}  {}: {cause}{streak}", result(probe));
    let room = (WIDTH - "00:00:00.000    ".len()).saturating_sub(display_width(&rest));
    let name = clip_start(container, room);
    format!("{}  {name}  {rest}", time_of_day(&probe.start))
}

pub fn status(progress: &Progress, width: usize) -> String {
    let Progress {
        elapsed_ns,
        stalled_ns,
        tally,
    } = progress;
    let line = format!(
        "{} s  stalled {}  {}, {} failed, {} by throttling  (Ctrl-C for the report)",
        elapsed_ns / SECOND,
        duration(*stalled_ns),
        count(tally.probes, "probe"),
        tally.failed,
        tally.throttled(),
    );
    clip(&line, width)
}
