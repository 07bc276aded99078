use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const SHIPPED: &str = include_str!("../../../deploy/memtrace.toml");

#[test]
fn the_shipped_file_shows_the_defaults() {
    let is_setting = |rest: &&str| rest.starts_with(|c: char| c.is_ascii_lowercase());
    let uncommented: Vec<_> = SHIPPED
        .lines()
        .map(|line| line.strip_prefix('#').filter(is_setting).unwrap_or(line))
        .collect();
    assert_eq!(Config::parse(&uncommented.join("\n")), Ok(Config::default()));
    assert_eq!(Config::parse(SHIPPED), Ok(Config::default()));
}

#[test]
fn values_read_as_people_type_them() {
    let text = "interval = 5\n[exclude]\nnames = 'sshd'\nusers = ['root', 7]\n\
                [heap]\nmode = 'OFF'\nbudget = '0.5 %'\nsample_interval = '1 mb'\n\
                [http]\nlisten = 'localhost:1'";
    let config = Config::parse(text).unwrap();
    assert_eq!(config.interval, Duration::from_secs(5));
    assert_eq!((config.exclude.names, config.exclude.users), (vec!["sshd".into()], vec![0, 7]));
    assert_eq!((config.heap.mode, config.heap.budget), (HeapPolicy::Off, 0.005));
    assert_eq!(config.heap.sample_interval, 1_000_000);
    assert_eq!(config.http.listen.to_string(), "127.0.0.1:1");
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (table, setting, named) in [
        ("heap", "budgte = '2%'", "budgte"),
        ("heap", "budget = 2", "\"2%\""),
        ("heap", "max_processes = -1", "'-1'"),
        ("heap", "mode = 'on'", "auto, all or off"),
        ("history", "max_size = 512", "too small"),
        ("history", "max_age = '1 fortnight'", "fortnight"),
        ("history", "interval = 0", "too short"),
        ("history", "max_size = 1GB", "quote"),
        ("exclude", "users = ['no such user']", "no such user"),
        ("exclude", "cgroups = ['']", "empty"),
        ("http", "listen = 'everywhere'", "everywhere"),
        ("http", "token_file = '/dev/null'", "one word"),
        ("http", "token_file = '/dev/zero'", "larger than"),
    ] {
        let problem = Config::parse(&format!("# é\n[{table}]\n\n{setting}\n")).unwrap_err();
        assert!(problem.starts_with("line 4: ") && problem.contains(named), "{problem}");
    }
}

#[test]
fn files_read_as_editors_save_them() {
    let text = "# café\n[exclude]\nnames = ['é']\n";
    let windows = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{windows}");
    for bytes in [
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.chars().map(|c| c as u8).collect(),
        text.replace('\n', "\r").into_bytes(),
        text.replace(' ', "\u{a0}").into_bytes(),
    ] {
        assert_eq!(text::decode(&bytes), text);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn damage_is_reported_no_earlier_than_where_it_is(
        at in 0..SHIPPED.len(),
        junk in prop::collection::vec(b'!'..=255, 1..6),
    ) {
        let mut bytes = SHIPPED.as_bytes().to_vec();
        bytes.splice(at..at, junk);
        if let Err(problem) = Config::parse(&text::decode(&bytes)) {
            let line: usize = problem["line ".len()..problem.find(':').unwrap()].parse().unwrap();
            prop_assert!(line > SHIPPED[..at].matches('\n').count(), "{problem}");
        }
    }
}
