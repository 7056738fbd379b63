//! What a spec may say but probably does not mean, as far as that shows without the model.

use super::{Settings, Spec};

impl Spec {
    /// What is allowed but probably not meant.
    pub fn warnings(&self) -> Vec<String> {
        let Settings { formatter, reward_formatter, generation } = self.assumed_settings();
        let mut warnings: Vec<_> = formatter.unused_content("formatter.").collect();
        warnings.extend(formatter.slips("formatter."));
        if self.reward.is_some() {
            warnings.extend(reward_formatter.slips("reward_formatter."));
        }
        let words = &generation.stopping_words;
        let about_words = words.iter().filter_map(|word| about_stopping_word(word, words));
        warnings.extend(about_words.map(|text| format!("generation_params.stopping_words {text}")));
        if generation.best_of > 1
            && (generation.sampling.temperature == 0.0 || generation.sampling.top_k == 1)
        {
            let same = "generation_params always take the likeliest token, so all candidates are \
                        the same; set best_of to 1";
            warnings.push(same.to_owned());
        }

        warnings
    }
}

fn about_stopping_word(word: &str, all: &[String]) -> Option<String> {
    // One that ends with another can still win, by starting earlier.
    let shorter = all.iter().find(|other| *other != word && word.starts_with(*other));
    if word.contains("\\n") {
        Some(
            "has a backslash and an n, not a line break; write \"\\n\" in double quotes".to_owned(),
        )
    } else if let Some(shorter) = shorter {
        Some(format!("has {word:?}, which never applies, since {shorter:?} stops a reply first"))
    } else if matches!(word, "<" | ">" | ":" | "*" | " ") {
        Some(format!("has {word:?}, which also cuts off ordinary text, such as \"*waves* <3 :>\""))
    } else {
        None
    }
}
