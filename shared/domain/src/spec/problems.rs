//! What is wrong with a spec, field by field.

use std::fmt;

use super::secret::redact;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub field: String,
    /// What is wrong, and what to write instead.
    pub message: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, thiserror::Error)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn one(field: &str, message: impl fmt::Display) -> Self {
        let mut problems = Self::default();
        problems.add(field, message);
        problems
    }

    pub fn add(&mut self, field: &str, message: impl fmt::Display) {
        self.0.push(Problem { field: redact(field), message: redact(&message.to_string()) });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn note<T>(&mut self, field: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.add(field, message)).ok()
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|p| format!("{}: {}", p.field, p.message)).collect();
        f.write_str(&lines.join("\n"))
    }
}

/// The one of `names` that `typed` is most likely a slip for.
pub fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const SIMILARITY_MIN: f64 = 0.6;
    const TYPED_MAX_CHARS: usize = 64;
    let typed: String = typed.chars().take(TYPED_MAX_CHARS).flat_map(char::to_lowercase).collect();
    let similarity = |name: &str| {
        let spelling = strsim::normalized_damerau_levenshtein(&typed, name);
        let is_shortened = typed.len() > 2 && name.starts_with(&typed);
        if is_shortened { SIMILARITY_MIN + spelling } else { spelling }
    };
    let scored = names.into_iter().map(|name| (similarity(name), name));
    let (score, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= SIMILARITY_MIN).then_some(name)
}
