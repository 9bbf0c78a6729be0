//! What can go wrong: with a template or a filter, when the configuration is read, and with a
//! single record later.

use offtake_core::text::excerpt;
use offtake_core::{CauseCode, RecordError};
use thiserror::Error;

/// Why a template cannot be compiled.
#[derive(Debug, Error)]
pub enum TemplateError {
    #[error("the limit of {max_kib} KiB or of {max_depth} nested functions is passed")]
    TooLarge { max_kib: usize, max_depth: usize },
    #[error("`@` and a number refer to an earlier message, which is not available")]
    EarlierMessage,
    #[error("a `${{` is never closed")]
    UnclosedMacro,
    #[error("a default follows `:-`, as in `${{PID:-0}}`")]
    InvalidDefault,
    #[error("the macro `${name}` is not available")]
    UnsupportedMacro { name: String },
    #[error("a `$(` is never closed")]
    UnclosedFunction,
    #[error("a `$()` names no function")]
    MissingFunctionName,
    #[error("the function `$({})` is not available", excerpt(name.as_bytes()))]
    UnknownFunction { name: String },
    #[error("`$({function})` has the wrong number of arguments")]
    ArgumentCount { function: String },
    #[error("`$(if)` takes one comparison, such as `(\"$PID\" eq \"\")`, and no other filter")]
    InvalidCondition,
    #[error("`$(padding)` needs a width of up to {max}")]
    InvalidPaddingWidth { max: usize },
    #[error("`$(sanitize)` has no option `{}`", excerpt(option.as_bytes()))]
    UnknownSanitizeOption { option: String },
    #[error("the options of `$(sanitize)` must come first")]
    MisplacedSanitizeOption,
    #[error("the option `{}` is not available", excerpt(option.as_bytes()))]
    UnknownOption { option: String },
    #[error("`{option}` needs {expected}")]
    InvalidOptionValue {
        option: String,
        expected: &'static str,
    },
    #[error("`--scope {}` is not available", excerpt(scope.as_bytes()))]
    UnknownScope { scope: String },
    #[error("a pair has a space before its `=`")]
    MissingPairName,
    #[error("the type `{name}()` is not available")]
    UnknownType { name: String },
    #[error("`{}` is no pattern of names with at most {max_stars} stars", excerpt(pattern.as_bytes()))]
    InvalidGlob { pattern: String, max_stars: usize },
}

impl TemplateError {
    pub(crate) fn option_needs(option: &str, expected: &'static str) -> Self {
        Self::InvalidOptionValue {
            option: option.to_owned(),
            expected,
        }
    }
}

/// Why a filter or an edit cannot be compiled.
#[derive(Debug, Error)]
pub enum FilterError {
    #[error(transparent)]
    Template(#[from] TemplateError),
    /// With the reason that the regex library gives.
    #[error("{reason}")]
    InvalidPattern { reason: String },
    #[error("a name may have {max_bytes} bytes")]
    NameTooLong { max_bytes: usize },
    #[error("structured data cannot be changed")]
    ReadOnlyStructuredData,
    #[error("`${name}` is worked out, and not stored")]
    ComputedMacro { name: String },
}

/// Why one record is a bad record. Each field named `excerpt` is short and printable.
#[derive(Debug, Error)]
pub enum RenderError {
    #[error("the template's output is past the limit of 64 MiB and four times the record")]
    OutputTooLarge,
    #[error(
        "`{name}` is `{excerpt}`, which is not of its type in `format-json`; see `on_bad_cast`, \
         or syslog-ng's `on-error()`"
    )]
    BadCast { name: String, excerpt: String },
    #[error("the path `{excerpt}` is too long for a file")]
    PathTooLong { excerpt: String },
}

impl From<RenderError> for RecordError {
    fn from(error: RenderError) -> Self {
        let summary = match &error {
            RenderError::OutputTooLarge => error.to_string(),
            RenderError::BadCast { name, .. } => {
                format!("`{name}` is not of its type in `format-json`")
            }
            RenderError::PathTooLong { .. } => "the path is too long for a file".to_owned(),
        };
        Self::with_summary(CauseCode::TemplateFailed, error.to_string(), summary)
    }
}
