//! The fields that both routes take.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use tiltyard_domain::{
    spec::{GenerationParams, GivenParams, GivenSampling, Problems, STOPPING_WORDS_MAX, Sampling},
    text::excerpt,
};

use super::other_fields;

/// OpenAI's own limits.
const CANDIDATES_MAX: u32 = 128;

const LOGIT_BIAS_MAX: f32 = 100.0;

const STOP_MAX_BYTES: usize = 1024;
/// What front ends send for "any seed", and for "no limit".
const UNSET: i64 = -1;

#[derive(Deserialize)]
#[serde(untagged, expecting = "a string or a list of strings")]
enum Stop {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
pub struct Options {
    n: Option<u32>,
    best_of: Option<u32>,
    max_tokens: Option<i64>,
    max_completion_tokens: Option<i64>,
    /// By the token's id, in digits.
    logit_bias: Option<BTreeMap<String, f32>>,
    stop: Option<Stop>,
    seed: Option<i64>,
    ignore_eos: Option<bool>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    /// The sampling parameters are among these.
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Options {
    /// The request's settings over `defaults`, checked. `own_fields` are those of the route itself.
    pub fn resolve(
        &self,
        defaults: &GenerationParams,
        own_fields: &[&str],
    ) -> Result<GenerationParams, Problems> {
        let mut problems = Problems::default();
        self.sampling(&mut problems).check("", &mut problems);
        let given = self.over(&defaults.into());
        let best_of = (self.best_of.filter(|&count| count > 0))
            .unwrap_or(defaults.best_of.max(self.n.unwrap_or(1)));
        let max_tokens = given.max_output_tokens.unwrap_or(defaults.max_output_tokens);
        let stops = given.stopping_words.clone().unwrap_or_default();
        let params = given.settled(stops, [defaults.max_input_tokens, best_of, max_tokens]);
        self.check(&params, &mut problems);
        other_fields::check(&self.others, own_fields, &params, &mut problems);
        if problems.is_empty() { Ok(params) } else { Err(problems) }
    }

    /// What the request sets, over what a spec does. Its stops add to the spec's.
    pub(crate) fn over(&self, spec: &GivenParams) -> GivenParams {
        let max_tokens = self.token_limits().filter_map(|limit| u64::try_from(limit).ok()).min();
        let stops = spec.stopping_words.iter().flatten().chain(self.stops());
        let own = GivenParams {
            sampling: self.sampling(&mut Problems::default()),
            stopping_words: Some(stops.filter(|word| !word.is_empty()).cloned().collect()),
            max_output_tokens: max_tokens.map(|limit| limit.try_into().unwrap_or(u32::MAX)),
            ..GivenParams::default()
        };
        own.or(spec)
    }

    fn sampling(&self, problems: &mut Problems) -> GivenSampling {
        let mut sampling = GivenSampling::default();
        for parameter in Sampling::PARAMETERS {
            let Some(value) = self.others.get(parameter.name).filter(|it| !it.is_null()) else {
                continue;
            };
            let number =
                value.as_f64().ok_or("is not a number; write one such as 4 or 0.9".to_owned());
            problems.note(parameter.name, number.and_then(|it| parameter.set(&mut sampling, it)));
        }
        // The smallest nucleus is the likeliest token.
        if sampling.top_p == Some(0.0) {
            (sampling.top_p, sampling.top_k) = (Some(1.0), Some(1));
        }
        sampling
    }

    fn check(&self, params: &GenerationParams, problems: &mut Problems) {
        if !(1..=params.best_of).contains(&self.n.unwrap_or(1)) || params.best_of > CANDIDATES_MAX {
            problems.add(
                "n and best_of",
                format!("use 1 to {CANDIDATES_MAX}, with best_of at least n"),
            );
        }
        if self.token_limits().any(|limit| limit < UNSET) {
            problems.add("max_tokens", "use a count, or leave it out");
        }
        let stops = self.stops();
        if stops.len() > STOPPING_WORDS_MAX || stops.iter().any(|stop| stop.len() > STOP_MAX_BYTES)
        {
            let limits =
                format!("use at most {STOPPING_WORDS_MAX}, of up to {STOP_MAX_BYTES} bytes each");
            problems.add("stop", limits);
        }
        let is_faulty = |&(token, bias): &(&String, &f32)| {
            token.parse::<u32>().is_err() || bias.abs() > LOGIT_BIAS_MAX
        };
        if let Some((token, bias)) = self.logit_bias.iter().flatten().find(is_faulty) {
            let remedy =
                format!("give tokens' ids with numbers from -{LOGIT_BIAS_MAX} to {LOGIT_BIAS_MAX}");
            problems.add("logit_bias", format!("has {:?}: {bias}; {remedy}", excerpt(token)));
        }
    }

    /// By token.
    pub fn logit_bias(&self) -> Vec<(u32, f32)> {
        let biases = self.logit_bias.iter().flatten();
        biases.filter_map(|(token, &bias)| Some((token.parse().ok()?, bias))).collect()
    }

    pub fn choices(&self) -> usize {
        self.n.unwrap_or(1) as usize
    }

    pub fn seed(&self) -> Option<u64> {
        self.seed.filter(|&seed| seed != UNSET).map(i64::cast_unsigned)
    }

    pub fn ignores_eos(&self) -> bool {
        self.ignore_eos.unwrap_or(false)
    }

    pub fn is_streamed(&self) -> bool {
        self.stream.unwrap_or(false)
    }

    pub fn streams_usage(&self) -> bool {
        self.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }

    fn token_limits(&self) -> impl Iterator<Item = i64> {
        self.max_tokens.into_iter().chain(self.max_completion_tokens)
    }

    fn stops(&self) -> &[String] {
        match &self.stop {
            Some(Stop::One(word)) => std::slice::from_ref(word),
            Some(Stop::Many(words)) => words,
            None => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn options(request: Value) -> Options {
        serde_json::from_value(request).unwrap()
    }

    fn resolve(request: Value) -> Result<GenerationParams, String> {
        let defaults =
            GenerationParams { stopping_words: vec!["\n".to_owned()], ..Default::default() };
        options(request).resolve(&defaults, &[]).map_err(|error| error.to_string())
    }

    #[test]
    fn a_clients_stops_add_to_the_specs() {
        for (stop, expected) in
            [(json!([]), &["\n"][..]), (json!(""), &["\n"]), (json!(["</s>"]), &["\n", "</s>"])]
        {
            assert_eq!(resolve(json!({"stop": stop})).unwrap().stopping_words, expected);
        }
    }

    #[test]
    fn the_lower_of_the_two_token_limits_counts() {
        for (old, new, expected) in [
            (Value::Null, json!(8), 8),
            (json!(4), json!(8), 4),
            (json!(-1), Value::Null, 512),
            (json!(1_u64 << 40), Value::Null, u32::MAX),
        ] {
            let params = resolve(json!({"max_tokens": old, "max_completion_tokens": new}));
            assert_eq!(params.unwrap().max_output_tokens, expected);
        }
    }

    #[test]
    fn a_seed_of_minus_one_is_no_seed() {
        assert_eq!(
            [-1, 0, 7].map(|seed| options(json!({"seed": seed})).seed()),
            [None, Some(0), Some(7)]
        );
    }

    #[test]
    fn the_ends_of_openais_ranges_are_taken_and_what_is_beyond_is_named() {
        let params = resolve(json!({"top_p": 0, "n": 128, "best_of": 0})).unwrap();
        assert_eq!((params.sampling.top_k, params.best_of), (1, 128));
        for (field, value) in
            [("n", json!(129)), ("max_tokens", json!(-2)), ("logit_bias", json!({"a": 1}))]
        {
            assert!(resolve(json!({field: value})).unwrap_err().starts_with(field));
        }
    }
}
