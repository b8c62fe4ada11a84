//! Turns one record into an event, even if a later release wrote values that this one does not know.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::event::{
    Anchor, Ending, Event, GoUnreadable, Role, Seen, SpecSource, State, Step, Trigger, Wait, Work,
};

pub struct Record {
    pub event: Event,
    /// False if its type is not known, or if it has a stand-in for one of its values.
    pub is_understood: bool,
}

pub fn parse(text: &str) -> serde_json::Result<Record> {
    let error = match serde_json::from_str(text) {
        Ok(event) => {
            let is_understood = !matches!(event, Event::Unknown | Event::Experiment(Step::Unknown));
            return Ok(Record {
                event,
                is_understood,
            });
        }
        Err(error) => error,
    };
    let given: Value = serde_json::from_str(text)?;
    let mut value = given.clone();
    put_stand_ins(&mut value);
    if value == given {
        return Err(error);
    }
    Ok(Record {
        event: serde_json::from_value(value)?,
        is_understood: false,
    })
}

/// Replaces each unknown word with the one that claims least. An unknown word in any other field
/// makes the record a damaged one.
fn put_stand_ins(value: &mut Value) {
    let in_field = |(name, value): (&String, &mut Value)| match name.as_str() {
        _ if !value.is_string() => put_stand_ins(value),
        "anchor" => stand_in(value, Anchor::None),
        "ending" => stand_in(value, Ending::Open),
        "go_unreadable" => stand_in(value, GoUnreadable::Runtime),
        "role" => stand_in(value, Role::Plain),
        "seen" => stand_in(value, Seen::Nothing),
        "source" => stand_in(value, SpecSource::Inferred),
        "state" => stand_in(value, State::Unknown),
        "trigger" => stand_in(value, Trigger::Other),
        "wait" => stand_in(value, Wait::Other),
        "work" => stand_in(value, Work::Shared),
        _ => {}
    };
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(in_field),
        Value::Array(items) => items.iter_mut().for_each(put_stand_ins),
        _ => {}
    }
}

fn stand_in<T: Serialize + DeserializeOwned>(word: &mut Value, stand_in: T) {
    if T::deserialize(&*word).is_err() {
        *word = json!(stand_in);
    }
}
