//! The kit for writing a meshlite plugin in Rust. It depends on no other crate.
//!
//! ```
//! use meshlite::{Call, Json, Output, Plugin, Result, Tool, Type};
//!
//! fn plugin() -> Plugin {
//!     Plugin::new().tool(Tool::new("hello", "Greet someone", hello).required("name", Type::String, "whom to greet"))
//! }
//!
//! fn hello(_: &Call, args: &Json) -> Result<Output> {
//!     Ok(format!("Hello, {}!", args.str("name")?).into())
//! }
//!
//! meshlite::export!(plugin);
//! ```
//!
//! Build a `cdylib` with `meshlite plugin build`, or with cargo for `wasm32-wasip1` or
//! `wasm32-unknown-unknown`. On any other target, [`Plugin::call`] runs a tool in a test.
#![warn(missing_docs)]

#[doc(hidden)]
pub mod abi;
mod call;
mod json;
mod parse;
mod plugin;
mod tool;

pub use call::{Cache, Call, Caller, Reply, Request, Response, State};
pub use json::Json;
pub use plugin::{Need, Plugin};
pub use tool::{Output, Tool, Type};

use std::fmt;

/// What a tool or a host call gives.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a tool or a host call failed. A tool that returns one has its writes rolled back.
///
/// `?` converts any standard error, so this type cannot be one itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    /// The host's code, such as `denied` for a missing grant. A tool's own error has none.
    pub code: Option<String>,
    /// What went wrong.
    pub message: String,
    /// Says that what was asked of the host certainly did not happen.
    pub not_run: bool,
}

impl Error {
    /// Returns a tool's own error, whose message the model reads.
    pub fn new(message: impl Into<String>) -> Self {
        Error { code: None, message: message.into(), not_run: false }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Error::new(error.to_string())
    }
}

/// Makes the [`Plugin`] that a function returns the one that this module serves.
#[macro_export]
macro_rules! export {
    ($plugin:path) => {
        const _: () = {
    thread_local!(static PLUGIN: $crate::Plugin = $plugin());

            #[export_name = "call"]
            extern "C" fn meshlite_call(op: u32, len: usize) -> u32 {
                $crate::abi::serve(&PLUGIN, op, len)
            }
        };
    };
}
