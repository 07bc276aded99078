//! The reference and the command line agree.

use std::collections::BTreeSet;
use std::fs;

use memtrace_tests::*;

fn long_options(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| word.starts_with("--") && !word.ends_with('-')).collect()
}

#[test]
fn the_reference_has_every_command_and_option_and_no_other() {
    let reference = fs::read_to_string(setup::workspace().join("docs/commands.md")).unwrap();
    let overview = finish(&mut memtrace(&["-h"])).success().stdout;
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    let entries =
        listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let mut help = overview.clone();
    for command in entries.filter_map(|line| line.split_whitespace().next()) {
        if command != "help" {
            assert!(reference.contains(&format!("`{command}")), "{command} is missing");
            help += &finish(&mut memtrace(&[command, "-h"])).success().stdout;
        }
    }
    assert_eq!(long_options(&reference), long_options(&help));
}
