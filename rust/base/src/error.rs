use std::fmt;

/// The result of anything that bad input or a lack of memory can stop.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each kind is one Python exception type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes, dtypes, devices or state that do not fit together.
    Runtime,
    /// A dimension or an index out of range.
    Index,
    /// A setting with an impossible value.
    Value,
    /// An argument of the wrong type.
    Type,
    /// A dtype, layout or derivative that the operation lacks.
    NotImplemented,
    /// An allocation that could not be met.
    OutOfMemory,
    /// A matrix that cannot be factorised.
    LinAlg,
    /// Raised by the caller's own code, in a hook or a custom function.
    External,
}

type Source = Box<dyn std::error::Error + Send + Sync>;

/// A failure, with the operation it happened in.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    operation: Option<&'static str>,
    message: String,
    source: Option<Source>,
}

impl Error {
    /// An error of `kind`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Error(Box::new(Details { kind, operation: None, message: message.into(), source: None }))
    }

    /// Carries the caller's own error through the library unchanged.
    #[cold]
    pub fn external(source: impl Into<Source>) -> Self {
        let (kind, source) = (ErrorKind::External, Some(source.into()));
        Error(Box::new(Details { kind, operation: None, message: String::new(), source }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Names the operation. The outermost name wins, since that is the one the user called.
    #[doc(hidden)]
    pub fn in_operation(mut self, name: &'static str) -> Self {
        self.0.operation = Some(name);
        self
    }

    #[doc(hidden)]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// The error given to [`Error::external`], or this one.
    pub fn into_source(mut self) -> Result<Source, Self> {
        self.0.source.take().ok_or(self)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0.source, self.0.operation) {
            (Some(source), _) => source.fmt(f),
            (None, Some(operation)) => write!(f, "{operation}: {}", self.0.message),
            (None, None) => f.write_str(&self.0.message),
        }
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`] of the named [`ErrorKind`] from a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => { $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)) };
}

/// Returns an [`Error`] of the named [`ErrorKind`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// Returns an [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+);
        }
    }};
}
