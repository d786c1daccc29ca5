use std::fmt;

use integer_encoding::VarInt;

/// One header of a record. Kafka allows any bytes in a name, and a null value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'r> {
    /// The name, which is nearly always UTF-8.
    pub name: &'r [u8],
    /// The value; `None` is null, which differs from empty.
    pub value: Option<&'r [u8]>,
}

impl Header<'_> {
    /// Appends the header in Kafka's own layout, which [`Headers`] reads.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        for field in [Some(self.name), self.value] {
            let mut varint = [0; 10];
            let used = field.map_or(-1, |bytes| bytes.len() as i64).encode_var(&mut varint);
            out.extend_from_slice(&varint[..used]);
            out.extend_from_slice(field.unwrap_or_default());
        }
    }
}

/// The headers of a record, in order and with repeats. It is an iterator of [`Header`].
#[derive(Clone)]
pub struct Headers<'r>(pub(crate) &'r [u8]);

impl<'r> Headers<'r> {
    /// The value of the last header of this name, unless there is none or it is null.
    pub fn get(&self, name: &str) -> Option<&'r [u8]> {
        self.clone().filter(|header| header.name == name.as_bytes()).last()?.value
    }

    /// Like [`get`](Self::get), for a value that is UTF-8.
    pub fn get_str(&self, name: &str) -> Option<&'r str> {
        str::from_utf8(self.get(name)?).ok()
    }

    fn field(&mut self) -> Option<Option<&'r [u8]>> {
        let (length, used) = i64::decode_var(self.0)?;
        self.0 = &self.0[used..];
        let Ok(length) = usize::try_from(length) else { return Some(None) };
        self.0.split_off(..length).map(Some)
    }
}

impl<'r> Iterator for Headers<'r> {
    type Item = Header<'r>;

    fn next(&mut self) -> Option<Header<'r>> {
        Some(Header { name: self.field()?.unwrap_or_default(), value: self.field()? })
    }
}

/// Lists names only, since values may hold tokens.
impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.clone().map(|header| String::from_utf8_lossy(header.name));
        f.debug_list().entries(names).finish()
    }
}
