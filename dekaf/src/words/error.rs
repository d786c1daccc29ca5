use std::fmt;

/// Any error that a handler, an extractor or a store may return.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a service could not start, why it stopped, or why publishing failed.
///
/// `Debug` prints the same sentence as `Display`, because that is what `main` shows.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The attribute, the file, the environment or the builder holds a mistake.
    Config,
    /// Kafka refused something that no retry can cure, such as the credentials.
    Refused,
    /// Kafka could not be reached.
    Unreachable,
    /// A request to Kafka failed, or its client did.
    Kafka,
    /// The service was stopped, as by a failed record whose `on_failure` asked for that.
    Stopped,
    /// A record cannot be published as it is, or a request was answered with an error.
    Rejected,
    /// A request got no reply in time.
    Timeout,
    /// The operating system refused a thread or a signal handler.
    System,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub(crate) fn kafka(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Kafka, message)
    }

    pub(crate) fn system(what: &str, cause: &std::io::Error) -> Self {
        Self::new(ErrorKind::System, format!("could not {what}: {cause}"))
    }

    /// Says where the error arose, in front of what it is.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
