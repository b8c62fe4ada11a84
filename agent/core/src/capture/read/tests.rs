use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;

use super::*;
use crate::{
    analysis::Analysis,
    capture::{MAX_LINE_BYTES, Numbering},
    render,
    testing::{Story, seeded},
    units::{CgroupId, Time},
};

fn story() -> Vec<Event> {
    let story = Story::throttled_pod().timeout("/héalth", 1100, 60, 0);
    story.passing("/ready", 3).finish()
}

fn lines(events: &[Event]) -> Vec<String> {
    events
        .iter()
        .map(|event| serde_json::to_string(event).unwrap())
        .collect()
}

fn text() -> String {
    lines(&story()).join("\n") + "\n"
}

fn read_all(bytes: &[u8]) -> Result<(Vec<Event>, Flaws)> {
    let mut events = Vec::new();
    let flaws = read(bytes, |event| events.push(event))?;
    Ok((events, flaws))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn encode(text: &str, encoding: u8) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match encoding {
        0 => text.into(),
        1 => marked.into(),
        2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    }
}

#[test]
fn a_cut_at_any_byte_gives_exactly_the_whole_records() {
    let events = Story::throttled_pod().passing("/héalth", 3).finish();
    let events = [&events[..6], &events[events.len() - 3..]].concat();
    let lines = lines(&events);
    let text = lines.join("\n") + "\n";
    for cut in 0..=text.len() {
        let ends = lines.iter().scan(0, |at, line| {
            Some(std::mem::replace(at, *at + line.len() + 1) + line.len())
        });
        let whole = ends.filter(|end| *end <= cut).count();
        match read_all(&text.as_bytes()[..cut]) {
            Ok(read) => assert_eq!(
                read,
                (events[..whole].to_vec(), Flaws::default()),
                "at {cut}"
            ),
            Err(error) => assert!(
                whole == 0 && error.to_string().contains("cut off"),
                "at {cut}: {error}"
            ),
        }
    }
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn any_journey_reads_the_same(
        ending in prop::sample::select(vec!["\n", "\r\n", "\r\r\n", "\r", "\n\n", " \r\n \t\r\n"]),
        encoding in 0..4u8,
        zipped: bool,
    ) {
        let bytes = encode(&text().replace('\n', ending), encoding);
        let bytes = if zipped { gzip(&bytes) } else { bytes };
        prop_assert_eq!(read_all(&bytes).unwrap(), (story(), Flaws::default()));
    }

    #[test]
    fn a_cut_in_any_encoding_gives_a_prefix(encoding in 0..4u8, zipped: bool, share in 0.3..1.0) {
        let bytes = encode(&text(), encoding);
        let bytes = if zipped { gzip(&bytes) } else { bytes };
        let (events, flaws) = read_all(&bytes[..(bytes.len() as f64 * share) as usize]).unwrap();
        prop_assert!(!events.is_empty() && story().starts_with(&events));
        prop_assert_eq!(flaws.damaged.count, 0);
    }

    #[test]
    fn any_numbers_still_give_a_report(
        changes in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![0..9u64, Just(u64::MAX), any::<u64>()]), 1..40),
    ) {
        let (header, body) = text().split_once('\n').map(|(a, b)| (a.to_string(), b.to_string())).unwrap();
        let mut fields: Vec<String> = body.split(':').map(String::from).collect();
        for (index, number) in changes {
            let field = index.get_mut(&mut fields);
            let rest = field.trim_start_matches(|c: char| c.is_ascii_digit());
            if rest.len() < field.len() {
                *field = format!("{number}{rest}");
            }
        }
        let mut analysis = Analysis::with_timeline();
        let flaws = read(format!("{header}\n{}", fields.join(":")).as_bytes(), |event| drop(analysis.push(event)));
        let report = analysis.finish(&flaws.unwrap());
        prop_assert!(render::text(&report).contains("traced for"));
        prop_assert!(render::html(&report).is_ok_and(|page| page.contains("<h1>")));
        prop_assert!(render::patch(&report, "file").json.ends_with('\n'));
    }

    #[test]
    fn noise_is_refused(bytes in prop::collection::vec(any::<u8>(), 0..2000)) {
        prop_assert!(read_all(&bytes).is_err());
    }
}

