//! The modules of each crate import in one direction only, as docs/development.md says.

use std::fs;
use std::path::Path;

use anyhow::Result;

/// Each may import only those before it.
const CORE: &str =
    "units escape spans removed record event go reduce capture report analysis render";
const AGENT: &str = "requirement small_file captures kernel node cluster demo session experiment monitor recorder cli";

/// The code of a file or a folder, without its unit tests.
fn code(path: &Path) -> Result<String> {
    if path.is_dir() {
        return (fs::read_dir(path)?.map(|entry| code(&entry?.path()))).collect();
    }
    if !path.exists() || path.extension() != Some("rs".as_ref()) || path.ends_with("tests.rs") {
        return Ok(String::new());
    }
    let text = fs::read_to_string(path)?;
    Ok(text.split("#[cfg(test)]").take(1).collect())
}

/// The modules that `code` names straight after `root::`, in a use tree or in a path.
fn imports<'a>(code: &'a str, root: &str) -> Vec<&'a str> {
    let word = |text: &'a str| {
        text.trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
            .unwrap_or_default()
    };
    let mut found = Vec::new();
    for tree in code.split(&format!("{root}::")).skip(1) {
        found.push(word(tree));
        let mut depth = 0;
        for (at, mark) in tree.char_indices() {
            depth += i32::from(mark == '{') - i32::from(mark == '}');
            match (depth, mark) {
                (0, _) => break,
                (1, '{' | ',') => found.push(word(&tree[at + 1..])),
                _ => {}
            }
        }
    }
    found.retain(|name| !name.is_empty());
    found
}

fn module(folder: &str, name: &str) -> Result<String> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(folder)
        .join(name);
    let code = code(&path)? + &code(&path.with_extension("rs"))?;
    assert!(!code.is_empty(), "{name} is not in {folder}");
    Ok(code)
}

#[test]
fn there_is_no_import_circle() -> Result<()> {
    for (folder, order) in [("../agent/core/src", CORE), ("../agent/src", AGENT)] {
        let order = Vec::from_iter(order.split(' '));
        for (place, name) in order.iter().enumerate() {
            for other in imports(&module(folder, name)?, "crate") {
                assert!(order[..=place].contains(&other), "{name} imports {other}");
            }
        }
    }
    Ok(())
}

#[test]
fn no_source_imports_analysis_or_render() -> Result<()> {
    for name in ["kernel", "node", "cluster"] {
        let code = module("../agent/src", name)?;
        let found = imports(&code, "throttletrace_core");
        assert!(found.contains(&"event"), "{name}: {found:?}");
        assert!(
            !found.contains(&"analysis") && !found.contains(&"render"),
            "{name}: {found:?}"
        );
    }
    Ok(())
}
