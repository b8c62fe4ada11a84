//! Questions about the running kernel's types. Features are told by these, never by version.

use std::collections::HashMap;

use btfparse::{Error, ErrorKind, Integer32Value, Offset, Readable, TypeInformation, TypeVariant};

struct InMemory<'a>(&'a [u8]);

impl Readable for InMemory<'_> {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let source = self
            .0
            .get(offset as usize..)
            .and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(source.ok_or_else(|| Error::new(ErrorKind::EOF, "cut short"))?);
        Ok(())
    }
}

pub struct Types {
    all: TypeInformation,
    /// btfparse's own index mixes kinds, so a function could hide the struct of its name.
    structs: HashMap<String, u32>,
}

impl Types {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let all = TypeInformation::new(&InMemory(bytes)).map_err(|error| format!("{error:?}"))?;
        let mut structs = HashMap::new();
        for (id, variant) in all.get() {
            if let TypeVariant::Struct(found) = variant
                && let Some(name) = found.name()
            {
                structs.entry(name.clone()).or_insert(*id);
            }
        }
        Ok(Self { all, structs })
    }

    /// (type, byte offset) of `struct.member.member`.
    fn member(&self, path: &str) -> Option<(u32, u32)> {
        let (name, members) = path.split_once('.')?;
        match self.all.offset_of(*self.structs.get(name)?, members).ok()? {
            (id, Offset::ByteOffset(offset)) => Some((id, offset)),
            // Every member of a struct that has bitfields is given in bits.
            (id, Offset::BitOffsetAndSize(bits, 0)) if bits % 8 == 0 => Some((id, bits / 8)),
            _ => None,
        }
    }

    pub fn offset(&self, path: &str) -> Option<u32> {
        self.member(path).map(|(_, offset)| offset)
    }

    /// 1 for a pointer, 2 for a pointer to a pointer.
    pub fn pointer_depth(&self, path: &str) -> usize {
        let (mut id, mut depth) = (self.member(path).map_or(0, |(id, _)| id), 0);
        loop {
            id = match self.all.get().get(&id) {
                Some(TypeVariant::Ptr(pointer)) => {
                    depth += 1;
                    *pointer.tid()
                }
                Some(TypeVariant::TypeTag(tag)) => *tag.tid(),
                _ => return depth,
            };
        }
    }

    pub fn enumerator(&self, name: &str) -> Option<u32> {
        let enums = self.all.get().values().filter_map(|variant| match variant {
            TypeVariant::Enum(found) => Some(found.named_value_list()),
            _ => None,
        });
        enums
            .flatten()
            .find(|member| member.name == name)
            .map(|member| match member.value {
                Integer32Value::Signed(value) => value as u32,
                Integer32Value::Unsigned(value) => value,
            })
    }

    pub fn argument_count(&self, function: &str) -> Option<usize> {
        let TypeVariant::Func(found) = self.all.get().get(&self.all.id_of(function)?)? else {
            return None;
        };
        match self.all.get().get(found.prototype_tid())? {
            TypeVariant::FuncProto(prototype) => Some(prototype.parameter_list().len()),
            _ => None,
        }
    }
}
