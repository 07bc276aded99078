//! What `top` shows, and how keys and new figures change it.

use std::{cmp::Reverse, collections::VecDeque};

use jiff::{SignedDuration, Timestamp};
use ratatui::{
    crossterm::event::{KeyCode, KeyEvent, KeyModifiers},
    widgets::TableState,
};
use rustc_hash::FxHashMap;

use super::feed::{Subject, Update};
use crate::model::{Memory, Overview, ProcessRow, SiteRow};

/// Where the source gives no growth, it is measured over this long.
const GROWTH_SPAN: SignedDuration = SignedDuration::from_secs(30);
const PAGE_ROWS: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Pid,
    Name,
    Resident,
    Heap,
    Gpu,
    Growth,
}

impl Column {
    pub const ALL: [Self; 6] =
        [Self::Pid, Self::Name, Self::Resident, Self::Heap, Self::Gpu, Self::Growth];
}

pub struct Screen {
    pub title: String,
    pub overview: Overview,
    pub failure: Option<String>,
    pub sort: Column,
    pub is_reversed: bool,
    pub filter: String,
    pub is_typing: bool,
    pub is_paused: bool,
    pub is_done: bool,
    pub table: TableState,
    /// The process whose sites are open.
    pub opened: Option<Opened>,
    /// Once the user has moved, the cursor stays with its process as the order changes.
    followed: Option<u32>,
    history: FxHashMap<u32, VecDeque<(Timestamp, u64)>>,
}

pub struct Opened {
    pub process: ProcessRow,
    pub memory: Memory,
    /// `None` until they arrive.
    pub sites: Option<Vec<SiteRow>>,
    pub by_change: bool,
    pub table: TableState,
    filter_outside: String,
    first_bytes: FxHashMap<String, u64>,
}

impl Opened {
    /// Since these sites were opened.
    pub fn change(&self, row: &SiteRow) -> i64 {
        let first = self.first_bytes.get(&row.site).copied().unwrap_or(0);
        row.live_bytes.cast_signed().saturating_sub(first.cast_signed())
    }
}

impl Screen {
    pub fn new(title: String, overview: Overview) -> Self {
        let mut screen = Self {
            title,
            overview: Overview::default(),
            failure: None,
            sort: Column::Resident,
            is_reversed: false,
            filter: String::new(),
            is_typing: false,
            is_paused: false,
            is_done: false,
            table: TableState::new().with_selected(0),
            opened: None,
            followed: None,
            history: FxHashMap::default(),
        };
        screen.receive(Update::Overview(overview));
        screen
    }

    pub fn wanted_sites(&self) -> Option<Subject> {
        self.opened
            .as_ref()
            .map(|opened| Subject { pid: opened.process.pid, memory: opened.memory })
    }

    pub fn receive(&mut self, update: Update) {
        match update {
            Update::Failure(text) => self.failure = Some(text),
            Update::Overview(_) if self.is_paused => {}
            Update::Overview(mut overview) => {
                self.measure_growth(&mut overview);
                if let Some(opened) = &mut self.opened
                    && let Some(row) =
                        overview.processes.iter().find(|row| row.pid == opened.process.pid)
                {
                    opened.process = row.clone();
                }
                (self.overview, self.failure) = (overview, None);
                self.keep_cursor();
            }
            Update::Sites(subject, sites) => {
                let is_wanted = self.wanted_sites() == Some(subject);
                let Some(opened) = self.opened.as_mut().filter(|_| is_wanted) else { return };
                if opened.sites.is_none() {
                    opened.first_bytes =
                        sites.iter().map(|row| (row.site.clone(), row.live_bytes)).collect();
                } else if self.is_paused {
                    return;
                }
                opened.sites = Some(sites);
            }
        }
    }

    fn measure_growth(&mut self, overview: &mut Overview) {
        let now = overview.time;
        let mut earlier = std::mem::take(&mut self.history);
        for row in overview.processes.iter_mut().filter(|row| row.growth_bytes_per_hour.is_none()) {
            let mut levels = earlier.remove(&row.pid).unwrap_or_default();
            levels.retain(|(time, _)| *time < now && now.duration_since(*time) <= GROWTH_SPAN);
            row.growth_bytes_per_hour = levels.front().map(|&(time, bytes)| {
                let hours = now.duration_since(time).as_secs_f64() / 3600.0;
                (row.resident_bytes as f64 - bytes as f64) / hours
            });
            levels.push_back((now, row.resident_bytes));
            self.history.insert(row.pid, levels);
        }
    }

    fn passes_filter(&self, text: &str) -> bool {
        text.to_lowercase().contains(&self.filter.to_lowercase())
    }

