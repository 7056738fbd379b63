//! The objects of a JSON file and their lines, with only one of them in memory at a time.

use std::{
    cell::Cell,
    fmt,
    io::{self, BufReader, Read},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor,
    value::MapAccessDeserializer,
};
use serde_json::{Map, Value};
use tiltyard_domain::text::excerpt;

use super::PairsError;
use crate::chats::CHAT_MAX_BYTES;

/// Some data sets have the chat in four columns.
const ROW_MAX_BYTES: usize = 4 * CHAT_MAX_BYTES;

type Take<'a> = &'a mut dyn FnMut(u64, Map<String, Value>) -> Result<(), PairsError>;

pub(super) fn for_each(source: &mut dyn Read, take: Take<'_>) -> Result<(), PairsError> {
    // A byte order mark is obeyed, as files from PowerShell and Notepad need.
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let place = &Place::default();
    let mut json =
        serde_json::Deserializer::from_reader(Counting { text: BufReader::new(text), place });
    let mut rows = Rows { place, take, row_line: None, refusal: None };
    loop {
        let cause = match json.end() {
            Ok(()) => return Ok(()),
            Err(cause) if cause.is_io() => cause,
            Err(_) => match (&mut rows).deserialize(&mut json) {
                Ok(()) => continue,
                Err(cause) => cause,
            },
        };
        // A row that is cut off is only found out on the next line.
        let line = rows.row_line.unwrap_or(place.line());
        return Err(match rows.refusal {
            Some(refusal) => refusal,
            None if place.row_bytes.get() > ROW_MAX_BYTES => PairsError::BadRows(vec![format!(
                "line {line} has more than {ROW_MAX_BYTES} bytes; remove its oldest turns"
            )]),
            None if cause.is_io() => PairsError::Io(cause.into()),
            None => PairsError::Malformed { line, cause: excerpt(&cause.to_string()) },
        });
    }
}

/// How far the parser has read. It takes one byte at a time.
#[derive(Default)]
struct Place {
    line_breaks: Cell<u64>,
    row_bytes: Cell<usize>,
}

impl Place {
    fn line(&self) -> u64 {
        self.line_breaks.get() + 1
    }
}

struct Counting<'a, R> {
    text: R,
    place: &'a Place,
}

impl<R: Read> Read for Counting<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Place { line_breaks, row_bytes } = self.place;
        if row_bytes.get() > ROW_MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let count = self.text.read(buffer)?;
        let breaks = buffer[..count].iter().filter(|&&byte| byte == b'\n').count();
        line_breaks.update(|so_far| so_far + breaks as u64);
        row_bytes.update(|so_far| so_far + count);
        Ok(count)
    }
}

/// Visits an object, or an array of them.
struct Rows<'a> {
    place: &'a Place,
    take: Take<'a>,
    /// Where the object starts that is being read.
    row_line: Option<u64>,
    /// An error of `take`, which serde can only carry as text.
    refusal: Option<PairsError>,
}

impl<'de> DeserializeSeed<'de> for &mut Rows<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Rows<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with prompt, chosen and rejected")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<(), A::Error> {
        while rows.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<(), A::Error> {
        let line = *self.row_line.insert(self.place.line());
        let fields = Map::deserialize(MapAccessDeserializer::new(fields))?;
        self.row_line = None;
        self.place.row_bytes.set(0);
        (self.take)(line, fields).map_err(|refusal| de::Error::custom(self.refusal.insert(refusal)))
    }
}
