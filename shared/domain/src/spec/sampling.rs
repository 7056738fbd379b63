//! The parameters by which the next token is picked.
//!
//! The one table here drives the reading of specs and requests, their ranges, the stored form, the
//! OpenAPI document and the console's form.

use serde::Serialize;

use super::Problems;

/// Calls the macro `$then` with every parameter: its type, default, label, range and storage.
#[macro_export]
macro_rules! with_sampling_parameters {
    ($then:ident) => {
        $then! {
            /// 0 always takes the likeliest token.
            temperature: f64 = 1.0, "Temperature", Between(0.0, 100.0), Always;
            /// Keeps the likeliest tokens that make up this share. 1 turns it off.
            top_p: f64 = 1.0, "Top p", Factor(1.0), Always;
            /// Drops the tokens with less than this share of the best one's chance.
            min_p: f64 = 0.0, "Min p", Between(0.0, 1.0), Always;
            /// Keeps so many of the likeliest tokens. 0 turns it off.
            top_k: u32 = 40, "Top k", Count, Always;
            /// Is taken off the logit of each token that the reply already has.
            presence_penalty: f64 = 0.0, "Presence penalty", Between(-2.0, 2.0), Always;
            /// Is taken off a token's logit for each time that the reply has it.
            frequency_penalty: f64 = 0.0, "Frequency penalty", Between(-2.0, 2.0), Always;
            /// Scales the logit of each token of the prompt and the reply. 1 turns it off.
            repetition_penalty: f64 = 1.0, "Repetition penalty", Factor(10.0), IfSet { since: 1 };
        }
    };
}

/// The values that a parameter may have.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Range {
    Between(f64, f64),
    /// More than 0, and at most this.
    Factor(f64),
    /// A whole number. As in vLLM, -1 stands for 0.
    Count,
}

/// When a fact has a parameter.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Storage {
    Always,
    /// Unless it has its default. Such a fact needs this version of the log's schema.
    IfSet {
        since: u32,
    },
}

pub struct Parameter {
    pub name: &'static str,
    pub label: &'static str,
    pub help: &'static str,
    pub range: Range,
    pub storage: Storage,
    pub get: fn(&GivenSampling) -> Option<f64>,
    set: fn(&mut GivenSampling, Option<f64>),
}

macro_rules! declare {
    ($(#[doc = $help:literal] $name:ident: $type:ty = $default:expr, $label:expr, $range:expr, $storage:expr;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Serialize)]
        pub struct Sampling {
            $(#[doc = $help] pub $name: $type,)*
        }

        /// The parameters that somebody has set.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
        pub struct GivenSampling {
            $(pub $name: Option<$type>,)*
        }

        impl GivenSampling {
            pub fn or(self, other: Self) -> Self {
                Self { $($name: self.$name.or(other.$name),)* }
            }

            pub fn or_defaults(self) -> Sampling {
                Sampling { $($name: self.$name.unwrap_or($default),)* }
            }
        }

        /// As a fact has them.
        impl From<Sampling> for GivenSampling {
            fn from(sampling: Sampling) -> Self {
                use Storage::*;
                Self { $($name: Some(sampling.$name).filter(|&it| $storage == Always || it != $default),)* }
            }
        }

        impl Default for Sampling {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Sampling {
            pub const PARAMETERS: &[Parameter] = {
                use {Range::*, Storage::*};
                &[$(Parameter {
                    name: stringify!($name),
                    label: $label,
                    help: $help.trim_ascii(),
                    range: $range,
                    storage: $storage,
                    get: |sampling| sampling.$name.map(Into::into),
                    set: |sampling, value| sampling.$name = value.map(|value| value as $type),
                },)*]
            };
        }
    };
}
with_sampling_parameters!(declare);

impl Sampling {
    pub fn parameter(name: &str) -> Option<&'static Parameter> {
        Self::PARAMETERS.iter().find(|parameter| parameter.name == name)
    }
}

impl GivenSampling {
    /// Adds what is out of range to `problems`, with `prefix` before each parameter's name.
    pub fn check(&self, prefix: &str, problems: &mut Problems) {
        for Parameter { name, range, get, .. } in Sampling::PARAMETERS {
            let Some(value) = get(self) else { continue };
            let remedy = match *range {
                Range::Between(least, most) if !(least..=most).contains(&value) => {
                    format!("use {least} to {most}")
                }
                Range::Factor(most) if !(value > 0.0 && value <= most) => {
                    format!("use more than 0 and at most {most}, where 1 turns it off")
                }
                _ => continue,
            };
            problems.add(&format!("{prefix}{name}"), format!("{value} is out of range; {remedy}"));
        }
    }
}

impl Parameter {
    /// Fails only if the type cannot hold the value. [`GivenSampling::check`] looks at its range.
    pub fn set(&self, sampling: &mut GivenSampling, value: f64) -> Result<(), String> {
        if self.range == Range::Count && value != -1.0 && f64::from(value as u32) != value {
            return Err(format!(
                "{value} is out of range; use a whole number that is not negative"
            ));
        }
        (self.set)(sampling, Some(value));
        Ok(())
    }

    pub fn unset(&self, sampling: &mut GivenSampling) {
        (self.set)(sampling, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_whole_and_minus_one_turns_it_off() {
        let set = |value| {
            let mut sampling = GivenSampling::default();
            Sampling::parameter("top_k")?.set(&mut sampling, value).ok().and(sampling.top_k)
        };
        assert_eq!([7.0, -1.0, -2.0, 0.5, 1e10].map(set), [Some(7), Some(0), None, None, None]);
    }
}
