//! Decompression, within a limit.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{Cursor, Read};

use zstd_safe::DCtx;
use zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall;

use crate::buffer::reserve;
use crate::error::Flaw;

/// What Java's Snappy streams begin with. Two version numbers follow it.
const XERIAL: &[u8] = b"\x82SNAPPY\0";
/// No Snappy element gives more than 64 bytes for the 3 that it takes.
const SNAPPY_BEST_RATIO: usize = 22;

/// Appends the decompressed `body` to `out`, unless it is more than `limit` bytes.
pub(super) fn inflate(codec: u8, body: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Flaw> {
    let mut sink = Bounded { end: out.len() + limit, out, limit };
    match codec {
        1 => sink.stream(flate2::bufread::MultiGzDecoder::new(body), body.len()),
        2 => sink.snappy(body),
        3 => sink.lz4(body),
        4 => sink.zstd(body),
        _ => Err(Flaw::Corrupt("its codec is unknown")),
    }
}

fn undecodable(cause: impl Display) -> Flaw {
    Flaw::Undecodable(cause.to_string())
}

struct Bounded<'a> {
    out: &'a mut Vec<u8>,
    end: usize,
    limit: usize,
}

impl Bounded<'_> {
    fn left(&self) -> usize {
        self.end - self.out.len()
    }

    fn stream(&mut self, decoder: impl Read, compressed: usize) -> Result<(), Flaw> {
        let left = self.left();
        reserve(self.out, left.min(compressed * 2));
        let read = decoder.take(left as u64 + 1).read_to_end(self.out).map_err(undecodable)?;
        if read > left { Err(Flaw::TooLarge(self.limit)) } else { Ok(()) }
    }

    fn lz4(&mut self, body: &[u8]) -> Result<(), Flaw> {
        let mut decoder = lz4_flex::frame::FrameDecoder::new(body);
        // It stops at the end of each frame.
        while let unread @ 1.. = decoder.get_ref().len() {
            self.stream(&mut decoder, unread)?;
            if decoder.get_ref().len() == unread {
                return Err(undecodable("bytes follow its last frame"));
            }
        }
        Ok(())
    }

    fn snappy(&mut self, body: &[u8]) -> Result<(), Flaw> {
        let Some(framed) = body.strip_prefix(XERIAL) else { return self.snappy_block(body) };
        let cut_off = || undecodable("a Snappy block is cut off");
        let mut rest = framed.get(8..).ok_or_else(cut_off)?;
        reserve(self.out, self.left().min(rest.len() * 2));
        while !rest.is_empty() {
            let (length, blocks) = rest.split_first_chunk().ok_or_else(cut_off)?;
            let split = blocks.split_at_checked(u32::from_be_bytes(*length) as usize);
            let block;
            (block, rest) = split.ok_or_else(cut_off)?;
            self.snappy_block(block)?;
        }
        Ok(())
    }

    fn snappy_block(&mut self, block: &[u8]) -> Result<(), Flaw> {
        let size = snap::raw::decompress_len(block).map_err(undecodable)?;
        if size > self.left() {
            return Err(Flaw::TooLarge(self.limit));
        }
        if size / SNAPPY_BEST_RATIO > block.len() {
            return Err(undecodable("a Snappy block claims more than it can hold"));
        }
        let start = self.out.len();
        reserve(self.out, size);
        self.out.resize(start + size, 0);
        let mut decoder = snap::raw::Decoder::new();
        decoder.decompress(block, &mut self.out[start..]).map(drop).map_err(undecodable)
    }

    /// In one step, since streaming would copy everything once more.
    fn zstd(&mut self, body: &[u8]) -> Result<(), Flaw> {
        thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
        let (start, left) = (self.out.len(), self.left());
        let stated = zstd_safe::get_frame_content_size(body).ok().flatten();
        if stated.is_some_and(|size| size > left as u64) {
            return Err(Flaw::TooLarge(self.limit));
        }
        let bound = zstd_safe::decompress_bound(body).map_err(|_| undecodable("it is not zstd"))?;
        reserve(self.out, bound.min(left as u64) as usize);
        let mut tail = Cursor::new(&mut *self.out);
        tail.set_position(start as u64);
        let lacked_room = |code| zstd_safe::is_error_kind(code, ZSTD_error_dstSize_tooSmall);
        match CONTEXT.with_borrow_mut(|context| context.decompress(&mut tail, body)) {
            Ok(size) if size <= left => Ok(()),
            Err(code) if !lacked_room(code) || bound <= left as u64 => {
                Err(undecodable(zstd_safe::get_error_name(code)))
            }
            _ => Err(Flaw::TooLarge(self.limit)),
        }
    }
}
