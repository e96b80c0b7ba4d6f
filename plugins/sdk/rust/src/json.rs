//! JSON values.

use crate::{Error, Result};
use std::fmt::{self, Write};
use std::ops::Index;

/// A JSON value. Objects keep their order, and numbers their digits.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[allow(missing_docs)]
pub enum Json {
    #[default]
    Null,
    Bool(bool),
    Number(String),
    String(String),
    Array(Vec<Json>),
    Object(Vec<(String, Json)>),
}

/// Builds a JSON object: `object! { "name": name, "count": 3 }`.
#[macro_export]
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::Json::Object(vec![$(($key.into(), $crate::Json::from($value))),*])
    };
}

impl Json {
    /// Returns the text of a string.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Json::String(text) => Some(text),
            _ => None,
        }
    }

    /// Returns the value of a boolean.
    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Json::Bool(value) => Some(*value),
            _ => None,
        }
    }

    /// Returns the nearest `f64` to a number.
    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Json::Number(digits) => digits.parse().ok(),
            _ => None,
        }
    }

    /// Returns a number that is whole and fits, such as `3` or `3.0`.
    pub fn as_i64(&self) -> Option<i64> {
        const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
        let whole = || self.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < EXACT).map(|n| n as i64);
        match self {
            Json::Number(digits) => digits.parse().ok().or_else(whole),
            _ => None,
        }
    }

    /// Returns the items of an array.
    pub fn as_array(&self) -> Option<&[Json]> {
        match self {
            Json::Array(items) => Some(items),
            _ => None,
        }
    }

    /// Returns a member that must be a string.
    pub fn str(&self, key: &str) -> Result<&str> {
        self[key].as_str().ok_or_else(|| Error::new(format!("{key:?} must be a string")))
    }

    /// Returns a member that must be an integer.
    pub fn i64(&self, key: &str) -> Result<i64> {
        self[key].as_i64().ok_or_else(|| Error::new(format!("{key:?} must be an integer")))
    }

    /// Returns a member that must be a number.
    pub fn f64(&self, key: &str) -> Result<f64> {
        self[key].as_f64().ok_or_else(|| Error::new(format!("{key:?} must be a number")))
    }
}

/// A missing member is null, as is any member of what is not an object.
impl Index<&str> for Json {
    type Output = Json;

    fn index(&self, key: &str) -> &Json {
        match self {
            Json::Object(members) => {
                members.iter().rfind(|(name, _)| name == key).map_or(&Json::Null, |(_, value)| value)
            }
            _ => &Json::Null,
        }
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |i: usize| if i == 0 { "" } else { "," };
        match self {
            Json::Null => f.write_str("null"),
            Json::Bool(value) => write!(f, "{value}"),
            Json::Number(digits) => f.write_str(digits),
            Json::String(text) => Quoted(text).fmt(f),
            Json::Array(items) => {
                f.write_char('[')?;
                for (i, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(i))?;
                }
                f.write_char(']')
            }
            Json::Object(members) => {
                f.write_char('{')?;
                for (i, (key, value)) in members.iter().enumerate() {
                    write!(f, "{}{}:{value}", comma(i), Quoted(key))?;
                }
                f.write_char('}')
            }
        }
    }
}

struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        let mut rest = self.0;
        while let Some(at) = rest.bytes().position(|b| b < b' ' || b == b'"' || b == b'\\') {
            f.write_str(&rest[..at])?;
            match rest.as_bytes()[at] {
                b'\n' => f.write_str("\\n"),
                b @ (b'"' | b'\\') => write!(f, "\\{}", b as char),
                b => write!(f, "\\u{b:04x}"),
            }?;
            rest = &rest[at + 1..];
        }
        write!(f, "{rest}\"")
    }
}

impl From<bool> for Json {
    fn from(value: bool) -> Self {
        Json::Bool(value)
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Json::String(text.into())
    }
}

impl From<String> for Json {
    fn from(text: String) -> Self {
        Json::String(text)
    }
}

/// NaN and infinity have no JSON form, and become null.
impl From<f64> for Json {
    fn from(n: f64) -> Self {
        n.is_finite().then(|| Json::Number(format!("{n:?}"))).into()
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Json {
            fn from(n: $integer) -> Self {
                Json::Number(n.to_string())
            }
        }
    )*};
}

from_integers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

impl<T: Into<Json>> From<Option<T>> for Json {
    fn from(value: Option<T>) -> Self {
        value.map_or(Json::Null, Into::into)
    }
}

impl<T: Into<Json>> From<Vec<T>> for Json {
    fn from(items: Vec<T>) -> Self {
        items.into_iter().collect()
    }
}

impl<T: Into<Json>> FromIterator<T> for Json {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Json::Array(items.into_iter().map(Into::into).collect())
    }
}
