//! report.html, driven in a real browser.

use std::process::Command;

use memtrace_tests::browser::{Browser, key};
use memtrace_tests::*;

use super::{Phases, odd_names, phases};

fn has(texts: &[String], start: &str) -> bool {
    texts.iter().any(|text| text.starts_with(start))
}

fn row(browser: &Browser, table: &str, text: &str) -> String {
    let rows = browser.texts(&format!("{table} tbody tr"));
    rows.iter()
        .find(|row| row.contains(text))
        .unwrap_or_else(|| panic!("no {text} in {rows:#?}"))
        .clone()
}

/// One browser serves them all, because starting it takes longer than they do.
#[test]
fn the_page_works_in_a_browser() {
    let browser = Browser::start();
    let traced = phases(8);
    it_opens_with_the_answer(&browser, &traced);
    the_flame_graph_zooms_searches_and_inverts(&browser, &traced);
    a_range_of_the_timeline_shows_that_part(&browser, &traced);
    it_compares_two_moments(&browser, &traced);
    each_process_has_its_own_peak(&browser);
    odd_names_stay_text(&browser);
    browser.assert_no_errors();
}

fn it_opens_with_the_answer(browser: &Browser, Phases { capture, .. }: &Phases) {
    browser.open(&capture.folder().join("report.html"), "");
    let headline = browser.text("h1");
    assert!(headline.starts_with("Heap peaked at 7"), "{headline}");
    assert!(
        headline.contains("held by phases.py:13 (6") && headline.contains("phases.py:9 (3"),
        "{headline}"
    );
    assert_eq!(
        row(browser, "#sources", "(48 * MIB)"),
        "48.0 MiB 48.0 MiB 13 return b\"x\" * (48 * MIB)"
    );

    assert!(browser.texts("#sites tbody tr")[0].contains("join (phases.py:13)"));
    browser.click("#sites th button", "Site");
    let names = browser.texts("#sites tbody button");
    let position = |name| names.iter().position(|text| text.starts_with(name)).unwrap();
    assert!(position("join") < position("leak") && position("leak") < position("load"));

    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let first_theme = background();
    browser.click("#theme", "");
    assert_ne!(background(), first_theme);
    browser.click("#memory button", "Resident");
    assert!(browser.text("h1").contains("first touched by phases.py:13"));

    let private = capture.folder().join("private.html");
    capture.report(&["--no-source", "-o", private.to_str().unwrap()]);
    assert!(!std::fs::read_to_string(private).unwrap().contains("48 * MIB"));
}

fn the_flame_graph_zooms_searches_and_inverts(browser: &Browser, Phases { capture, .. }: &Phases) {
    let page = capture.folder().join("report.html");
    browser.open(&page, "");
    let boxes = || browser.texts(".box");
    assert!(has(&boxes(), "join") && has(&boxes(), "load") && !has(&boxes(), "leak"));
    browser.click("#view button", "Allocated");
    assert!(has(&boxes(), "leak"));
    browser.click(".box", "load (");
    assert!(has(&boxes(), "load") && !has(&boxes(), "join"));

    let (zoomed, address) = (boxes(), browser.evaluate("location.hash"));
    browser.open(&page, address.as_str().unwrap());
    assert_eq!(boxes(), zoomed);

    browser.type_into("#flame", &key::ESCAPE.to_string());
    assert!(has(&boxes(), "join"));
    eventually("the keyboard to reach the widest leaf", || {
        browser.type_into("#flame", &key::DOWN.to_string());
        browser.text("#frame").ends_with("join (phases.py:13)").then_some(())
    });
    browser.type_into("#flame", &key::ENTER.to_string());
    assert!(has(&boxes(), "join") && !has(&boxes(), "load"));

    browser.click("#inverted", "");
    assert!(boxes()[1].starts_with("join (phases.py:13)"));
    browser.type_into("#flame", "/^leak");
    assert!(browser.text("#matched").starts_with("Search matches 8.0 MiB"));
    assert!(browser.text(".box.match").starts_with("leak (phases.py:17) return"));
    assert_eq!(browser.texts("#sites tbody tr").len(), 1);
}

fn a_range_of_the_timeline_shows_that_part(browser: &Browser, Phases { capture, times }: &Phases) {
    browser.open(&capture.folder().join("report.html"), "");
    let legend = browser.texts("#legend li");
    for (name, size) in [("join", "48.0 MiB"), ("load", "24.0 MiB"), ("resident", "MiB")] {
        assert!(
            legend.iter().any(|entry| entry.starts_with(name) && entry.ends_with(size)),
            "{legend:?}"
        );
    }
    browser.drag("#chart", -100, 100);
    assert!(browser.evaluate("location.hash").as_str().unwrap().contains("from="));

    for (input, time) in [("#from", &times[1]), ("#to", &times[2])] {
        let line = capture.report(&["--format", "ndjson", "--at", time]);
        let seconds =
            serde_json::from_str::<serde_json::Value>(&line).unwrap()["offset_seconds"].as_f64();
        browser.evaluate(&format!("document.querySelector('{input}').value = ''"));
        browser.type_into(input, &format!("{:.6}{}", seconds.unwrap() + 1e-6, key::ENTER));
    }
    assert!(browser.text("#range").contains("What grew most: leak (phases.py:17) +8.0 MiB"));
    assert!(row(browser, "#sites", "join (").contains("48.0 MiB 0 B -48.0 MiB"));

    browser.click("#series button", "Functions");
    browser.type_into("#search", "^(join|load) ");
    assert_eq!(browser.texts("#legend .name").len(), 2);
    assert!(has(&browser.texts("#legend li"), "join (phases.py) 48.0 MiB"));
}

fn it_compares_two_moments(browser: &Browser, Phases { capture, times }: &Phases) {
    let page = capture.folder().join("diff.html");
    let mut diff = memtrace(&["diff", "--from", &times[1], "--to", &times[2], "-o"]);
    finish(diff.arg(&page).arg(capture.folder())).success();
    browser.open(&page, "");
    assert!(browser.text("h1").starts_with("Heap went from 7"));
    assert!(browser.texts("#sites tbody tr")[0].contains("-48.0 MiB 48.0 MiB 0 B join"));
    assert!(row(browser, "#sites", "leak (").contains("+8.0 MiB 0 B 8.0 MiB"));
    assert!(has(&browser.texts(".box"), "leak"));
}

fn each_process_has_its_own_peak(browser: &Browser) {
    let mut in_turn = shell("printf '\\n\\n' | \"$1\"; printf '\\n' | \"$1\"; true");
    let in_turn: &Command = in_turn.arg(workload("stepped_leak.c", &[]));
    let capture = run(&[], in_turn);
    browser.open(&capture.folder().join("report.html"), "");
    assert!(row(browser, "#sites", "leak_block").contains("% 32.0 MiB"));
    let smaller = browser.texts("#process option")[2].clone();
    browser.click("#process option", &smaller);
    assert!(row(browser, "#sites", "leak_block").contains("% 16.0 MiB"));
}

fn odd_names_stay_text(browser: &Browser) {
    browser.open(&odd_names().folder().join("report.html"), "");
    assert!(browser.text("#sites").contains("</script><img src=x onerror="));
    assert!(browser.text("#sources").contains("<b id=\"obeyed\">"));
    assert!(browser.text("#subject").starts_with("# <i>,"));
    assert!(browser.evaluate("window.obeyed ?? document.querySelector('img, i')").is_null());
}
