use super::*;
use throttletrace_core::event::{Event, Header};

const BYTES: u64 = 2000;

fn room_for(files: u64) -> Bounds {
    Bounds {
        bytes: files * BYTES,
        age: Duration::from_secs(3600),
    }
}

fn save_at(store: &mut Store, pod: &str, trigger: Trigger, time: SystemTime) -> Result<PathBuf> {
    let mut incident = Incident {
        time: humantime::format_rfc3339_micros(time).to_string(),
        trigger,
        namespace: Some("shop".into()),
        pod: Some(pod.into()),
        ..Incident::default()
    };
    store.admit(&mut incident);
    let header = Event::Header(Box::new(Header {
        tool: "throttletrace".into(),
        wall: incident.time.clone(),
        incident: Some(incident.clone()),
        ..Header::default()
    }));
    let text = format!(
        "{:1$}\n",
        serde_json::to_string(&header)?,
        BYTES as usize - 1
    );
    store.write(&incident, BYTES, |out| out.write_all(text.as_bytes()))
}

fn save(store: &mut Store, pod: &str, trigger: Trigger) -> Result<PathBuf> {
    save_at(store, pod, trigger, SystemTime::now())
}

fn count(dir: &Path) -> usize {
    fs::read_dir(dir).unwrap().count()
}

#[test]
fn a_crash_loop_pushes_out_only_its_own_repeats() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path(), room_for(3)).unwrap();
    let other = save(&mut store, "db-0", Trigger::Restart).unwrap();
    let first = save(&mut store, "api-7d9c-x2k4z", Trigger::Restart).unwrap();
    for pod in ["api-7d9c-x2k4z", "api-7d9c-bbbbb", "api-7d9c-ccccc"] {
        // It also holds across the recorder's own restarts.
        drop(store);
        store = Store::open(dir.path(), room_for(3)).unwrap();
        assert!(save(&mut store, pod, Trigger::Restart).unwrap().exists());
    }
    assert!(other.exists() && first.exists());
    assert_eq!(count(dir.path()), 3);
}

#[test]
fn among_first_incidents_the_oldest_gives_way_but_not_to_less() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path(), room_for(2)).unwrap();
    let saved = ["a", "b", "c"].map(|pod| save(&mut store, pod, Trigger::Restart).unwrap());
    assert!(save(&mut store, "c", Trigger::Restart).is_err());
    assert!(save(&mut store, "d", Trigger::Signal).is_err());
    assert_eq!(saved.map(|path| path.exists()), [false, true, true]);
}

#[test]
fn copies_and_other_files_are_never_deleted() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path(), room_for(2)).unwrap();
    let [own, replaced] = ["a", "b"].map(|pod| save(&mut store, pod, Trigger::Restart).unwrap());
    fs::copy(&own, dir.path().join("keep.jsonl")).unwrap();
    fs::write(&replaced, "mine").unwrap();
    store.bounds.age = Duration::ZERO;
    store.tidy();
    assert!(!own.exists() && replaced.exists());
    assert_eq!(count(dir.path()), 2);
}

#[test]
fn a_step_of_the_clock_ages_nothing_while_it_runs() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path(), room_for(9)).unwrap();
    let saved = save_at(&mut store, "a", Trigger::Restart, SystemTime::UNIX_EPOCH).unwrap();
    let again = save_at(&mut store, "a", Trigger::Restart, SystemTime::UNIX_EPOCH).unwrap();
    store.tidy();
    assert!(saved != again && saved.exists() && again.exists());
    drop(store);
    Store::open(dir.path(), room_for(9)).unwrap();
    assert_eq!(count(dir.path()), 0);
}

#[test]
fn a_failed_write_leaves_nothing_and_costs_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path(), room_for(1)).unwrap();
    let saved = save(&mut store, "a", Trigger::Restart).unwrap();
    let incident = Incident {
        file: "b.jsonl".into(),
        trigger: Trigger::Restart,
        ..Incident::default()
    };
    assert!(
        store
            .write(&incident, BYTES, |_| Err(ErrorKind::StorageFull.into()))
            .is_err()
    );
    assert!(saved.exists());
    assert_eq!(count(dir.path()), 1);
}

#[test]
fn a_name_cannot_lead_out_of_the_folder() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path(), room_for(1)).unwrap();
    let saved = save(&mut store, "../../\u{1b}x", Trigger::Restart).unwrap();
    assert_eq!(saved.parent(), Some(dir.path()));
    assert!(saved.to_string_lossy().ends_with("Z_shop_..-..--x.jsonl"));
}
