//! Finds a kernel function that link-time optimisation has renamed.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

/// These only make a name unique. Others, such as `.isra` and `.part`, mark a copy whose
/// arguments or body differ, which would be misread.
const HARMLESS_SUFFIXES: [&str; 3] = [".llvm.", ".lto_priv.", ".__uniq."];

pub fn renamed(function: &str) -> Option<String> {
    let table = BufReader::new(File::open("/proc/kallsyms").ok()?);
    pick(table.lines().map_while(Result::ok), function)
}

/// Of several copies, there is no telling which one runs.
fn pick(table: impl Iterator<Item = String>, function: &str) -> Option<String> {
    let mut found = table.filter_map(|line| {
        // A module's symbol has a fourth field.
        let mut fields = line.split_ascii_whitespace().skip(1);
        let (Some("t" | "T"), Some(name), None) = (fields.next(), fields.next(), fields.next())
        else {
            return None;
        };
        let rest = name.strip_prefix(function)?;
        let number = HARMLESS_SUFFIXES
            .iter()
            .find_map(|suffix| rest.strip_prefix(suffix))?;
        number
            .bytes()
            .all(|byte| byte.is_ascii_digit())
            .then(|| name.to_owned())
    });
    found.next().filter(|_| found.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn among(symbols: &[&str]) -> Option<String> {
        let lines = symbols.iter().map(|name| format!("00000000 t {name}"));
        pick(lines, "tg_throttle_down")
    }

    #[test]
    fn a_name_made_unique_is_found_among_its_lookalikes() {
        let table = [
            "__pfx_tg_throttle_down.llvm.81",
            "tg_throttle_down.llvm.81",
            "tg_throttle_down.llvm.81.cold",
            "tg_throttle_down.llvm.7\t[module]",
            "tg_throttle_down_all.llvm.81",
        ];
        assert_eq!(among(&table).unwrap(), "tg_throttle_down.llvm.81");
    }

    #[test]
    fn a_changed_or_repeated_copy_is_not_taken() {
        assert_eq!(among(&["tg_throttle_down.isra.0"]), None);
        assert_eq!(among(&["tg_throttle_down.constprop.0"]), None);
        let twins = ["tg_throttle_down.lto_priv.0", "tg_throttle_down.lto_priv.1"];
        assert_eq!(among(&twins), None);
    }
}
