//! Finds where a Go program keeps a goroutine's state, from the program's own file.
//!
//! Go describes its types for the collector and for reflection, so stripping leaves them. Nothing
//! here depends on the version, beyond the form that those descriptions have had since Go 1.19.

mod program;

use std::io::{Read, Seek};

use self::program::{Among, Program};
use crate::{event::GoUnreadable, record::abi::GoLayout};

/// An unexported name as a type's description has it: flags, length and text.
const STATUS_NAME: &[u8] = b"\0\x0catomicstatus";
const NETWORK_REASON: &str = "IO wait";
/// The header of what `go version -m` prints: the version, the modules, and the build's settings.
const BUILD_INFO: &[u8] = b"\xff Go buildinf:";
const BUILD_INFO_HEADER_BYTES: u64 = 32;
const MAX_BUILD_INFO_BYTES: u64 = 512 << 10;
/// Matches of a text, and pointers to each, that are tried.
const MAX_CANDIDATES: usize = 16;
const MAX_FIELDS: u64 = 256;
const MAX_REASONS: u64 = 256;
const MAX_NAME_BYTES: u64 = 127;

/// The size of `abi.Type`, which each kind of type follows with its own members.
const TYPE_BYTES: u64 = 48;
const KIND_AT: u64 = 23;
const KIND_MASK: u8 = 0x1f;
const POINTER: u8 = 22;
const STRUCT: u8 = 25;
/// A field is its name, its type and its offset.
const FIELD_BYTES: u64 = 24;
/// A string is its address and its length.
const STRING_BYTES: u64 = 16;

pub fn layout(file: impl Read + Seek) -> Result<GoLayout, GoUnreadable> {
    let runtime = Runtime(Program::open(file).ok_or(GoUnreadable::Format)?);
    runtime.layout().ok_or(GoUnreadable::Runtime)
}

/// Whether its runtime sets `GOMAXPROCS` by the CPU limit. Go does so from 1.25, unless the
/// program's `go.mod` names an older version.
pub fn follows_the_limit(file: impl Read + Seek) -> bool {
    let says = Program::open(file).and_then(|program| {
        let start = program.find(BUILD_INFO, Among::Variables).next()?;
        program.bytes_up_to(start + BUILD_INFO_HEADER_BYTES, MAX_BUILD_INFO_BYTES)
    });
    let says = String::from_utf8_lossy(says.as_deref().unwrap_or_default());
    let minor = says.split_once("go1.").and_then(|(_, version)| {
        let mut digits = version.split(|it: char| !it.is_ascii_digit());
        digits.next()?.parse::<u32>().ok()
    });
    minor >= Some(25) && !says.contains("containermaxprocs=0")
}

struct Runtime<R>(Program<R>);

/// The address of a field's description.
#[derive(Clone, Copy)]
struct Field(u64);

impl<R: Read + Seek> Runtime<R> {
    fn layout(&self) -> Option<GoLayout> {
        let g = self.find_g()?;
        let offset = |of: &[Field], name, size| self.offset(self.named(of, name)?, size);
        // The compiler relies on this one, so it shows that offsets are written as expected.
        offset(&g, "stackguard0", 8).filter(|at| *at == 16)?;
        let m = self.target(self.named(&g, "m")?)?;
        let timer = || {
            let timer = self.target(self.named(&g, "timer")?)?;
            Some((offset(&g, "timer", 8)?, offset(&timer, "when", 8)?))
        };
        let (g_timer, timer_when) = timer().unwrap_or_default();
        let [sleep, network, preempted] = self.find_reasons()?;
        Some(GoLayout {
            g_status: offset(&g, "atomicstatus", 4)?,
            g_reason: offset(&g, "waitreason", 1)?,
            g_id: offset(&g, "goid", 8)?,
            g_m: offset(&g, "m", 8)?,
            g_timer,
            m_thread: offset(&m, "procid", 8)?,
            timer_when,
            sleep,
            network,
            preempted,
            m_running: offset(&m, "curg", 8)?,
            _pad: 0,
        })
    }

