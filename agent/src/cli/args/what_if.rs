//! Reads `--what-if cpu=800m,timeout=3s`.

use super::values::parse_duration;
use crate::cluster::spec::millicores;
use throttletrace_core::report::Question;

const EXAMPLE: &str = "write cpu=800m, timeout=3s or both with a comma; cpu=none is no limit";

pub fn parse(text: &str) -> Result<Question, String> {
    let mut question = Question::default();
    for part in text.split(',') {
        let (key, value) = part.split_once('=').ok_or(EXAMPLE)?;
        let is_twice = match (key.trim(), value.trim()) {
            ("cpu", "none" | "max" | "unlimited") => question.millicores.replace(None).is_some(),
            ("cpu", value) => {
                // The kernel's smallest quota is 1 ms in 100.
                let limit = millicores(value).filter(|millicores| *millicores >= 10);
                let limit =
                    limit.ok_or("give cpu as 10m or more, such as 800m or 1.5, or as none")?;
                question.millicores.replace(Some(limit)).is_some()
            }
            ("timeout", value) => {
                let timeout = parse_duration(value)?.as_nanos() as u64;
                question.timeout_ns.replace(timeout).is_some()
            }
            _ => return Err(EXAMPLE.into()),
        };
        if is_twice {
            return Err(format!("{key} comes twice; repeat --what-if for each case"));
        }
    }
    Ok(question)
}
