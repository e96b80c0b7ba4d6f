//! Reading JSON text.

use crate::{Error, Json, Result};

const MAX_DEPTH: usize = 1000;

impl Json {
    /// Reads one value. An escape that is half of a surrogate pair becomes U+FFFD.
    pub fn parse(text: impl AsRef<[u8]>) -> Result<Json> {
        let mut parser = Parser { text: text.as_ref(), at: 0 };
        let value = parser.value(MAX_DEPTH)?;
        match parser.token() {
            None => Ok(value),
            Some(_) => Err(parser.expected("the end")),
        }
    }
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> Error {
        Error::new(format!("invalid JSON: expected {what} at byte {}", self.at))
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = &self.text[self.at..];
        let taken = &rest[..rest.iter().position(|&b| !wanted(b)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    /// Steps over `word`, if it comes next.
    fn eat(&mut self, word: &str) -> bool {
        let found = self.text[self.at..].starts_with(word.as_bytes());
        if found {
            self.at += word.len();
        }
        found
    }

    /// Skips white space, and returns the byte after it.
    fn token(&mut self) -> Option<u8> {
        self.take_while(|b| matches!(b, b' ' | b'\t' | b'\r' | b'\n'));
        self.text.get(self.at).copied()
    }

    fn eat_token(&mut self, word: &str) -> bool {
        self.token();
        self.eat(word)
    }

    fn require(&mut self, word: &str) -> Result<()> {
        self.eat_token(word).then_some(()).ok_or_else(|| self.expected(word))
    }

    fn value(&mut self, depth: usize) -> Result<Json> {
        match self.token() {
            Some(b'[' | b'{') if depth == 0 => Err(self.expected("less nesting")),
            Some(b'[') => self.list("]", |parser| parser.value(depth - 1)).map(Json::Array),
            Some(b'{') => self.list("}", |parser| parser.member(depth - 1)).map(Json::Object),
            Some(b'"') => self.string().map(Json::String),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ if self.eat("true") => Ok(Json::Bool(true)),
            _ if self.eat("false") => Ok(Json::Bool(false)),
            _ if self.eat("null") => Ok(Json::Null),
            _ => Err(self.expected("a value")),
        }
    }

    fn list<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.at += 1;
        let mut items = Vec::new();
        while !self.eat_token(close) {
            if !items.is_empty() {
                self.require(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn member(&mut self, depth: usize) -> Result<(String, Json)> {
        let key = self.string()?;
        self.require(":")?;
        Ok((key, self.value(depth)?))
    }

    fn number(&mut self) -> Result<Json> {
        let start = self.at;
        self.eat("-");
        if !self.eat("0") {
            self.digits()?;
        }
        if self.eat(".") {
            self.digits()?;
        }
        if self.eat("e") || self.eat("E") {
            let _ = self.eat("+") || self.eat("-");
            self.digits()?;
        }
        Ok(Json::Number(String::from_utf8_lossy(&self.text[start..self.at]).into_owned()))
    }

    fn digits(&mut self) -> Result<()> {
        match self.take_while(|b| b.is_ascii_digit()) {
            [] => Err(self.expected("a digit")),
            _ => Ok(()),
        }
    }

    fn string(&mut self) -> Result<String> {
        self.require("\"")?;
        let mut text = String::new();
        loop {
            text += &String::from_utf8_lossy(self.take_while(|b| b >= b' ' && b != b'"' && b != b'\\'));
            let mut units = Vec::new();
            while self.eat("\\") {
                units.push(self.escape()?);
            }
            if units.is_empty() {
                return self.eat("\"").then_some(text).ok_or_else(|| self.expected("a closing quote"));
            }
            text += &String::from_utf16_lossy(&units);
        }
    }

    /// Reads what follows a backslash, as a UTF-16 code unit.
    fn escape(&mut self) -> Result<u16> {
        let hex = |unit: u16, digit: &u8| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16);
        let (unit, len) = match self.text[self.at..] {
            [b'u', a, b, c, d, ..] => ([a, b, c, d].iter().try_fold(0, hex), 5),
            [b'b', ..] => (Some(0x08), 1),
            [b't', ..] => (Some(0x09), 1),
            [b'n', ..] => (Some(0x0a), 1),
            [b'f', ..] => (Some(0x0c), 1),
            [b'r', ..] => (Some(0x0d), 1),
            [itself @ (b'"' | b'\\' | b'/'), ..] => (Some(itself.into()), 1),
            _ => (None, 0),
        };
        self.at += len;
        unit.ok_or_else(|| self.expected("an escape"))
    }
}

#[cfg(test)]
mod tests {
    use crate::Json;

    #[test]
    fn keeps_order_and_digits() {
        let text = r#"{"z":[12345678901234567890,-0.10e+7,true,null,{},[]],"a":"é\n\"\\\u0001"}"#;
        assert_eq!(Json::parse(text).unwrap().to_string(), text);
    }

    #[test]
    fn reads_escapes() {
        let parsed = Json::parse(r#" "\ud83d\ude00 \ud83d \/\t" "#).unwrap();
        assert_eq!(parsed.as_str(), Some("😀 \u{fffd} /\t"));
    }

    #[test]
    fn reads_whole_numbers() {
        let whole = |text: &str| Json::parse(text).unwrap().as_i64();
        assert_eq!([whole("9223372036854775807"), whole("3.0"), whole("1e3")], [Some(i64::MAX), Some(3), Some(1000)]);
        assert_eq!([whole("9223372036854775808"), whole("3.5"), whole("\"3\"")], [None; 3]);
    }

    #[test]
    fn refuses_what_is_not_json() {
        let deep = "[".repeat(100_000);
        for text in
            ["", "[1,]", "[,1]", "{\"a\"}", "{a:1}", "01", "1.", "-", "\"a", "\"\n\"", "\"\\u12\"", "nul", "1 1", &deep]
        {
            assert!(Json::parse(text).is_err(), "accepted {text:.20}");
        }
    }
}