    /// A field with the rare name `atomicstatus` lies a little after `m`, whose `curg` leads back
    /// to the whole of `g`.
    fn find_g(&self) -> Option<Vec<Field>> {
        let names = self
            .0
            .find(STATUS_NAME, Among::Everything)
            .take(MAX_CANDIDATES);
        let pointers = |name| {
            self.0
                .pointers_to(name, Among::Everything)
                .take(MAX_CANDIDATES)
        };
        names.flat_map(pointers).find_map(|status| {
            let earlier = (1..MAX_FIELDS).map_while(|back| status.checked_sub(back * FIELD_BYTES));
            let m = self.target(self.named(&Vec::from_iter(earlier.map(Field)), "m")?)?;
            self.target(self.named(&m, "curg")?)
        })
    }

    /// The fields of the runtime's struct that `field` points to. Libraries declare copies of
    /// those, which may be out of date.
    fn target(&self, field: Field) -> Option<Vec<Field>> {
        let members = |place, kind| {
            let described = self.0.pointer(place)?;
            let found = self.0.bytes(described + KIND_AT, 1)?.first()? & KIND_MASK;
            (found == kind).then_some(described + TYPE_BYTES)
        };
        let target = members(members(field.0 + 8, POINTER)?, STRUCT)?;
        self.name(target).filter(|package| package == b"runtime")?;
        let (first, count) = (self.0.pointer(target + 8)?, self.0.word(target + 16)?);
        let fields = (0..count.min(MAX_FIELDS)).map(|index| Field(first + index * FIELD_BYTES));
        Some(fields.collect())
    }

    fn name(&self, place: u64) -> Option<Vec<u8>> {
        let name = self.0.pointer(place)?;
        let len = u64::from(*self.0.bytes(name + 1, 1)?.first()?);
        self.0.bytes(name + 2, len.min(MAX_NAME_BYTES))
    }

    fn named(&self, fields: &[Field], name: &str) -> Option<Field> {
        let has_name = |field: &Field| self.name(field.0).is_some_and(|it| it == name.as_bytes());
        fields.iter().copied().find(has_name)
    }

    /// `None` unless the field has this size, which is the first word of a type.
    fn offset(&self, field: Field, size: u64) -> Option<u16> {
        let found = self.0.word(self.0.pointer(field.0 + 8)?)?;
        let offset = self.0.word(field.0 + 16)?.try_into().ok()?;
        (found == size).then_some(offset)
    }

    /// The numbers of three reasons to wait, from the table that names them in a stack trace. If
    /// a library has a table of its own that differs, there is no telling which is the runtime's.
    fn find_reasons(&self) -> Option<[u16; 3]> {
        let texts = self
            .0
            .find(NETWORK_REASON.as_bytes(), Among::Everything)
            .take(MAX_CANDIDATES);
        let mut tables = texts.map(|text| {
            let entries = self
                .0
                .pointers_to(text, Among::Variables)
                .take(MAX_CANDIDATES);
            Vec::from_iter(entries.filter_map(|entry| self.reasons_around(entry)))
        });
        let tables = tables.find(|tables| !tables.is_empty())?;
        let first = tables.first().copied()?;
        tables.iter().all(|it| *it == first).then_some(first)
    }

    /// The table begins with the empty name of reason 0.
    fn reasons_around(&self, entry: u64) -> Option<[u16; 3]> {
        let mut earlier = (1..MAX_REASONS).map_while(|back| entry.checked_sub(back * STRING_BYTES));
        let table = earlier.find(|string| self.0.word(string + 8) == Some(0))?;
        let number = |name: &str| {
            let len = name.len() as u64;
            let says = |string: u64| {
                self.0.word(string + 8).filter(|found| *found == len)?;
                Some(self.0.bytes(self.0.pointer(string)?, len)? == name.as_bytes())
            };
            let found = (0..MAX_REASONS).find(|at| says(table + at * STRING_BYTES) == Some(true));
            found.map(|number| number as u16)
        };
        Some([
            number("sleep")?,
            number(NETWORK_REASON)?,
            number("preempted")?,
        ])
    }
}
