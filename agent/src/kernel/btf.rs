//! Questions about the running kernel's types. Features are told by these, never by version.
//!
//! The bytes are read in place: a crate that builds all 150,000 types took half of the start.

use std::iter::successors;

const MAGIC: u16 = 0xeb9f;
/// Levels of typedefs, or of unnamed members, that are followed. A damaged file may have a cycle.
const MAX_NESTING: usize = 16;
/// Members looked at in the search for one.
const MAX_MEMBERS: usize = 65_536;

mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FORWARD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const RESTRICT: u32 = 11;
    pub const FUNCTION: u32 = 12;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

type Word = [u8; 4];

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    has_bitfields: bool,
    /// Its size, or the type that it refers to.
    third: u32,
    rest: &'a [Word],
}

impl<'a> Type<'a> {
    /// The first type, and the words after it.
    fn split(words: &'a [Word]) -> Result<(Self, &'a [Word]), String> {
        let (head, words) = words.split_first_chunk().ok_or("it is cut short")?;
        let [name, info, third] = head.map(u32::from_ne_bytes);
        let (kind, count) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
        let len = match kind {
            kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => 1,
            kind::ARRAY => 3,
            kind::ENUM | kind::PROTOTYPE => 2 * count,
            kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => 3 * count,
            kind::POINTER | kind::FORWARD..=kind::FUNCTION | kind::FLOAT | kind::TYPE_TAG => 0,
            _ => return Err(format!("it has a type of the unknown kind {kind}")),
        };
        let (rest, words) = words.split_at_checked(len).ok_or("it is cut short")?;
        let found = Self {
            name,
            kind,
            has_bitfields: info >> 31 != 0,
            third,
            rest,
        };
        Ok((found, words))
    }

    fn entries<const N: usize>(self) -> impl Iterator<Item = [u32; N]> {
        let entries = self.rest.as_chunks().0.iter();
        entries.map(|entry| entry.map(u32::from_ne_bytes))
    }
}

pub struct Types<'a> {
    /// Ids count from 1.
    all: Vec<Type<'a>>,
    structs: Vec<Type<'a>>,
    names: &'a [u8],
}

