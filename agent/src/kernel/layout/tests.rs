use std::{env, fs};

use super::*;
use crate::kernel::hook_groups::{HookOption, Mechanism, hook_groups};

/// The first way to learn each fact whose hooks the types name, or else why it cannot be traced.
fn choose(types: &Types) -> Result<Vec<String>, String> {
    let layout = of_kernel(types, true).map_err(|unmet| unmet.problem)?;
    // BTF that was made from a vmlinux.h names no function, so it cannot rule one out.
    let names_functions = types.argument_count("schedule").is_some();
    let fits = |option: &&HookOption| {
        let exists = |(_, target): &(&str, &str)| match option.mechanism {
            Mechanism::Tracepoint => types.has_tracepoint(target),
            _ => !names_functions || types.argument_count(target).is_some(),
        };
        option.unfit.is_none() && option.hooks.iter().all(exists)
    };
    let mut chosen = Vec::new();
    for group in hook_groups(types, &layout, true) {
        match (group.options.iter().find(fits), group.if_missing) {
            (Some(_), None) if group.options.len() == 1 => {}
            (Some(option), _) => chosen.push(format!("{}: {}", group.fact, option.name())),
            (None, Some(instead)) => chosen.push(format!("{}: {instead}", group.fact)),
            (None, None) => return Err(format!("no hook for {}", group.fact)),
        }
    }
    Ok(chosen)
}

/// Each file is the raw BTF of a kernel for this architecture. One whose name has `refused` in it
/// must be refused for what it is, and not for some field that it lacks.
#[test]
#[ignore = "needs a folder of BTF files in THROTTLETRACE_BTF_DIR"]
fn other_kernels_have_the_fields_and_the_hooks() {
    let folder = env::var("THROTTLETRACE_BTF_DIR").unwrap();
    let files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    assert!(!files.is_empty());
    let is_wrong = |file: &&std::path::PathBuf| {
        let bytes = fs::read(file).unwrap();
        let (types, name) = (Types::parse(&bytes).unwrap(), file.file_name().unwrap());
        let found = choose(&types);
        println!("{}: {found:?}", name.display());
        match name.to_string_lossy().contains("refused") {
            true => rule_out(&types).is_ok(),
            false => found.is_err(),
        }
    };
    let wrong = Vec::from_iter(files.iter().filter(is_wrong));
    assert!(wrong.is_empty(), "{wrong:?}");
}
