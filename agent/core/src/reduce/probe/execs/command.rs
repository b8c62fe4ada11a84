//! What an exec runs. Its arguments only tell one command from another, and are never stored.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::shell;
use crate::{event::command_digest, units::Time};

/// Further command lines are all given the number 0.
const MAX_COMMANDS: usize = 4096;

/// The first that a process ran.
pub struct Command {
    pub at: Time,
    pub number: u32,
    pub digest: u16,
    pub program: String,
    /// What that runs, if it is a shell.
    pub inner: Option<String>,
}

#[derive(Default)]
pub struct Commands(HashMap<u64, u32>);

impl Commands {
    pub fn read(&mut self, at: Time, file: &[u8], arguments: &[u8]) -> Command {
        Command {
            at,
            number: self.number(file, arguments),
            digest: digest(file, arguments),
            program: String::from_utf8_lossy(file).into(),
            inner: shell::command(file, arguments),
        }
    }

    fn number(&mut self, file: &[u8], arguments: &[u8]) -> u32 {
        let mut hasher = DefaultHasher::new();
        (file, arguments).hash(&mut hasher);
        let next = self.0.len() + 1;
        match self.0.get(&hasher.finish()) {
            Some(known) => *known,
            None if next > MAX_COMMANDS => 0,
            None => *self.0.entry(hasher.finish()).or_insert(next as u32),
        }
    }
}

/// For a script, the kernel has put its interpreter, and perhaps an option, in front.
fn digest(file: &[u8], arguments: &[u8]) -> u16 {
    let words: Vec<&[u8]> = arguments
        .strip_suffix(&[0])
        .unwrap_or(arguments)
        .split(|byte| *byte == 0)
        .collect();
    let own_name = words
        .iter()
        .take(3)
        .position(|word| *word == file)
        .unwrap_or(0);
    command_digest(file, words.into_iter().skip(own_name + 1))
}
