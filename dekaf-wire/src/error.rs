use kafka_protocol::ResponseError;

/// What kept a connection, a request or a batch from being used. No secret is ever quoted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A property, or its value, is not implemented here.
    #[error("dekaf's own client does not implement `{0}` as it is set")]
    Unsupported(String),
    /// A property cannot be applied, as when a certificate cannot be read.
    #[error("{0}")]
    Config(String),
    /// The connection could not be made, or broke.
    #[error("{0}")]
    Connection(String),
    /// No answer came in time.
    #[error("{0} timed out")]
    Timeout(String),
    /// The broker refused our credentials, or we its certificate.
    #[error("{0}")]
    Refused(String),
    /// The broker lacks every version of a request that we can send.
    #[error("the broker is older than Kafka 2.3: it lacks a usable version of {0}")]
    OldBroker(String),
    /// The broker lacks the requests, or the feature is off.
    #[error(
        "the brokers have no share groups: that needs Kafka 4.2, or 4.1 with the feature `share.version` at 1"
    )]
    NoShareGroups,
    /// The coordinator will not have this member, for the reason that it gives.
    #[error("the share group refused the membership: {0}")]
    Dismissed(String),
    /// A record was taken back by its sender.
    #[error("it was withdrawn")]
    Withdrawn,
    /// Something other than Kafka keeps a record from being sent.
    #[error("{0}")]
    Hindered(String),
    /// A transaction's offsets come from a member that its group no longer knows as such.
    #[error("the group has gone on to another generation")]
    StaleGeneration,
    /// The answer makes no sense.
    #[error("the broker's answer is not valid: {0}")]
    Protocol(String),
    /// The broker answered with an error code.
    #[error("{}", describe(*.0))]
    Kafka(ResponseError),
    /// A record batch cannot be read.
    #[error("the batch at offset {offset} {flaw}")]
    Batch {
        /// Where the batch says that it begins.
        offset: i64,
        /// What is wrong with it.
        flaw: Flaw,
    },
}

/// What is wrong with a record batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Flaw {
    /// Its magic byte is 0 or 1.
    #[error("is in message format v{0}, from before Kafka 0.11")]
    OldFormat(u8),
    /// Its magic byte is above 2.
    #[error("is in an unknown format, with magic byte {0}")]
    UnknownFormat(u8),
    /// Its bytes contradict its checksum or each other.
    #[error("is corrupt: {0}")]
    Corrupt(&'static str),
    /// Its codec refused it.
    #[error("is corrupt: it cannot be decompressed: {0}")]
    Undecodable(String),
    /// It inflates past this many bytes.
    #[error("inflates past the limit of {0} bytes, which `receive.message.max.bytes` sets")]
    TooLarge(usize),
}

impl Error {
    /// Whether only the age of the broker or of its log is at fault.
    pub fn is_too_old(&self) -> bool {
        matches!(self, Self::OldBroker(_) | Self::Batch { flaw: Flaw::OldFormat(_), .. })
    }

    /// Whether it is routine in a healthy cluster, and so no news unless it lasts.
    pub fn is_routine(&self) -> bool {
        use ResponseError::{CorruptMessage, OffsetOutOfRange};
        match *self {
            Self::Connection(_) | Self::Timeout(_) => true,
            Self::Kafka(code) => {
                code == OffsetOutOfRange || (code.is_retriable() && code != CorruptMessage)
            }
            _ => false,
        }
    }

    /// Whether the broker holds that the credentials or the settings do not allow it.
    pub fn is_refusal(&self) -> bool {
        use ResponseError::*;
        matches!(
            self,
            Self::Refused(_)
                | Self::OldBroker(_)
                | Self::Kafka(
                    GroupAuthorizationFailed
                        | InvalidTransactionTimeout
                        | TransactionalIdAuthorizationFailed
                )
        )
    }

    /// Turns a response's error code into a result.
    pub(crate) fn check(code: i16) -> Result<(), Self> {
        ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(Self::Kafka(error)))
    }
}

fn describe(code: ResponseError) -> String {
    match code {
        ResponseError::TopicAuthorizationFailed => {
            "topic authorization failed: an ACL must allow reading the topic".into()
        }
        ResponseError::GroupAuthorizationFailed => {
            "group authorization failed: an ACL on the group must allow this".into()
        }
        ResponseError::TransactionalIdAuthorizationFailed => {
            "authorization failed: an ACL must allow writing with this transactional id".into()
        }
        _ => format!("the broker answered {code} (error {})", code.code()),
    }
}
