//! Taking librdkafka's messages off a queue in bulk, and copying them into runs.

use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::thread::Thread;

use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::{RDKafka, RDKafkaRespErr};
use rdkafka_sys as sys;

use super::Owned;
use crate::words::headers::Header;
use crate::words::run::{Contents, Draft};
use crate::words::topic::TopicPartition;

const BULK: usize = 1024;

/// A queue that unparks the thread which made it. It must be dropped before its client.
pub(super) struct Queue {
    raw: Owned<sys::rd_kafka_queue_t>,
    _thread: Box<Thread>,
}

impl Queue {
    /// # Safety
    /// `raw` must be a queue that the caller owns, of a client that outlives the result.
    pub(super) unsafe fn waking(raw: *mut sys::rd_kafka_queue_t) -> Self {
        unsafe extern "C" fn wake(_: *mut RDKafka, thread: *mut c_void) {
            // SAFETY: the box below lives until this callback has been removed.
            unsafe { &*thread.cast::<Thread>() }.unpark();
        }
        let thread = Box::new(std::thread::current());
        let opaque = ptr::from_ref::<Thread>(&thread).cast_mut().cast();
        // SAFETY: the queue is live. The callback runs under its lock, and only unparks.
        unsafe { sys::rd_kafka_queue_cb_event_enable(raw, Some(wake), opaque) };
        Self { raw: Owned(raw, sys::rd_kafka_queue_destroy), _thread: thread }
    }

    pub(super) fn is_empty(&self) -> bool {
        // SAFETY: the queue is live.
        unsafe { sys::rd_kafka_queue_length(self.raw.0) == 0 }
    }

    /// Sends a partition's records here. It must be done before the partition is assigned.
    ///
    /// # Safety
    /// `client` must be the queue's own.
    pub(super) unsafe fn attract(&self, client: *mut RDKafka, partition: &TopicPartition) {
        let Ok(topic) = CString::new(partition.topic()) else { return };
        // SAFETY: the client is live, and the forwarding outlasts the handle that set it.
        unsafe {
            let own =
                sys::rd_kafka_queue_get_partition(client, topic.as_ptr(), partition.partition());
            let own = Owned(own, sys::rd_kafka_queue_destroy);
            if !own.0.is_null() {
                sys::rd_kafka_queue_forward(own.0, self.raw.0);
            }
        }
    }

    /// Takes what is there, without waiting. Never use it on a consumer's own queue, whose
    /// rebalance events it would swallow.
    pub(super) fn take(&self) -> Vec<Message<'_>> {
        let mut messages = Vec::<Message<'_>>::with_capacity(BULK);
        // SAFETY: a `Message` is a transparent pointer, and the call writes at most `BULK`.
        unsafe {
            let count = sys::rd_kafka_consume_batch_queue(
                self.raw.0,
                0,
                messages.as_mut_ptr().cast(),
                BULK,
            );
            messages.set_len(usize::try_from(count).unwrap_or(0));
        }
        messages
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the queue is live, and once this returns no callback is running.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.raw.0, None, ptr::null_mut()) };
    }
}

/// A record or an error. It borrows its queue, because a live one would hang the client's end.
#[repr(transparent)]
pub(super) struct Message<'q>(
    ptr::NonNull<sys::rd_kafka_message_t>,
    std::marker::PhantomData<&'q Queue>,
);

impl Drop for Message<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the message is ours, and nothing borrows it any more.
        unsafe { sys::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

impl Message<'_> {
    #[inline]
    fn raw(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: the message lives as long as `self`.
        unsafe { self.0.as_ref() }
    }

    /// `None` for an error that belongs to no partition.
    pub(super) fn partition(&self) -> Option<(&str, i32)> {
        let topic = Some(self.raw().rkt).filter(|topic| !topic.is_null())?;
        // SAFETY: the message keeps its topic, and so the name, alive.
        let name = unsafe { CStr::from_ptr(sys::rd_kafka_topic_name(topic)) };
        Some((name.to_str().ok()?, self.raw().partition))
    }

    /// For an error, its code and its text.
    pub(super) fn error(&self) -> Option<(RDKafkaErrorCode, String)> {
        let code = super::check(self.raw().err).err()?;
        Some((code, String::from_utf8_lossy(self.value().unwrap_or_default()).into()))
    }

    #[inline]
    pub(super) fn offset(&self) -> i64 {
        self.raw().offset
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.raw().len + self.raw().key_len
    }

    #[inline]
    pub(super) fn leader_epoch(&self) -> Option<i32> {
        // SAFETY: the message is live.
        Some(unsafe { sys::rd_kafka_message_leader_epoch(self.raw()) }).filter(|&epoch| epoch >= 0)
    }

    /// Whether this is a later record of the same partition as `previous`.
    #[inline]
    pub(super) fn follows(&self, previous: &Self) -> bool {
        let (this, previous) = (self.raw(), previous.raw());
        super::check(this.err).is_ok()
            && (this.rkt, this.partition) == (previous.rkt, previous.partition)
            && this.offset > previous.offset
    }

    #[inline]
    fn value(&self) -> Option<&[u8]> {
        // SAFETY: the payload is null or `len` bytes that live as long as the message.
        unsafe { super::slice(self.raw().payload.cast(), self.raw().len) }
    }

    /// Adds the record to `run`. `scratch` is room for its headers.
    #[inline]
    pub(super) fn copy_to(
        &self,
        draft: &mut Draft,
        scratch: &mut Vec<u8>,
    ) -> Result<(), RDKafkaErrorCode> {
        // SAFETY: the message is live and only this thread has it, which parsing headers needs.
        unsafe {
            scratch.clear();
            read_headers(self.raw(), scratch)?;
            draft.push(Contents {
                offset: self.offset(),
                timestamp: sys::rd_kafka_message_timestamp(self.raw(), ptr::null_mut()),
                key: super::slice(self.raw().key.cast(), self.raw().key_len),
                value: self.value(),
                headers: scratch,
            });
        }
        Ok(())
    }
}

/// # Safety
/// `message` must be live, and no other thread may be reading its headers.
#[inline]
pub(super) unsafe fn read_headers(
    message: *const sys::rd_kafka_message_t,
    out: &mut Vec<u8>,
) -> Result<(), RDKafkaErrorCode> {
    let mut headers = ptr::null_mut();
    // SAFETY: the headers belong to the message. A name has no length in the API and may hold
    // a NUL, so its length is read from where librdkafka keeps it, two words before the name.
    unsafe {
        match sys::rd_kafka_message_headers(message, &mut headers) {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__NOENT => return Ok(()),
            code => super::check(code)?,
        }
        for at in 0..sys::rd_kafka_header_cnt(headers) {
            let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
            super::check(sys::rd_kafka_header_get_all(
                headers, at, &mut name, &mut value, &mut size,
            ))?;
            let name = super::slice(name.cast(), name.cast::<usize>().sub(2).read());
            Header { name: name.unwrap_or_default(), value: super::slice(value.cast(), size) }
                .write(out);
        }
    }
    Ok(())
}
