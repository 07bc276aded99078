//! Lays `top` out. Everything fits 80 columns, and a wider terminal shows more.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Style, Stylize},
    text::{Line, Span},
    widgets::{Cell, Row, Table},
};

use super::screen::{Column, Screen};
use crate::{
    model::{
        Memory, ProcessRow, SuspectRow, format_size, format_size_change, printable, saturating_sum,
    },
    report::{abbreviate, percent, plural, shorten, size_or_dash},
};

const BAR_WIDTH: u16 = 8;

pub fn draw(frame: &mut Frame, screen: &mut Screen, has_colour: bool) {
    let [title, totals, body, status, keys] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Length(2),
        Constraint::Fill(1),
        Constraint::Length(1),
        Constraint::Length(1),
    ])
    .areas(frame.area());

    let mut heading = Line::from(vec![
        "memtrace top  ".bold().cyan(),
        printable(&screen.title).into_owned().into(),
    ]);
    if screen.is_paused {
        heading.extend(["  ".into(), " PAUSED ".reversed().yellow()]);
    }
    frame.render_widget(heading, title);
    let clock = screen.overview.time.to_zoned_datetime(jiff::tz::TimeZone::system());
    frame.render_widget(Line::from(clock.strftime("%H:%M:%S").to_string()).right_aligned(), title);
    if screen.opened.is_some() {
        draw_sites(frame, screen, totals, body);
    } else {
        draw_processes(frame, screen, totals, body);
    }
    frame.render_widget(status_line(screen, status.width.into()), status);
    frame.render_widget(key_line(screen), keys);
    if !has_colour {
        frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
    }
}

fn right(text: String) -> Cell<'static> {
    Line::from(text).right_aligned().into()
}

fn per_minute(bytes_per_hour: f64) -> String {
    // Less than a page a minute is noise.
    match (bytes_per_hour / 60.0) as i64 {
        -4095..4096 => "0".into(),
        bytes => format_size_change(bytes),
    }
}

fn suspect<'a>(screen: &'a Screen, process: &ProcessRow) -> Option<&'a SuspectRow> {
    screen.overview.suspects.iter().find(|suspect| suspect.pid == process.pid)
}

fn draw_processes(frame: &mut Frame, screen: &mut Screen, totals: Rect, body: Rect) {
    let processes = screen.processes();
    let sum = |name: &str, bytes: fn(&ProcessRow) -> Option<u64>| {
        let sum = processes.iter().filter_map(|row| bytes(row)).reduce(u64::saturating_add);
        sum.map(|bytes| format!(", {name} {}", format_size(bytes))).unwrap_or_default()
    };
    let summary = [
        plural(processes.len() as u64, "process"),
        sum("resident", |row| Some(row.resident_bytes)),
        sum("heap", |row| row.heap_bytes),
        sum("GPU", |row| row.gpu_bytes),
    ]
    .concat();
    frame.render_widget(Line::from(summary), totals);

    let titles = ["PID", "NAME", "RESIDENT", "HEAP", "GPU", "GROWTH/MIN"];
    let headings = Column::ALL.into_iter().zip(titles).map(|(column, title)| {
        let is_rising = matches!(column, Column::Pid | Column::Name) != screen.is_reversed;
        let arrow = if column != screen.sort {
            ""
        } else if is_rising {
            "▲"
        } else {
            "▼"
        };
        match column {
            Column::Name => format!("{title}{arrow}").into(),
            _ => right(format!("{arrow}{title}")),
        }
    });
    let headings: Vec<_> = headings.chain([" TRACING".into(), "UNIT".into()]).collect();
    let rows = processes.iter().map(|process| {
        let is_suspect = suspect(screen, process).is_some();
        let name = format!("{}{}", if is_suspect { "!" } else { "" }, printable(&process.comm));
        let row = Row::new([
            right(process.pid.to_string()),
            name.into(),
            right(format_size(process.resident_bytes)),
            right(size_or_dash(process.heap_bytes)),
            right(size_or_dash(process.gpu_bytes)),
            right(process.growth_bytes_per_hour.map_or("-".into(), per_minute)),
            format!(" {}", printable(&process.heap_level)).into(),
            printable(process.placement.unit.as_deref().unwrap_or("")).into_owned().into(),
        ]);
        if is_suspect { row.red() } else { row }
    });
    let mut widths = [7, 15, 10, 10, 10, 11, 11].map(Constraint::Length).to_vec();
    widths.extend((body.width >= 90).then_some(Constraint::Fill(1)));
    let table = Table::new(rows.collect::<Vec<_>>(), widths)
        .header(Row::new(headings).bold())
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, body, &mut screen.table);
}

