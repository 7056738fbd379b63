//! What a judge is called. Its name is stored with each of its verdicts, and is the key of its board.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::{prompt::FormatterChoice, spec::Source, text::without_folders};

pub const PERSONA: &str = "persona";
/// The reward model that judges an experiment which names no other.
pub const DEFAULT_JUDGE: &str = "Skywork/Skywork-Reward-V2-Qwen3-0.6B";
const REWARD_MODEL: &str = "reward model ";
/// Ends every refusal of a judge.
pub const CHOICES: &str = "Give --judge one of: `persona`, a reward model's Hub name or folder, a \
    spec file with an `endpoint`, or a deployed submission that has a reward model";

/// Tells one judge from another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    plain_name: String,
    fingerprint: Option<String>,
}

impl Identity {
    /// `fingerprint` is that of the NLI model's files.
    pub fn of_persona(fingerprint: String) -> Self {
        Self { plain_name: PERSONA.to_owned(), fingerprint: Some(fingerprint) }
    }

    /// `fingerprint` is that of its files.
    pub fn of_reward_model(source: &Source, fingerprint: String) -> Self {
        Self { plain_name: reward_model_name(source), fingerprint: Some(fingerprint) }
    }

    /// The log has no fingerprint of a submission's files, so its reward model is taken for the first
    /// that came from `source`. Read through templates of its own, it is another judge.
    pub fn of_deployed(source: &Source, formatter: &FormatterChoice) -> Self {
        let mut plain_name = reward_model_name(source);
        let defaults = [true, false].map(|has_own| FormatterChoice::default().settle(has_own));
        if let FormatterChoice::Given(given) = formatter
            && !defaults.contains(given)
        {
            let templates = serde_json::json!(given.templates()).to_string();
            plain_name = format!("{plain_name}@{}", fingerprint([&*templates]));
        }
        Self { plain_name, fingerprint: None }
    }

    /// `address` must hold no credentials, since those change while the judge stays the same.
    pub fn of_endpoint(model: &str, address: &str, rubric: Option<&str>) -> Self {
        let fingerprint = fingerprint([address].into_iter().chain(rubric));
        Self { plain_name: model.to_owned(), fingerprint: Some(fingerprint) }
    }

    /// Different judges can have the same one: a folder is trained again, or two servers use one name.
    pub fn plain_name(&self) -> &str {
        &self.plain_name
    }

    pub fn fingerprint(&self) -> Option<&str> {
        self.fingerprint.as_deref()
    }

    /// `holder` is the fingerprint of the judge that had the plain name first, if any has had it.
    pub fn name(&self, holder: Option<&str>) -> String {
        match (self.fingerprint(), holder) {
            (Some(own), Some(holder)) if own != holder => format!("{}@{own}", self.plain_name),
            _ => self.plain_name.clone(),
        }
    }
}

fn reward_model_name(source: &Source) -> String {
    // That drops the slash at the end which a shell's completion adds.
    let tidy = PathBuf::from_iter(Path::new(source.as_str()).components());
    format!("{REWARD_MODEL}{}", tidy.display())
}

/// A judge's name for those who may not know the server's folders.
pub fn public_name(name: &str) -> String {
    match name.strip_prefix(REWARD_MODEL).filter(|source| source.starts_with('/')) {
        Some(path) => format!("{REWARD_MODEL}{}@{}", without_folders(path), fingerprint([path])),
        None => name.to_owned(),
    }
}

/// Short enough to be typed as part of a name.
pub fn fingerprint<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    const BYTES: usize = 4;
    hex::encode(&Sha256::digest(Vec::from_iter(parts).join("\n"))[..BYTES])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{prompt::Templates, spec::Problems};

    #[test]
    fn a_folder_has_one_name_however_its_path_is_spelt() {
        let name = |text: &str| reward_model_name(&text.parse().unwrap());
        for path in ["/runs/rm", "/runs/rm/", "/runs/./rm", "/runs//rm/."] {
            assert_eq!(name(path), "reward model /runs/rm");
        }
        assert_eq!(name("acme/rm"), "reward model acme/rm");
    }

    #[test]
    fn a_submissions_reward_model_is_another_judge_only_under_a_formatter_of_its_own() {
        let name = |preset: &str| {
            let templates = Templates { preset: Some(preset.to_owned()), ..Templates::default() };
            let formatter = FormatterChoice::parse(&templates, "", &mut Problems::default());
            Identity::of_deployed(&"acme/rm".parse().unwrap(), &formatter.unwrap()).name(Some("1"))
        };
        assert_eq!(["", "pygmalion", "chat_template"].map(name), ["reward model acme/rm"; 3]);
        assert!(name("chatml").starts_with("reward model acme/rm@"));
    }

    #[test]
    fn the_first_judge_keeps_a_plain_name_and_a_later_one_adds_its_fingerprint() {
        let [first, later] = ["http://one/v1", "http://other/v1"]
            .map(|url| Identity::of_endpoint("critic", url, None));
        assert_eq!([first.name(None), first.name(first.fingerprint())], ["critic", "critic"]);
        let expected = format!("critic@{}", later.fingerprint().unwrap());
        assert_eq!(later.name(first.fingerprint()), expected);
    }
}
