//! All that the commands print goes through here, so that no record can drive a terminal.

use std::fmt::{Display, Write as _};
use std::io::{self, Write as _};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use crate::words::text::{Escaped, is_unsafe};

/// Standard output, as tables or as JSON. What cannot be written is noted for the end.
pub(super) struct Output {
    pub json: bool,
    writer: io::BufWriter<io::Stdout>,
    failure: Option<io::Error>,
}

impl Output {
    pub(super) fn new(json: bool) -> Self {
        Self { json, writer: io::BufWriter::new(io::stdout()), failure: None }
    }

    pub(super) fn line(&mut self, text: impl Display) {
        self.write(Escaped(text));
    }

    pub(super) fn table<const N: usize>(
        &mut self,
        heads: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING).set_header(heads);
        table.add_rows(rows.into_iter().map(|row| row.map(|cell| Escaped(cell).to_string())));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        self.write(table.trim_fmt());
    }

    /// One line of JSON. Beyond what JSON demands, it escapes whatever a terminal or a web page
    /// would act on; outside strings there is none of that.
    pub(super) fn value(&mut self, value: &Value) {
        let mut safe = String::new();
        for c in value.to_string().chars() {
            match matches!(c, '<' | '>' | '&') || is_unsafe(c) {
                true => _ = write!(safe, "\\u{:04x}", u32::from(c)),
                false => safe.push(c),
            }
        }
        self.write(safe);
    }

    /// Whether nothing more can be written, as when `head` has had enough.
    pub(super) fn is_closed(&self) -> bool {
        self.failure.is_some()
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        match self.failure.take().map_or_else(|| self.writer.flush(), Err) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    }

    fn write(&mut self, text: impl Display) {
        if self.failure.is_none() {
            self.failure = writeln!(self.writer, "{text}").err();
        }
    }
}

/// On standard error, and only if that is a terminal.
pub(super) fn progress(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}, {eta} left");
    ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// A key, a value or a header for people.
pub(super) fn text_of(bytes: Option<&[u8]>) -> String {
    match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => "(null)".into(),
        Some((_, Ok(text))) => text.into(),
        Some((bytes, Err(_))) => bytes.escape_ascii().to_string(),
    }
}

/// Likewise for programs, with nothing lost.
pub(super) fn json_of(bytes: Option<&[u8]>) -> Value {
    match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => Value::Null,
        Some((_, Ok(text))) => text.into(),
        Some((bytes, Err(_))) => json!({ "base64": BASE64.encode(bytes) }),
    }
}

/// From milliseconds since 1970, if they are a time at all.
pub(super) fn time_of(millis: i64) -> Option<String> {
    let time = jiff::Timestamp::from_millisecond(millis).ok().filter(|_| millis >= 0)?;
    Some(format!("{time:.3}"))
}

pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or("-".into())
}