impl<'a> Types<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let header = bytes.as_chunks().0.first_chunk::<6>();
        let header = header.filter(|_| bytes.starts_with(&MAGIC.to_ne_bytes()));
        let [_, header_len, types_at, types_len, names_at, names_len] =
            (header.ok_or("it has no BTF header")?).map(|word| u32::from_ne_bytes(word) as usize);
        let section =
            |at, len| (bytes.get(header_len + at..header_len + at + len)).ok_or("it is cut short");
        let (mut words, mut all) = (section(types_at, types_len)?.as_chunks().0, Vec::new());
        while !words.is_empty() {
            let (found, rest) = Type::split(words)?;
            all.push(found);
            words = rest;
        }
        let structs = all.iter().filter(|found| found.kind == kind::STRUCT);
        Ok(Self {
            structs: structs.copied().collect(),
            all,
            names: section(names_at, names_len)?,
        })
    }

    fn is_named(&self, name: u32, wanted: &str) -> bool {
        let names = self.names.get(name as usize..).unwrap_or_default();
        names.get(wanted.len()) == Some(&0) && names.starts_with(wanted.as_bytes())
    }

    /// Without its typedefs and qualifiers.
    fn plain(&self, id: u32) -> Option<Type<'a>> {
        let get = |id: u32| self.all.get(id.checked_sub(1)? as usize).copied();
        successors(get(id), |alias| get(alias.third))
            .take(MAX_NESTING)
            .find(|found| !matches!(found.kind, kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG))
    }

    /// (type, bit offset, whether it is a bitfield) of a member, which may lie within unnamed ones.
    fn find(&self, of: Type<'a>, wanted: &str) -> Option<(Type<'a>, u32, bool)> {
        let (mut pending, mut budget) = (vec![(of, 0u32)], 0..MAX_MEMBERS);
        while let Some((of, base)) = pending.pop() {
            let is_compound = matches!(of.kind, kind::STRUCT | kind::UNION);
            for [name, id, bits] in of.entries().filter(|_| is_compound) {
                budget.next()?;
                let (width, bits) = match of.has_bitfields {
                    true => (bits >> 24, bits & 0xff_ffff),
                    false => (0, bits),
                };
                let found = || Some((self.plain(id)?, base.checked_add(bits)?));
                if name == 0 {
                    pending.extend(found());
                } else if self.is_named(name, wanted) {
                    return found().map(|(found, at)| (found, at, width != 0 || at % 8 != 0));
                }
            }
        }
        None
    }

    /// (type, byte offset) of a member. Bitfields have none.
    fn field(&self, of: Type<'a>, wanted: &str) -> Option<(Type<'a>, u32)> {
        let (found, bits, is_bitfield) = self.find(of, wanted)?;
        (!is_bitfield).then_some((found, bits / 8))
    }

    /// (type, byte offset) of an item in an array of anything but arrays.
    fn item(&self, array: Type<'a>, index: u32) -> Option<(Type<'a>, u32)> {
        let [id, _, len] = array.entries().next()?;
        let item = (self.plain(id)).filter(|_| array.kind == kind::ARRAY && index < len)?;
        let size = match item.kind {
            kind::POINTER => 8,
            kind::INT | kind::STRUCT | kind::UNION => item.third,
            _ => return None,
        };
        Some((item, size.checked_mul(index)?))
    }

    /// (type, byte offset) of `struct.member[index].member`.
    fn member(&self, path: &str) -> Option<(Type<'a>, u32)> {
        let mut steps = path.split(['.', '[']);
        let name = steps.next()?;
        let top = (self.structs.iter()).find(|found| self.is_named(found.name, name))?;
        steps.try_fold((*top, 0u32), |(of, base), step| {
            let (found, offset) = match step.strip_suffix(']') {
                Some(index) => self.item(of, index.parse().ok()?)?,
                None => self.field(of, step)?,
            };
            Some((found, base.checked_add(offset)?))
        })
    }

    pub fn offset(&self, path: &str) -> Option<u32> {
        self.member(path).map(|(_, offset)| offset)
    }

    /// The offset in bits of `struct.member`, which may be a bitfield.
    pub fn bit(&self, path: &str) -> Option<u32> {
        let (outer, member) = path.rsplit_once('.')?;
        let (of, base) = self.member(outer)?;
        base.checked_mul(8)?.checked_add(self.find(of, member)?.1)
    }

    /// 1 for a pointer, 2 for a pointer to a pointer.
    pub fn pointer_depth(&self, path: &str) -> usize {
        let member = self.member(path).map(|(found, _)| found);
        successors(member, |pointer| self.plain(pointer.third))
            .take(MAX_NESTING)
            .take_while(|found| found.kind == kind::POINTER)
            .count()
    }

    pub fn enumerator(&self, wanted: &str) -> Option<u32> {
        let enums = self.all.iter().filter(|found| found.kind == kind::ENUM);
        enums
            .flat_map(|found| found.entries())
            .find_map(|[name, value]| self.is_named(name, wanted).then_some(value))
    }

    #[cfg(test)]
    pub fn has_tracepoint(&self, name: &str) -> bool {
        let mut aliases = self.all.iter().filter(|found| found.kind == kind::TYPEDEF);
        let wanted = format!("btf_trace_{name}");
        aliases.any(|found| self.is_named(found.name, &wanted))
    }

    pub fn argument_count(&self, function: &str) -> Option<usize> {
        let mut functions = self.all.iter().filter(|found| found.kind == kind::FUNCTION);
        let function = functions.find(|found| self.is_named(found.name, function))?;
        let prototype = self.plain(function.third)?;
        (prototype.kind == kind::PROTOTYPE).then_some(prototype.rest.len() / 2)
    }
}

#[cfg(test)]
mod tests;
