//! Tables and wrapped text for a terminal.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::{format_size, printable};

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub colour: bool,
    /// The terminal's columns. Without a terminal nothing is cut or wrapped.
    pub width: Option<usize>,
}

impl Style {
    pub fn bold(self, text: &str) -> String {
        self.paint("1", text)
    }

    pub fn dim(self, text: &str) -> String {
        self.paint("2", text)
    }

    pub fn yellow(self, text: &str) -> String {
        self.paint("33", text)
    }

    fn paint(self, code: &str, text: &str) -> String {
        if self.colour && !text.is_empty() {
            format!("\x1b[{code}m{text}\x1b[0m")
        } else {
            text.into()
        }
    }

    /// Breaks a paragraph between words.
    pub fn wrap(self, text: &str) -> String {
        let limit = self.width.map_or(usize::MAX, |width| width.min(100));
        let mut wrapped = String::new();
        let mut column = 0;
        for word in printable(text).split(' ') {
            if column > 0 {
                let fits = column + 1 + word.width() <= limit;
                wrapped.push(if fits { ' ' } else { '\n' });
                column = if fits { column + 1 } else { 0 };
            }
            wrapped.push_str(word);
            column += word.width();
        }
        wrapped
    }
}

/// Figures, aligned right, and after them a name with an optional detail.
pub struct Table {
    rows: Vec<(Vec<String>, String, String)>,
}

impl Table {
    pub fn new(figures: &[impl AsRef<str>], name: &str) -> Self {
        let figures = figures.iter().map(|heading| heading.as_ref().into()).collect();
        Self { rows: vec![(figures, name.into(), String::new())] }
    }

    pub fn row(&mut self, figures: Vec<String>, name: &str, detail: &str) {
        self.rows.push((figures, printable(name).into(), printable(detail).into()));
    }

    pub fn render(&self, style: Style) -> String {
        let widths: Vec<_> = (0..self.rows[0].0.len())
            .map(|column| self.rows.iter().map(|row| row.0[column].width()).max().unwrap_or(0))
            .collect();
        let used: usize = widths.iter().map(|width| width + 2).sum::<usize>() + 2;
        let room = style.width.map_or(usize::MAX, |width| width.saturating_sub(used).max(20));
        let mut text = String::new();
        for (index, (figures, name, detail)) in self.rows.iter().enumerate() {
            let mut line = String::new();
            for (figure, width) in figures.iter().zip(&widths) {
                line += &format!("  {figure:>width$}");
            }
            let name = shorten(name, room);
            line += &format!("  {name}");
            let room = room.saturating_sub(name.width() + 2);
            if !detail.is_empty() && room >= detail.width().min(16) {
                line += &format!("  {}", style.dim(&cut(detail, room)));
            }
            let line = line.trim_end();
            text += &if index == 0 { style.dim(line) } else { line.into() };
            text.push('\n');
        }
        text
    }
}

/// Fits a name in `width` columns. The end of a qualified name says most, so the middle goes.
pub fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let head: String = fitting(text.chars(), width.saturating_sub(1) / 3).into_iter().collect();
    let tail = fitting(text.chars().rev(), width.saturating_sub(head.width() + 1));
    format!("{head}…{}", tail.iter().rev().collect::<String>()).into()
}

fn cut(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    fitting(text.chars(), width.saturating_sub(1)).into_iter().chain(['…']).collect()
}

fn fitting(chars: impl Iterator<Item = char>, width: usize) -> Vec<char> {
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    chars.take_while(fits).collect()
}

/// A size, or a dash where it was not measured.
pub fn size_or_dash(bytes: Option<u64>) -> String {
    bytes.map_or("-".into(), format_size)
}

pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        share if part > 0 && share < 0.5 => "<1%".into(),
        share => format!("{share:.0}%"),
    }
}

/// `1,234,567`.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

pub fn plural(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number))
}
