//! pprof's gzipped protocol buffer, with the four standard heap types.

use std::{cmp::Reverse, io::Write, sync::Arc};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rustc_hash::FxHashMap;

use super::{
    Options, View,
    call_tree::visible_frames,
    notes,
    selection::{Row, Selection},
    summary::offset,
};
use crate::model::{Frame, HeapMode, printable};

/// Pyroscope's default limits are 16,000 samples, 4 MiB unpacked and 1,000 frames a stack.
const MAX_SAMPLES: usize = 15_000;
const MAX_BYTES: usize = 3_500_000;
const MAX_DEPTH: usize = 999;

/// The messages of google/pprof's profile.proto, with the fields used here.
mod proto {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = "1")]
        pub sample_type: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")]
        pub sample: Vec<Sample>,
        #[prost(message, repeated, tag = "3")]
        pub mapping: Vec<Mapping>,
        #[prost(message, repeated, tag = "4")]
        pub location: Vec<Location>,
        #[prost(message, repeated, tag = "5")]
        pub function: Vec<Function>,
        #[prost(string, repeated, tag = "6")]
        pub string_table: Vec<String>,
        #[prost(int64, tag = "9")]
        pub time_nanos: i64,
        #[prost(int64, tag = "10")]
        pub duration_nanos: i64,
        #[prost(message, optional, tag = "11")]
        pub period_type: Option<ValueType>,
        #[prost(int64, tag = "12")]
        pub period: i64,
        #[prost(int64, repeated, tag = "13")]
        pub comment: Vec<i64>,
        #[prost(int64, tag = "14")]
        pub default_sample_type: i64,
    }

    #[derive(Message)]
    pub struct ValueType {
        #[prost(int64, tag = "1")]
        pub name: i64,
        #[prost(int64, tag = "2")]
        pub unit: i64,
    }

    #[derive(Message)]
    pub struct Sample {
        /// The leaf comes first.
        #[prost(uint64, repeated, tag = "1")]
        pub location_id: Vec<u64>,
        #[prost(int64, repeated, tag = "2")]
        pub value: Vec<i64>,
    }

    #[derive(Message)]
    pub struct Mapping {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        /// Without this, pprof would try to find the names itself.
        #[prost(bool, tag = "7")]
        pub has_functions: bool,
    }

    #[derive(Message)]
    pub struct Location {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub mapping_id: u64,
        #[prost(message, repeated, tag = "4")]
        pub line: Vec<Line>,
    }

    #[derive(Message)]
    pub struct Line {
        #[prost(uint64, tag = "1")]
        pub function_id: u64,
        #[prost(int64, tag = "2")]
        pub line: i64,
    }

    #[derive(Message)]
    pub struct Function {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(int64, tag = "2")]
        pub name: i64,
        #[prost(int64, tag = "4")]
        pub filename: i64,
    }
}

#[derive(Default)]
struct Builder {
    profile: proto::Profile,
    strings: FxHashMap<String, i64>,
    functions: FxHashMap<(i64, i64), u64>,
    locations: FxHashMap<(u64, i64), u64>,
    by_address: FxHashMap<*const Frame, u64>,
    samples: FxHashMap<Vec<u64>, [i64; 4]>,
    /// No less than the encoded size so far.
    bytes: usize,
}

/// `inuse` is the peak under the peak view, and otherwise what is live. With `base`, the values
/// are differences.
pub fn render(
    selection: &Selection,
    base: Option<&Selection>,
    options: &Options,
    out: &mut dyn Write,
) -> Result<()> {
    let in_use = if options.view == View::Peak { View::Peak } else { View::Live };
    let mut builder = Builder::default();
    builder.string("");
    let old = base.iter().flat_map(|base| &base.rows).map(|row| (row, -1));
    let mut rows: Vec<_> = selection.rows.iter().map(|row| (row, 1)).chain(old).collect();
    if options.bounded {
        rows.sort_by_key(|(row, _)| Reverse(row.amounts[options.view].bytes));
    }
    // Without pids, a stack is the same in the next profile, which is what comparing needs.
    let has_pids = !options.bounded && base.is_none();
    for (row, sign) in rows {
        let (allocated, held) = (row.amounts[View::Allocated], row.amounts[in_use]);
        let values = [allocated.blocks, allocated.bytes, held.blocks, held.bytes];
        let locations = builder.stack(row, has_pids, options);
        let length = locations.len();
        let sums = builder.samples.entry(locations).or_insert_with(|| {
            builder.bytes += 50 + 3 * length;
            [0; 4]
        });
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum = sum.saturating_add(sign * i64::try_from(value).unwrap_or(i64::MAX));
        }
    }
    let profile = builder.finish(selection, options.view);
    let mut gzip = GzEncoder::new(out, Compression::fast());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish()?;
    Ok(())
}