    pub fn processes(&self) -> Vec<&ProcessRow> {
        let mut rows: Vec<_> = self.overview.processes.iter().collect();
        rows.retain(|row| {
            let unit = row.placement.unit.as_deref().unwrap_or("");
            self.passes_filter(&format!("{} {} {unit}", row.pid, row.comm))
        });
        match self.sort {
            Column::Pid => rows.sort_by_key(|row| row.pid),
            Column::Name => rows.sort_by_key(|row| row.comm.to_lowercase()),
            Column::Resident => rows.sort_by_key(|row| Reverse(row.resident_bytes)),
            Column::Heap => rows.sort_by_key(|row| Reverse(row.heap_bytes)),
            Column::Gpu => rows.sort_by_key(|row| Reverse(row.gpu_bytes)),
            Column::Growth => {
                rows.sort_by_key(|row| Reverse(row.growth_bytes_per_hour.unwrap_or(0.0) as i64))
            }
        }
        if self.is_reversed {
            rows.reverse();
        }
        rows
    }

    pub fn sites(&self) -> Vec<&SiteRow> {
        let Some(opened) = &self.opened else { return Vec::new() };
        let mut rows: Vec<_> = opened.sites.iter().flatten().collect();
        rows.retain(|row| self.passes_filter(&row.site));
        if opened.by_change {
            rows.sort_by_key(|row| Reverse(opened.change(row)));
        }
        rows
    }

    pub fn selected(&self) -> Option<&ProcessRow> {
        match &self.opened {
            Some(opened) => Some(&opened.process),
            None => self.processes().get(self.table.selected().unwrap_or(0)).copied(),
        }
    }

    fn keep_cursor(&mut self) {
        if self.opened.is_none() {
            let rows = self.processes();
            let followed = rows.iter().position(|row| Some(row.pid) == self.followed);
            let same_place = self.table.selected().unwrap_or(0).min(rows.len().saturating_sub(1));
            self.table.select(Some(followed.unwrap_or(same_place)));
        }
    }

    pub fn press(&mut self, key: KeyEvent) {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                self.is_done = true
            }
            KeyCode::Char(character) if self.is_typing => self.filter.push(character),
            KeyCode::Backspace if self.is_typing => drop(self.filter.pop()),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Esc if self.is_typing || !self.filter.is_empty() => {
                self.is_typing = false;
                self.filter.clear();
            }
            KeyCode::Char('q') => self.is_done = true,
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('p' | ' ') => self.is_paused = !self.is_paused,
            KeyCode::Char('s') => match &mut self.opened {
                Some(opened) => opened.by_change = !opened.by_change,
                None => self.sort = Column::ALL[(self.sort as usize + 1) % Column::ALL.len()],
            },
            KeyCode::Char('r') => self.is_reversed = !self.is_reversed,
            KeyCode::Char('m') | KeyCode::Tab => {
                if let Some(opened) = &mut self.opened {
                    opened.memory = Memory::ALL[(opened.memory as usize + 1) % Memory::ALL.len()];
                    opened.sites = None;
                }
            }
            KeyCode::Enter | KeyCode::Right if self.opened.is_none() => self.open(),
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => {
                if let Some(opened) = self.opened.take() {
                    self.filter = opened.filter_outside;
                }
            }
            KeyCode::Up | KeyCode::Char('k') => self.move_cursor(|at| at.saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => self.move_cursor(|at| at + 1),
            KeyCode::PageUp => self.move_cursor(|at| at.saturating_sub(PAGE_ROWS)),
            KeyCode::PageDown => self.move_cursor(|at| at + PAGE_ROWS),
            KeyCode::Home => self.move_cursor(|_| 0),
            KeyCode::End => self.move_cursor(|_| usize::MAX),
            _ => {}
        }
        self.keep_cursor();
    }

    fn open(&mut self) {
        let Some(process) = self.selected().cloned() else { return };
        self.followed = Some(process.pid);
        // A heap that explains little of the process is no place to start.
        let has_heap = process.heap_bytes.is_some_and(|heap| heap >= process.resident_bytes / 4);
        self.opened = Some(Opened {
            memory: if has_heap { Memory::Heap } else { Memory::Resident },
            process,
            sites: None,
            by_change: false,
            table: TableState::new().with_selected(0),
            filter_outside: std::mem::take(&mut self.filter),
            first_bytes: FxHashMap::default(),
        });
    }

    fn move_cursor(&mut self, step: impl Fn(usize) -> usize) {
        let rows = if self.opened.is_some() { self.sites().len() } else { self.processes().len() };
        let table = self.opened.as_mut().map_or(&mut self.table, |opened| &mut opened.table);
        table.select(Some(step(table.selected().unwrap_or(0)).min(rows.saturating_sub(1))));
        self.followed = self.selected().map(|row| row.pid);
    }
}
