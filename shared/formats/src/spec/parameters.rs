//! Reads generation parameters, under their present names and their old ones.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use tiltyard_domain::{
    spec::{GivenParams, Sampling},
    text::excerpt,
};

use super::{Written, names, value};

impl Written {
    /// `strays` were written at the top level. A record repeats some there, for display.
    pub(super) fn read_parameters(
        &mut self,
        own: Map<String, Value>,
        strays: Map<String, Value>,
        is_record: bool,
    ) {
        let all = (own.iter().map(|entry| (entry, false))).chain(strays.iter().map(|e| (e, true)));
        let mut all: Vec<_> = all.filter(|((_, value), _)| !value.is_null()).collect();
        // It overrides the temperature, wherever that is written.
        all.sort_by_key(|((name, _), _)| *name == "do_sample");
        let mut seen = HashMap::new();
        for ((name, value), is_stray) in all {
            let meaning = names::parameter(name).unwrap_or(name);
            match seen.get(meaning) {
                None => {
                    seen.insert(meaning, value);
                    if is_stray {
                        self.warnings.push(format!("{name} was moved into generation_params"));
                    }
                    self.read_parameter(name, value);
                }
                Some(&first) if first == value => {}
                Some(first)
                    if value::number(first).is_ok_and(|n| value::number(value) == Ok(n)) => {}
                Some(_) if is_stray && is_record => self.warnings.push(format!(
                    "{name} is ignored, since generation_params has another value for it"
                )),
                Some(_) => self.problems.add(
                    &format!("generation_params.{meaning}"),
                    format!("is given twice, with different values; remove the other {name}"),
                ),
            }
        }
    }

    pub(super) fn read_parameter(&mut self, name: &str, value: &Value) {
        let field = format!("generation_params.{}", excerpt(name));
        if names::IGNORED_PARAMETERS.contains(&name) {
            self.warnings.push(format!("{field} is ignored: Tiltyard has no such setting"));
            return;
        }
        let remark = match names::parameter(name) {
            Some(meaning) => assign(&mut self.draft.generation_params, name, meaning, value),
            None => Err(names::explain_unknown(name, &Vec::from_iter(names::parameters()))),
        };
        if let Some(Some(remark)) = self.problems.note(&field, remark) {
            self.warnings.push(format!("{field} {remark}"));
        }
    }
}

/// Returns a remark if the value was not taken just as it was written.
fn assign(
    params: &mut GivenParams,
    name: &str,
    meaning: &str,
    value: &Value,
) -> Result<Option<String>, String> {
    // A line break is blank too, but it is the commonest stopping word.
    if value.is_null() || (value::is_blank(value) && meaning != "stopping_words") {
        reset(params, meaning);
        return Ok(None);
    }
    match meaning {
        _ if let Some(parameter) = Sampling::parameter(meaning) => {
            parameter.set(&mut params.sampling, value::number(value)?)?;
        }
        "eos_token_id" => params.eos_token_id = value::list(value, value::count)?,
        "max_input_tokens" => params.max_input_tokens = Some(value::count(value)?),
        "best_of" => params.best_of = Some(value::count(value)?),
        "max_output_tokens" => params.max_output_tokens = Some(value::count(value)?),
        "enable_thinking" => params.enable_thinking = Some(value::flag(value)?),
        "stopping_words" => {
            let (mut words, mut seen) = (value::list(value, value::text)?, HashSet::new());
            let has_empty = words.iter().any(String::is_empty);
            words.retain(|word| !word.is_empty() && seen.insert(word.clone()));
            params.stopping_words = Some(words);
            if has_empty {
                return Ok(Some("has an empty word, which is ignored".to_owned()));
            }
        }
        // What is left is do_sample.
        _ if value::flag(value)? => return Ok(None),
        _ => {
            params.sampling.temperature = Some(0.0);
            return Ok(Some("is false, which is read as a temperature of 0".to_owned()));
        }
    }
    Ok((name != meaning).then(|| format!("is read as {meaning}")))
}

/// Gives a parameter its default.
fn reset(params: &mut GivenParams, name: &str) {
    match name {
        "stopping_words" => params.stopping_words = None,
        "max_input_tokens" => params.max_input_tokens = None,
        "best_of" => params.best_of = None,
        "max_output_tokens" => params.max_output_tokens = None,
        "eos_token_id" => params.eos_token_id.clear(),
        "enable_thinking" => params.enable_thinking = None,
        _ => Sampling::parameter(name).into_iter().for_each(|it| it.unset(&mut params.sampling)),
    }
}