impl Builder {
    fn stack(&mut self, row: &Row, has_pids: bool, options: &Options) -> Vec<u64> {
        if options.bounded && (self.samples.len() >= MAX_SAMPLES || self.bytes >= MAX_BYTES) {
            return vec![self.location("[other stacks]", "", 0)];
        }
        let frames = visible_frames(row.stack, options.show_interpreter);
        let mut locations: Vec<_> = frames.map(|frame| self.frame(frame)).collect();
        locations.reverse();
        if options.bounded {
            locations.truncate(MAX_DEPTH);
        }
        locations.extend(row.process.map(|process| match has_pids {
            true => self.location(&process.info.label(), "", 0),
            false => self.location(&process.info.comm, "", 0),
        }));
        locations
    }

    fn frame(&mut self, frame: &Arc<Frame>) -> u64 {
        if let Some(id) = self.by_address.get(&Arc::as_ptr(frame)) {
            return *id;
        }
        let file = frame.file.as_deref().unwrap_or("");
        // pprof takes angle brackets for C++ templates, and shortens the name to nothing.
        let name = if frame.name == "<module>" { "[module]" } else { &frame.name };
        let id = self.location(name, file, frame.line.unwrap_or(0).into());
        self.by_address.insert(Arc::as_ptr(frame), id);
        id
    }

    fn location(&mut self, name: &str, file: &str, line: i64) -> u64 {
        let (name, filename) = (self.string(name), self.string(file));
        let profile = &mut self.profile;
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = profile.function.len() as u64 + 1;
            profile.function.push(proto::Function { id, name, filename });
            id
        });
        *self.locations.entry((function_id, line)).or_insert_with(|| {
            let id = profile.location.len() as u64 + 1;
            let line = vec![proto::Line { function_id, line }];
            profile.location.push(proto::Location { id, mapping_id: 1, line });
            self.bytes += 40;
            id
        })
    }

    fn string(&mut self, text: &str) -> i64 {
        let text = printable(text);
        if let Some(index) = self.strings.get(&*text) {
            return *index;
        }
        let index = self.profile.string_table.len() as i64;
        self.bytes += text.len() + 4;
        self.profile.string_table.push(text.to_string());
        self.strings.insert(text.into_owned(), index);
        index
    }

    fn finish(mut self, selection: &Selection, view: View) -> proto::Profile {
        let mut value_type =
            |name, unit| proto::ValueType { name: self.string(name), unit: self.string(unit) };
        let sample_type = vec![
            value_type("alloc_objects", "count"),
            value_type("alloc_space", "bytes"),
            value_type("inuse_objects", "count"),
            value_type("inuse_space", "bytes"),
        ];
        let period_type = Some(value_type("space", "bytes"));
        let default = if view == View::Allocated { "alloc_space" } else { "inuse_space" };
        let default_sample_type = self.string(default);
        let comment = notes::warnings_and_notes(selection).iter().map(|t| self.string(t)).collect();
        let intervals = selection.processes.iter().map(|process| match process.heap.mode {
            HeapMode::Sampled { interval_bytes } => interval_bytes,
            _ => 1,
        });
        let mut samples: Vec<_> = self.samples.into_iter().filter(|(_, v)| *v != [0; 4]).collect();
        samples.sort_unstable();
        let sample =
            |(location_id, value): (_, [_; 4])| proto::Sample { location_id, value: value.into() };
        let profile = selection.profile;
        proto::Profile {
            sample_type,
            sample: samples.into_iter().map(sample).collect(),
            mapping: vec![proto::Mapping { id: 1, has_functions: true }],
            time_nanos: profile.time.as_nanosecond().try_into().unwrap_or(0),
            // Pyroscope dates a profile by its time and duration, and a server's is of an instant.
            duration_nanos: match profile.is_bounded() {
                true => 0,
                false => offset(profile, profile.time).as_nanos().try_into().unwrap_or(0),
            },
            period_type,
            period: intervals.max().unwrap_or(1).try_into().unwrap_or(1),
            comment,
            default_sample_type,
            ..self.profile
        }
    }
}
