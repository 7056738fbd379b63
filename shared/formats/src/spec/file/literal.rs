//! JSON as people edit it and dicts as Python prints them, which are nearly one language.
//!
//! Beyond JSON it has comments, trailing commas, single quotes, bare keys, tuples, Python's escapes,
//! and `True`, `False` and `None`. A repeated key is an error.

use serde_json::{Map, Number, Value};

use super::located;

const DEPTH_MAX: usize = 32;

pub(in crate::spec) fn parse(text: &str) -> Result<Value, String> {
    let mut parser = Parser { text, at: 0 };
    let value = parser.value(0)?;
    parser.skip_space()?;
    if parser.rest().is_empty() {
        Ok(value)
    } else {
        Err(parser.error("more text follows the end"))
    }
}

/// The value that starts at byte `at`, and where it ends.
pub(super) fn parse_at(text: &str, at: usize) -> Result<(Value, usize), String> {
    let mut parser = Parser { text, at };
    Ok((parser.value(0)?, parser.at))
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Parser<'a> {
    fn value(&mut self, depth: usize) -> Result<Value, String> {
        self.skip_space()?;
        if depth > DEPTH_MAX {
            Err(self.error("it is nested too deeply"))
        } else if self.eat("{") {
            self.fields(depth + 1).map(Value::Object)
        } else if self.eat("[") {
            self.list("]", depth + 1).map(Value::Array)
        } else if self.eat("(") {
            self.list(")", depth + 1).map(Value::Array)
        } else if let Some(text) = self.quoted()? {
            Ok(text.into())
        } else {
            let value = match self.word() {
                "true" | "True" => Some(true.into()),
                "false" | "False" => Some(false.into()),
                "null" | "None" => Some(Value::Null),
                word => (word.parse::<i64>().ok().map(Number::from))
                    .or_else(|| Number::from_f64(word.parse().ok()?))
                    .map(Value::Number),
            };
            value.ok_or_else(|| self.error("expected a value, with any text in straight quotes,"))
        }
    }

    fn fields(&mut self, depth: usize) -> Result<Map<String, Value>, String> {
        let mut fields = Map::new();
        self.items("}", |parser| {
            let start = parser.at;
            let key = parser.quoted()?.unwrap_or_else(|| parser.word().to_owned());
            if parser.at == start {
                return Err(parser.error("expected a field's name, in straight quotes,"));
            }
            if fields.contains_key(&key) {
                return Err(located(parser.text, start, &format!("{key:?} is given again")));
            }
            parser.skip_space()?;
            if !parser.eat(":") {
                return Err(parser.error("expected a colon"));
            }
            fields.insert(key, parser.value(depth)?);
            Ok(())
        })?;
        Ok(fields)
    }

    fn list(&mut self, close: &str, depth: usize) -> Result<Vec<Value>, String> {
        let mut list = Vec::new();
        self.items(close, |parser| parser.value(depth).map(|value| list.push(value)))?;
        Ok(list)
    }

    fn items(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        self.skip_space()?;
        while !self.eat(close) {
            item(self)?;
            self.skip_space()?;
            if !self.eat(",") && !self.rest().starts_with(close) {
                return Err(self.error(&format!("expected a comma or {close}")));
            }
            self.skip_space()?;
        }
        Ok(())
    }

    /// `None` if no quote opens here.
    fn quoted(&mut self) -> Result<Option<String>, String> {
        let Some(quote) = ["\"", "'"].into_iter().find(|quote| self.eat(quote)) else {
            return Ok(None);
        };
        let mut text = String::new();
        while !self.eat(quote) {
            if self.rest().is_empty() || self.rest().starts_with('\n') {
                return Err(self.error("expected a closing quote, or \\n for a line break,"));
            }
            let next = if self.eat("\\") { self.escape() } else { self.next() };
            text.push(
                next.ok_or_else(|| self.error("unknown escape; write \\\\ for a backslash"))?,
            );
        }
        Ok(Some(text))
    }

    fn escape(&mut self) -> Option<char> {
        match self.next()? {
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'b' => Some('\u{8}'),
            'f' => Some('\u{c}'),
            'x' => char::from_u32(self.hex(2)?),
            'U' => char::from_u32(self.hex(8)?),
            'u' => {
                let first = self.hex(4)?;
                char::from_u32(first).or_else(|| {
                    let second = self.eat("\\u").then(|| self.hex(4))??;
                    char::decode_utf16([first as u16, second as u16]).next()?.ok()
                })
            }
            same @ ('\\' | '/' | '"' | '\'') => Some(same),
            _ => None,
        }
    }

    fn hex(&mut self, digits: usize) -> Option<u32> {
        (0..digits).try_fold(0, |number, _| Some(number << 4 | self.next()?.to_digit(16)?))
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest();
        let after =
            rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_+-.".contains(c));
        self.at = self.text.len() - after.len();
        &rest[..rest.len() - after.len()]
    }

    fn skip_space(&mut self) -> Result<(), String> {
        loop {
            self.at = self.text.len() - self.rest().trim_start().len();
            if self.eat("//") || self.eat("#") {
                self.at += self.rest().find('\n').unwrap_or(self.rest().len());
            } else if self.eat("/*") {
                let end =
                    self.rest().find("*/").ok_or_else(|| self.error("a comment never ends"))?;
                self.at += end + "*/".len();
            } else {
                return Ok(());
            }
        }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn next(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|next| self.at += next.len_utf8())
    }

    fn eat(&mut self, expected: &str) -> bool {
        let is_there = self.rest().starts_with(expected);
        if is_there {
            self.at += expected.len();
        }
        is_there
    }

    fn error(&self, message: &str) -> String {
        located(self.text, self.at, message)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    pub(in crate::spec::file) fn any_value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            prop::num::f64::NORMAL.prop_map(Value::from),
            "(?s).{0,8}".prop_map(Value::from),
        ];
        leaf.prop_recursive(4, 32, 5, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                prop::collection::vec(("(?s).{0,4}", inner), 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    /// In the manner of `ascii(value)`.
    pub(in crate::spec::file) fn as_python(value: &Value) -> String {
        let quoted = |text: &str| {
            let escaped = text.chars().map(|c| match u32::from(c) {
                _ if c == '\'' || c == '\\' => format!("\\{c}"),
                0x20..0x7f => c.to_string(),
                code @ ..0x100 => format!("\\x{code:02x}"),
                code @ ..0x1_0000 => format!("\\u{code:04x}"),
                code => format!("\\U{code:08x}"),
            });
            format!("'{}'", escaped.collect::<String>())
        };
        match value {
            Value::Null => "None".to_owned(),
            Value::Bool(flag) => if *flag { "True" } else { "False" }.to_owned(),
            Value::Number(number) => number.to_string(),
            Value::String(text) => quoted(text),
            Value::Array(list) => {
                format!("[{}]", list.iter().map(as_python).collect::<Vec<_>>().join(", "))
            }
            Value::Object(fields) => {
                let fields = fields.iter().map(|(k, v)| format!("{}: {}", quoted(k), as_python(v)));
                format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
            }
        }
    }

    #[test]
    fn json_may_be_edited_by_hand() {
        let text = "// mine\n{a: [1, .5,], /* b */ 'b': ('//', \"\\ud83d\\ude00\"), # c\n}";
        assert_eq!(parse(text), Ok(json!({"a": [1, 0.5], "b": ["//", "😀"]})));
    }

    #[test]
    fn a_mistake_is_located() {
        for (text, error) in [
            ("{\"a\": 1\n \"b\": 2}", "expected a comma or } at line 2, column 2"),
            ("{\"a\": 1, \"a\": 2}", "\"a\" is given again at line 1, column 10"),
            ("{} {}", "more text follows the end at line 1, column 4"),
            ("[NaN]", "expected a value"),
            ("[,]", "expected a value"),
            ("['C:\\models']", "unknown escape"),
            ("['\\ud83d']", "unknown escape"),
            (&"[".repeat(100_000), "nested too deeply"),
        ] {
            assert!(parse(text).unwrap_err().contains(error), "{:?}", parse(text));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_value_is_read_back_from_json_and_from_python(value in any_value()) {
            for text in [format!("{value}"), format!("{value:#}"), as_python(&value)] {
                prop_assert_eq!(parse(&text), Ok(value.clone()));
            }
        }

        #[test]
        fn a_list_that_is_cut_off_is_an_error(value in any_value(), cut: prop::sample::Index) {
            let text = format!("[{value}]");
            prop_assert!(parse(&text[..text.floor_char_boundary(cut.index(text.len()))]).is_err());
        }
    }
}
