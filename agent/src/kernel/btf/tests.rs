use super::*;

const NAMES: &str = "\0top\0bit\0list\0next\0ON\0";
const PATHS: [&str; 4] = ["top.next", "top.list[2]", "top.list[3]", "top.bit"];

/// `struct top { int bit:1; union { int **next; }; int *const list[3]; }`, `enum { ON = 7 }`, and
/// a function that is also called `top`.
fn sample() -> Vec<u8> {
    let name = |name: &str| NAMES.find(name).unwrap() as u32;
    let info = |kind: u32, count: u32| kind << 24 | count;
    let types = [
        &[name("top"), info(kind::FUNCTION, 0), 2][..],
        &[0, info(kind::PROTOTYPE, 2), 3, 0, 3, 0, 3],
        &[0, info(kind::INT, 0), 4, 32],
        &[0, info(kind::POINTER, 0), 3],
        &[0, info(kind::POINTER, 0), 4],
        &[0, info(kind::TYPEDEF + 2, 0), 4],
        &[0, info(kind::ARRAY, 0), 0, 6, 3, 3],
        &[0, info(kind::UNION, 1), 8, name("next"), 5, 0],
        &[name("top"), 1 << 31 | info(kind::STRUCT, 3), 40],
        &[name("bit"), 3, 1 << 24, 0, 8, 64, name("list"), 7, 128],
        &[0, info(kind::ENUM, 1), 4, name("ON"), 7],
    ]
    .concat();
    let len = 4 * types.len() as u32;
    let header = [
        u32::from(MAGIC) | 1 << 16,
        24,
        0,
        len,
        len,
        NAMES.len() as u32,
    ];
    let words = header.into_iter().chain(types).flat_map(u32::to_ne_bytes);
    words.chain(NAMES.bytes()).collect()
}

#[test]
fn members_are_found_through_unions_and_arrays_but_not_past_them_or_in_bitfields() {
    let bytes = sample();
    let types = Types::parse(&bytes).unwrap();
    assert_eq!(
        PATHS.map(|path| types.offset(path)),
        [Some(8), Some(32), None, None]
    );
    assert_eq!(PATHS.map(|path| types.pointer_depth(path)), [2, 1, 0, 0]);
    assert_eq!(
        (types.enumerator("ON"), types.enumerator("O")),
        (Some(7), None)
    );
    assert_eq!(types.argument_count("top"), Some(2));
}

#[test]
fn a_cut_file_is_refused_and_no_damage_makes_it_hang() {
    let whole = sample();
    for at in 0..whole.len() {
        assert!(Types::parse(&whole[..at]).is_err(), "cut at {at}");
        for byte in (0..20).chain([0x80, 0xff]) {
            let mut damaged = whole.clone();
            damaged[at] = byte;
            if let Ok(types) = Types::parse(&damaged) {
                assert!(
                    PATHS
                        .iter()
                        .all(|path| types.pointer_depth(path) <= MAX_NESTING)
                );
            }
        }
    }
}
