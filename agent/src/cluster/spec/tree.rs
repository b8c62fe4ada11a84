//! A document as a tree of values, within a bound on memory. Neither a file's size nor its count
//! of values gives one: `{"a":1}` takes a hundred times its length.

use std::{cell::Cell, fmt};

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// For all the trees of one file.
pub const MAX_MIB: usize = 192;

// What each takes at most, beside its text. A list has room for twice its items, and a mapping for
// eleven entries from its first.
const ITEM_BYTES: usize = 64;
const FIRST_ITEM_BYTES: usize = 80;
const ENTRY_BYTES: usize = 112;
const FIRST_ENTRY_BYTES: usize = 528;
const TEXT_BYTES: usize = 32;

thread_local! {
    /// The YAML parser can pass no state to what it builds.
    static TAKEN_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// `None` if the trees that `parse` makes would take more than [`MAX_MIB`].
pub fn bounded<E>(parse: impl FnOnce() -> Result<Vec<Tree>, E>) -> Option<Result<Vec<Tree>, E>> {
    TAKEN_BYTES.set(0);
    Some(parse()).filter(|_| TAKEN_BYTES.get() <= MAX_MIB << 20)
}

fn take<E: Error>(bytes: usize) -> Result<(), E> {
    TAKEN_BYTES.set(TAKEN_BYTES.get() + bytes);
    match TAKEN_BYTES.get() <= MAX_MIB << 20 {
        true => Ok(()),
        false => Err(E::custom("too large")),
    }
}

pub struct Tree(pub Value);

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Builder).map(Self)
    }
}

struct Builder;

impl<'de> Visitor<'de> for Builder {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        take(TEXT_BYTES + text.len()).map(|()| text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Tree(item)) = input.next_element()? {
            take(ITEM_BYTES + FIRST_ITEM_BYTES * usize::from(items.is_empty()))?;
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut entries = Map::new();
        while let Some((key, Tree(value))) = input.next_entry::<String, _>()? {
            let first_bytes = FIRST_ENTRY_BYTES * usize::from(entries.is_empty());
            take(ENTRY_BYTES + first_bytes + TEXT_BYTES + key.len())?;
            entries.insert(key, value);
        }
        Ok(entries.into())
    }
}