fn draw_sites(frame: &mut Frame, screen: &mut Screen, totals: Rect, body: Rect) {
    let Some(opened) = &screen.opened else { return };
    let total = saturating_sum(opened.sites.iter().flatten().map(|row| row.live_bytes));
    let process = format!("{} ({})  ", printable(&opened.process.comm), opened.process.pid);
    let mut tabs = Line::from(process.bold());
    tabs.extend(Memory::ALL.map(|memory| match memory == opened.memory {
        true => format!(" {} {} ", memory.name(), format_size(total)).reversed(),
        false => format!(" {} ", memory.name()).dim(),
    }));
    frame.render_widget(tabs, totals);

    let widths = [10, 11, 5, BAR_WIDTH];
    let room = body.width.saturating_sub(widths.iter().map(|width| width + 1).sum());
    let rows = screen.sites().into_iter().map(|row| {
        let change = opened.change(row);
        Row::new([
            right(format_size(row.live_bytes)),
            right(if change == 0 { String::new() } else { format_size_change(change) }),
            right(percent(row.live_bytes, total)),
            bar(row.live_bytes as f64 / total.max(1) as f64).cyan().into(),
            shorten(&printable(&short_site(&row.site)), room.into()).into_owned().into(),
        ])
    });
    let mut rows: Vec<_> = rows.collect();
    if rows.is_empty() && opened.sites.is_some() {
        rows.push(Row::new(["", "", "", "", "nothing here: m shows another kind"]).dim());
    }
    let (live, change) =
        if opened.by_change { ("LIVE", "▼CHANGE") } else { ("▼LIVE", "CHANGE") };
    let site = if opened.memory == Memory::Resident { "FIRST TOUCHED BY" } else { "SITE" };
    let headings =
        [right(live.into()), right(change.into()), "SHARE".into(), "".into(), site.into()];
    let table =
        Table::new(rows, widths.map(Constraint::Length).into_iter().chain([Constraint::Fill(1)]))
            .header(Row::new(headings).bold())
            .row_highlight_style(Style::new().bold().underlined());
    if let Some(opened) = &mut screen.opened {
        frame.render_stateful_widget(table, body, &mut opened.table);
    }
}

/// `load (/srv/app/job.py:3)` becomes `load (job.py:3)`, and a native name loses its generics.
fn short_site(site: &str) -> String {
    match (site.split_once(" (/"), site.rsplit_once('/')) {
        (Some((name, _)), Some((_, file))) => format!("{name} ({file}"),
        _ => abbreviate(site).into(),
    }
}

fn bar(part: f64) -> String {
    let eighths = (part * f64::from(BAR_WIDTH) * 8.0).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// The most urgent thing to say.
fn status_line(screen: &Screen, width: usize) -> Line<'static> {
    let line = |text: &str| Line::from(shorten(&printable(text), width).into_owned());
    let selected_site = screen.opened.as_ref().and_then(|opened| {
        screen.sites().get(opened.table.selected().filter(|&at| at > 0)?).copied()
    });
    if let Some(failure) = &screen.failure {
        line(failure).red()
    } else if let Some(row) = selected_site {
        line(&row.site).dim()
    } else if let Some(suspect) = screen.selected().and_then(|process| suspect(screen, process)) {
        let rate = format_size(suspect.bytes_per_hour as u64);
        line(&format!("! leak suspect, {rate} an hour: {}", short_site(&suspect.site))).red()
    } else {
        let warning = screen.overview.warnings.first().map_or("", String::as_str);
        Line::from(printable(warning).into_owned()).yellow()
    }
}

fn key_line(screen: &Screen) -> Line<'static> {
    if screen.is_typing {
        return Line::from(format!(
            "filter: {}█  Enter keeps it, Esc clears it",
            printable(&screen.filter)
        ));
    }
    let filter = match screen.filter.is_empty() {
        true => "filter".into(),
        false => format!("filter: {}", printable(&screen.filter)),
    };
    let pause = if screen.is_paused { "go on" } else { "pause" };
    let first = match screen.opened {
        Some(_) => [("Esc", "back"), ("m", "memory"), ("s", "sort")],
        None => [("Enter", "sites"), ("s", "sort"), ("r", "reverse")],
    };
    let keys = first.into_iter().chain([("/", &*filter), ("p", pause), ("q", "quit")]);
    let spans = keys
        .flat_map(|(key, action)| [Span::from(key).bold().cyan(), format!(" {action}   ").into()]);
    spans.collect()
}
