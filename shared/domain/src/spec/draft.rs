//! A spec as it was written, and the checks that make a [`Spec`] of it.

use std::{collections::BTreeMap, str::FromStr};

use serde::Serialize;

use super::{
    Checkpoint, EndpointAddress, GivenParams, Kind, MODEL_NAME_MAX_CHARS, Member, Override,
    Problems, Source, Spec, address, source,
};
use crate::{
    id::SubmissionId,
    prompt::{FormatterChoice, Templates},
    text::excerpt,
};

const MEMBERS: std::ops::RangeInclusive<usize> = 2..=16;

/// Nothing is checked yet.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Draft {
    pub model_repo: String,
    pub revision: Option<String>,
    pub base_repo: Option<String>,
    pub endpoint: Option<EndpointAddress>,
    pub blend: Vec<String>,
    /// By the id of a member of the blend.
    #[serde(rename = "override")]
    pub overrides: BTreeMap<String, Override>,
    pub model_name: Option<String>,
    pub reward_repo: Option<String>,
    pub reward_base_repo: Option<String>,
    pub formatter: Templates,
    pub reward_formatter: Templates,
    pub generation_params: GivenParams,
    pub quantization: Option<String>,
    pub platform: Option<String>,
}

impl Draft {
    /// Checks everything, and reports every problem at once.
    pub fn resolve(&self) -> Result<Spec, Problems> {
        let mut problems = Problems::default();
        let spec = self.parse(&mut problems);
        self.generation_params.check("generation_params.", &mut problems);
        if given(&self.model_name).is_some_and(|name| {
            name.chars().count() > MODEL_NAME_MAX_CHARS || name.contains(char::is_control)
        }) {
            let limit = format!(
                "use one line of at most {MODEL_NAME_MAX_CHARS} characters, with no tabs or control codes"
            );
            problems.add("model_name", limit);
        }
        if let Ok(Checkpoint { source, revision: Some(revision), .. }) = self.model() {
            problems.note("revision", source::check_revision(&source, &revision));
        }
        self.check_members(&mut problems);
        self.check_applies(&mut problems);
        spec.filter(|_| problems.is_empty()).ok_or(problems)
    }

    /// For a spec from the log: it stays readable even if the limits have since been tightened.
    pub fn restore(&self) -> Result<Spec, Problems> {
        let mut problems = Problems::default();
        self.parse(&mut problems).ok_or(problems)
    }

    fn parse(&self, problems: &mut Problems) -> Option<Spec> {
        let kind = self.kind(problems);
        let reward = problems.note("reward_repo", on_main(&self.reward_repo));
        let reward_base = problems.note("reward_base_repo", on_main(&self.reward_base_repo));
        let formatter = FormatterChoice::parse(&self.formatter, "formatter.", problems);
        let reward_formatter =
            FormatterChoice::parse(&self.reward_formatter, "reward_formatter.", problems);
        let scheme = problems.note("quantization", choice(&self.quantization));
        let platform = problems.note("platform", choice(&self.platform));
        let (kind, base, mut generation) = (kind?, reward_base?, self.generation_params.clone());
        // An endpoint has defaults of its own. Ours are written down, so that they can change.
        if let Kind::Weights(_) = kind {
            generation.sampling = generation.sampling.or_defaults().into();
        }
        Some(Spec {
            kind,
            model_name: given(&self.model_name).map(str::to_owned),
            reward: reward?.map(|source| Checkpoint { base, ..source.into() }),
            formatter: formatter?,
            reward_formatter: reward_formatter?,
            generation,
            scheme: scheme?,
            platform: platform?,
        })
    }

    fn kind(&self, problems: &mut Problems) -> Option<Kind> {
        match (self.model_repo.trim(), &self.endpoint, &self.blend[..]) {
            (_, None, []) => {
                let model = problems.note("model_repo", self.model());
                let base = problems.note("base_repo", on_main(&self.base_repo));
                Some(Kind::Weights(Checkpoint { base: base?, ..model? }))
            }
            ("", Some(address), []) => address.checked(problems).map(Kind::Endpoint),
            ("", None, ids) => {
                let members = Vec::from_iter(ids.iter().map(|id| self.member(id, problems)));
                members.into_iter().collect::<Option<_>>().map(Kind::Blend)
            }
            _ => {
                problems
                    .add("spec", "has more than one of model_repo, endpoint and blend; keep one");
                None
            }
        }
    }

    /// With the revision in its address, if it has one.
    fn model(&self) -> Result<Checkpoint, String> {
        let (name, in_address) = address::split(self.model_repo.trim())?;
        match (in_address, given(&self.revision)) {
            (Some(one), Some(other)) if one != other => Err(format!(
                "names the revision {:?}, and revision names another; leave one out",
                excerpt(&one)
            )),
            (one, other) => {
                let revision = one.or(other.map(str::to_owned));
                Ok(Checkpoint { source: name.parse()?, revision, base: None })
            }
        }
    }

    fn member(&self, id: &str, problems: &mut Problems) -> Option<Member> {
        let Override { formatter, generation_params: generation } =
            self.overrides.get(id.trim()).cloned().unwrap_or_default();
        let id = id.trim().parse::<SubmissionId>().map_err(|error| error.to_string());
        let id = problems.note("blend", id)?;
        let prefix = format!("override.{id}.formatter.");
        Some(Member {
            formatter: FormatterChoice::parse(&formatter, &prefix, problems)?,
            id,
            generation,
        })
    }

