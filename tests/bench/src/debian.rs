//! Runs programs that xtask has unpacked from Debian, with their own libraries.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use throttletrace_tests::product;

pub struct Debian(pub PathBuf);

impl Debian {
    pub fn argv(&self, program: &str) -> [OsString; 4] {
        let libraries = self.0.join("usr/lib/x86_64-linux-gnu");
        [
            libraries.join("ld-linux-x86-64.so.2").into(),
            "--library-path".into(),
            libraries.into(),
            self.0.join(program).into(),
        ]
    }

    pub fn command(&self, program: &str) -> Command {
        let [loader, arguments @ ..] = self.argv(program);
        let mut command = product::piped(loader);
        command.args(arguments);
        command
    }
}
