//! Reads an ELF program by the addresses that it was linked for. It may be damaged or hostile.
//!
//! Only the program headers are used, as some tools strip the sections too.

use std::{
    cell::{Cell, RefCell},
    io::{Read, Seek, SeekFrom},
    ops::Range,
};

use memchr::memmem;

/// A 64-bit, little-endian file.
const MAGIC: &[u8] = b"\x7fELF\x02\x01";
const HEADER_BYTES: u64 = 56;
const MAX_HEADERS: u64 = 64;
const MAX_DYNAMIC_TAGS: u64 = 256;
const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PF_X: u64 = 1;
const PF_W: u64 = 2;
const DT_RELA: u64 = 7;
const DT_RELACOUNT: u64 = 0x6fff_fff9;
const RELOCATION_BYTES: u64 = 24;
/// Nothing is linked this high, so sums of addresses and lengths cannot overflow.
const MAX_ADDRESS: u64 = 1 << 48;

const CHUNK_BYTES: u64 = 128 << 10;
/// What all reads of one program may come to. A small read counts as a page.
const BUDGET_BYTES: u64 = 2 << 30;
const PAGE_BYTES: u64 = 4096;

struct Segment {
    addresses: Range<u64>,
    offset: u64,
    flags: u64,
}

/// Where to look.
#[derive(Clone, Copy, PartialEq)]
pub enum Among {
    Everything,
    Variables,
}

pub struct Program<R> {
    file: RefCell<R>,
    budget: Cell<u64>,
    /// Those with no code come first, as they are the likeliest to hold what is sought.
    segments: Vec<Segment>,
    /// The table of pointers that the loader moves, if the linker has sorted it by their places.
    relocations: Range<u64>,
}

fn word_in(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn small(number: u64) -> Option<u64> {
    (number < MAX_ADDRESS).then_some(number)
}

impl<R: Read + Seek> Program<R> {
    pub fn open(mut file: R) -> Option<Self> {
        let file_len = file.seek(SeekFrom::End(0)).ok()?;
        let mut program = Self {
            file: RefCell::new(file),
            budget: Cell::new(BUDGET_BYTES),
            segments: Vec::new(),
            relocations: 0..0,
        };
        let header = program.read(0, 64).filter(|it| it.starts_with(MAGIC))?;
        let (first, count) = (
            small(word_in(&header, 32)?)?,
            word_in(&header, 56)? & 0xffff,
        );
        let mut dynamic = None;
        for index in 0..count.min(MAX_HEADERS) {
            let header = program.read(first + index * HEADER_BYTES, HEADER_BYTES)?;
            let number = |at| small(word_in(&header, at)?);
            let kind_and_flags = word_in(&header, 0)?;
            match kind_and_flags as u32 {
                PT_LOAD => {
                    let (offset, address, len) = (number(8)?, number(16)?, number(32)?);
                    if offset + len > file_len {
                        return None;
                    }
                    program.segments.push(Segment {
                        addresses: address..address + len,
                        offset,
                        flags: kind_and_flags >> 32,
                    });
                }
                PT_DYNAMIC => dynamic = number(16),
                _ => {}
            }
        }
        program.segments.sort_by_key(|it| it.flags & PF_X);
        let relocations = dynamic.and_then(|tags| program.find_relocations(tags));
        program.relocations = relocations.unwrap_or_default();
        Some(program)
    }

    fn find_relocations(&self, tags: u64) -> Option<Range<u64>> {
        let value = |wanted| {
            let mut all = (0..MAX_DYNAMIC_TAGS).map_while(|index| {
                let tag = self.word(tags + index * 16).filter(|tag| *tag != 0)?;
                Some((tag, tags + index * 16 + 8))
            });
            small(self.word(all.find(|(tag, _)| *tag == wanted)?.1)?)
        };
        let start = value(DT_RELA)?;
        Some(start..start + value(DT_RELACOUNT)? * RELOCATION_BYTES)
    }

    fn read(&self, offset: u64, len: u64) -> Option<Vec<u8>> {
        let left = self.budget.get().checked_sub(len.max(PAGE_BYTES));
        self.budget.set(left.unwrap_or(0));
        let (mut file, mut bytes) = (self.file.borrow_mut(), left.map(|_| vec![0; len as usize])?);
        file.seek(SeekFrom::Start(offset)).ok()?;
        file.read_exact(&mut bytes).ok()?;
        Some(bytes)
    }

    pub fn bytes(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let end = address.checked_add(len)?;
        let holds = |it: &&Segment| it.addresses.start <= address && end <= it.addresses.end;
        let segment = self.segments.iter().find(holds)?;
        self.read(segment.offset + (address - segment.addresses.start), len)
    }

    /// The same, but no further than the end of the segment.
    pub fn bytes_up_to(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let segment = (self.segments.iter()).find(|it| it.addresses.contains(&address))?;
        self.bytes(address, len.min(segment.addresses.end - address))
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        word_in(&self.bytes(address, 8)?, 0)
    }

    /// Some linkers leave a pointer 0 in the file, and give its value only to the loader.
    pub fn pointer(&self, place: u64) -> Option<u64> {
        match self.word(place)? {
            0 => small(self.relocated(place)?),
            address => small(address),
        }
    }

    fn relocated(&self, place: u64) -> Option<u64> {
        let Range { start, end } = self.relocations;
        let (mut low, mut high) = (0, (end - start) / RELOCATION_BYTES);
        while low < high {
            let middle = low.midpoint(high);
            let entry = start + middle * RELOCATION_BYTES;
            match self.word(entry)? {
                found if found < place => low = middle + 1,
                found if found > place => high = middle,
                _ => return self.word(entry + 16),
            }
        }
        None
    }

    /// The addresses at which `text` stands. The file is read only as far as they are taken.
    pub fn find(&self, text: &[u8], among: Among) -> impl Iterator<Item = u64> {
        (self.ranges(among)).flat_map(move |range| self.find_in(range, text.to_vec()))
    }

    fn ranges(&self, among: Among) -> impl Iterator<Item = Range<u64>> {
        let segments = (self.segments.iter())
            .filter(move |it| among == Among::Everything || it.flags & PF_W != 0);
        segments.map(|it| it.addresses.clone())
    }

    /// The places that point to `address`. One may be given twice.
    pub fn pointers_to(&self, address: u64, among: Among) -> impl Iterator<Item = u64> {
        let hits = move |range| self.find_in(range, address.to_le_bytes().to_vec());
        let moved =
            hits(self.relocations.clone()).filter_map(|hit| self.word(hit.checked_sub(16)?));
        let in_place = self.ranges(among).flat_map(hits);
        moved
            .filter_map(small)
            .chain(in_place)
            .filter(|place| place % 8 == 0)
    }

    fn find_in(&self, range: Range<u64>, text: Vec<u8>) -> impl Iterator<Item = u64> {
        let end = range.end;
        let chunks = range.step_by(CHUNK_BYTES as usize).map_while(move |start| {
            // A match may begin at a chunk's last byte.
            let len = (CHUNK_BYTES + text.len() as u64 - 1).min(end - start);
            let bytes = self.bytes(start, len)?;
            let hits = memmem::find_iter(&bytes, &text).map(|at| start + at as u64);
            Some(Vec::from_iter(hits))
        });
        chunks.flatten()
    }
}