#[test]
fn a_long_capture_keeps_its_order_and_stops_at_a_second_header() {
    let header = story().remove(0);
    let gone = (0..40_000).map(|at| Event::Gone {
        at: Time(at),
        cgroup: CgroupId(1),
    });
    let events = Vec::from_iter([header].into_iter().chain(gone));
    let text = lines(&events).join("\n") + "\n";
    for (copies, second_header) in [(1, None), (2, Some(40_002))] {
        let (found, flaws) = read_all(text.repeat(copies).as_bytes()).unwrap();
        assert!(found == events);
        assert_eq!(flaws.second_header, second_header);
    }
}

#[test]
fn what_is_written_reads_back_and_shows_any_line_that_is_missing() {
    let (mut numbering, mut bytes) = (Numbering::default(), Vec::new());
    for event in story() {
        numbering.append(&event, &mut bytes).unwrap();
    }
    assert_eq!(read_all(&bytes).unwrap(), (story(), Flaws::default()));
    let lines = Vec::from_iter(bytes.split_inclusive(|byte| *byte == b'\n'));
    for gone in 1..lines.len() - 1 {
        let rest = [&lines[..gone], &lines[gone + 1..]].concat().concat();
        let (_, flaws) = read_all(&rest).unwrap();
        assert_eq!(flaws.out_of_turn.first_line, gone as u64 + 1);
    }
}

#[test]
fn bad_lines_are_counted_and_the_rest_is_read() {
    let mut lines = lines(&story());
    lines.insert(2, "x".repeat(MAX_LINE_BYTES + 1));
    lines.insert(3, r#"{"type":"window","cgr"#.into());
    lines.insert(4, r#"{"type":"from_the_future","a":1}"#.into());
    lines.insert(0, "Tracing shop/api".into());
    let (mut events, flaws) = read_all(lines.join("\r\n").as_bytes()).unwrap();
    assert_eq!(events.remove(2), Event::Unknown);
    assert_eq!(events, story());
    assert_eq!(
        [
            flaws.foreign,
            flaws.too_long,
            flaws.damaged,
            flaws.not_understood
        ]
        .map(|it| it.first_line),
        [1, 4, 5, 6]
    );
}

#[test]
fn an_unknown_word_is_noted_and_puts_only_its_own_probe_in_doubt() {
    for field in ["state", "work", "anchor", "ending"] {
        let known = format!("\"{field}\":\"");
        let (events, flaws) =
            read_all(text().replacen(&known, &format!("{known}x"), 1).as_bytes()).unwrap();
        let probes = (1..).zip(events).filter_map(|(line, event)| match event {
            Event::Probe(probe) => Some((line, probe.lossy)),
            _ => None,
        });
        let (lines, in_doubt): (Vec<u64>, Vec<bool>) = probes.unzip();
        assert_eq!(in_doubt, [true, false], "{field}");
        let noted = flaws.not_understood;
        assert_eq!((noted.count, noted.first_line), (1, lines[0]), "{field}");
    }
}

#[test]
fn each_wrong_file_is_named_for_what_it_is() {
    let message = |text: &str| read_all(text.as_bytes()).unwrap_err().to_string();
    assert!(message(&text().replace(r#""format":2"#, r#""format":99"#)).contains("newer"));
    assert!(message("{\n  \"format\": 1,\n  \"lost_events\": 0\n}\n").contains("a report"));
    assert!(message("{\"kind\":\"Pod\"}\n").contains("not a throttletrace capture"));
    assert!(message("\n").contains("empty"));
    let unmarked = &encode(&text(), 2)[2..];
    assert!(
        read_all(unmarked)
            .unwrap_err()
            .to_string()
            .contains("UTF-16")
    );
}