    fn check_members(&self, problems: &mut Problems) {
        let ids = Vec::from_iter(self.blend.iter().map(|id| id.trim()));
        if !ids.is_empty() && !MEMBERS.contains(&ids.len()) {
            problems.add("blend", format!("give {} to {} ids", MEMBERS.start(), MEMBERS.end()));
        } else if let Some(at) = (0..ids.len()).find(|&at| ids[..at].contains(&ids[at])) {
            problems.add("blend", format!("has {} twice; name each member once", excerpt(ids[at])));
        }
        for (id, Override { generation_params, .. }) in &self.overrides {
            let field = format!("override.{}", excerpt(id));
            generation_params.check(&format!("{field}.generation_params."), problems);
            if !ids.contains(&id.as_str()) {
                problems.add(&field, "is not in blend; name one of its members");
            }
        }
    }

    /// A setting that would do nothing is refused, since its writer expects something of it.
    fn check_applies(&self, problems: &mut Problems) {
        let (params, has_reward) = (&self.generation_params, given(&self.reward_repo).is_some());
        let is_written = |templates: &Templates| *templates != Templates::default();
        let mut refuse = |settings: &[(&str, bool)], remedy: &str| {
            let set = settings.iter().filter(|(_, is_set)| *is_set);
            set.for_each(|(field, _)| problems.add(field, remedy));
        };
        let reward_base = given(&self.reward_base_repo).is_some();
        refuse(&[("reward_base_repo", reward_base && !has_reward)], "needs a reward_repo");
        let of_weights = [
            ("revision", given(&self.revision).is_some()),
            ("base_repo", given(&self.base_repo).is_some()),
            ("formatter", is_written(&self.formatter)),
            ("quantization", given(&self.quantization).is_some() && !has_reward),
            ("platform", given(&self.platform).is_some()),
        ];
        match (self.model_repo.trim(), &self.endpoint, &self.blend[..]) {
            ("", Some(_), []) => {
                let of_tokens = [
                    ("generation_params.max_input_tokens", params.max_input_tokens.is_some()),
                    ("generation_params.eos_token_id", !params.eos_token_id.is_empty()),
                    ("generation_params.enable_thinking", params.enable_thinking.is_some()),
                ];
                let remedy =
                    "does not apply to an endpoint, which gets whole messages; leave it out";
                refuse(&[&of_weights[..], &of_tokens].concat(), remedy);
                let is_unranked = params.best_of > Some(1) && !has_reward;
                let remedy = "needs a reward_repo, since nothing else ranks an endpoint's replies";
                refuse(&[("generation_params.best_of", is_unranked)], remedy);
            }
            ("", None, [_, ..]) => {
                let of_members = [
                    ("reward_repo", has_reward),
                    ("reward_formatter", is_written(&self.reward_formatter)),
                    ("generation_params", *params != GivenParams::default()),
                ];
                let remedy = "does not apply to a blend; set it for a member, or under override";
                refuse(&[&of_weights[..], &of_members].concat(), remedy);
            }
            _ => {}
        }
    }
}

/// A model that is read from its main branch, by its name, its address on the Hub, or its folder.
pub fn source_on_main(text: &str) -> Result<Source, String> {
    match address::split(text)? {
        (name, Some(revision)) if revision != "main" => {
            Err(format!("names a revision, but this model is read from main; give {name}"))
        }
        (name, _) => name.parse(),
    }
}

fn on_main(field: &Option<String>) -> Result<Option<Source>, String> {
    given(field).map(source_on_main).transpose()
}

impl From<&Spec> for Draft {
    fn from(spec: &Spec) -> Self {
        let (model, reward) = (spec.kind.checkpoint(), spec.reward.as_ref());
        let base = |of: Option<&Checkpoint>| of?.base.as_ref().map(Source::to_string);
        let overrides = spec.kind.members().iter().map(|Member { id, formatter, generation }| {
            let (formatter, generation_params) = (formatter.templates(), generation.clone());
            (id.to_string(), Override { formatter, generation_params })
        });
        Self {
            model_repo: model.map(|model| model.source.to_string()).unwrap_or_default(),
            revision: model.and_then(|model| model.revision.clone()),
            base_repo: base(model),
            endpoint: spec.kind.endpoint().cloned(),
            blend: spec.kind.members().iter().map(|member| member.id.to_string()).collect(),
            overrides: overrides.filter(|(_, it)| *it != Override::default()).collect(),
            model_name: spec.model_name.clone(),
            reward_repo: reward.map(|reward| reward.source.to_string()),
            reward_base_repo: base(reward),
            formatter: spec.formatter.templates(),
            reward_formatter: spec.reward_formatter.templates(),
            generation_params: spec.generation.clone(),
            quantization: spec.has_models().then(|| spec.scheme.to_string()),
            platform: model.map(|_| spec.platform.to_string()),
        }
    }
}

/// Web forms send a blank for a field that was left empty.
fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn choice<T: FromStr + Default + strum::VariantNames>(field: &Option<String>) -> Result<T, String> {
    let Some(text) = given(field) else { return Ok(T::default()) };
    text.parse().map_err(|_| {
        format!("{:?} is not available; use {}", excerpt(text), T::VARIANTS.join(" or "))
    })
}
