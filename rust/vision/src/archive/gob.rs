//! One RecordIO record: a Go `gob` stream that holds `struct { Image []byte; Label int }`.

use std::ops::Range;

/// The message that defines the struct as type 65.
const DEFINITION: &[u8] =
    b"\x2d\xff\x81\x03\x01\x01\x0bImageRecord\x01\xff\x82\0\x01\x02\x01\x05Image\x01\x0a\0\x01\x05Label\x01\x04\0\0\0";
const TYPE: i64 = 65;

fn put_unsigned(out: &mut Vec<u8>, value: u64) {
    let bytes = &value.to_be_bytes()[(value | 1).leading_zeros() as usize / 8..];
    if value >= 128 {
        out.push((bytes.len() as u8).wrapping_neg());
    }
    out.extend(bytes);
}

fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_unsigned(out, ((value << 1) ^ (value >> 63)) as u64);
}

pub fn encode(image: &[u8], label: i64) -> Vec<u8> {
    let mut value = Vec::with_capacity(image.len() + 32);
    put_signed(&mut value, TYPE);
    // A field that is empty or zero is left out, and each says how far it is from the one before.
    if !image.is_empty() {
        value.push(1);
        put_unsigned(&mut value, image.len() as u64);
        value.extend(image);
    }
    if label != 0 {
        value.push(if image.is_empty() { 2 } else { 1 });
        put_signed(&mut value, label);
    }
    value.push(0);
    let mut record = DEFINITION.to_vec();
    put_unsigned(&mut record, value.len() as u64);
    record.extend(value);
    record
}

struct Parser<'a> {
    data: &'a [u8],
    at: usize,
}

impl Parser<'_> {
    fn span(&mut self, length: u64) -> Option<Range<usize>> {
        let end = self.at.checked_add(length.try_into().ok()?).filter(|&end| end <= self.data.len())?;
        Some(std::mem::replace(&mut self.at, end)..end)
    }

    fn unsigned(&mut self) -> Option<u64> {
        match self.data[self.span(1)?.start] {
            small @ 0..128 => Some(small.into()),
            count @ 0xf8.. => {
                let bytes = &self.data[self.span(count.wrapping_neg().into())?];
                Some(bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
            }
            _ => None,
        }
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
    }

    fn counted(&mut self) -> Option<Range<usize>> {
        self.unsigned().and_then(|length| self.span(length))
    }
}

/// Where the image lies in the record, and the label.
pub fn decode(record: &[u8]) -> Option<(Range<usize>, i64)> {
    let mut messages = Parser { data: record, at: 0 };
    let mut value = loop {
        let span = messages.counted()?;
        let mut message = Parser { data: &record[..span.end], at: span.start };
        if message.signed()? > 0 {
            break message;
        }
    };
    let (mut image, mut label, mut field) = (0..0, 0, 0);
    loop {
        match (field, value.unsigned()?) {
            (_, 0) => return (value.at == record.len()).then_some((image, label)),
            (0, 1) => (image, field) = (value.counted()?, 1),
            (0, 2) | (1, 1) => (label, field) = (value.signed()?, 2),
            _ => return None,
        }
    }
}
