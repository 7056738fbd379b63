//! Runs a stranger's Jinja template as transformers does, under limits.

use std::{collections::BTreeMap, error::Error as StdError, thread, time::SystemTime};

use jiff::{Timestamp, fmt::strtime};
use minijinja::{Environment, Error, ErrorKind, Value, context, syntax::SyntaxConfig, tests};

use super::marks::TYPED;
use crate::text::excerpt;

/// Templates that describe tools have up to a third of this.
const SOURCE_MAX_BYTES: usize = 64 << 10;
/// An instruction costs one, and so do 64 bytes of any string, so this bounds time, memory and
/// output. A turn takes about a hundred.
const FUEL: u64 = 200_000;
/// The library recurses once for each link of a chain such as `a+a+…`, and each level of a nested
/// value. The two limits above keep that within this much stack, which is reserved, not used.
const STACK_BYTES: usize = 256 << 20;
const RECURSION_MAX: usize = 100;
const NAME: &str = "chat_template";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("the model has no chat template, in chat_template.jinja or tokenizer_config.json")]
    Missing,
    #[error("the model's chat template has more than {SOURCE_MAX_BYTES} bytes")]
    TooLong,
    #[error("the model's chat template does more work than any chat needs")]
    Exhausted,
    #[error("the model's chat template leaves the messages out")]
    LosesMessages,
    #[error("the model's chat template fails: {0}")]
    Failed(String),
}

impl From<Error> for TemplateError {
    fn from(error: Error) -> Self {
        let causes = std::iter::successors(Some::<&dyn StdError>(&error), |&error| error.source());
        if causes
            .filter_map(|cause| cause.downcast_ref::<Error>())
            .any(|cause| cause.kind() == ErrorKind::OutOfFuel)
        {
            Self::Exhausted
        } else {
            Self::Failed(excerpt(&error.to_string().replace(TYPED, "")))
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Message {
    pub(super) role: &'static str,
    pub(super) name: Option<String>,
    pub(super) content: String,
}

/// How a rendered chat ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// With the opening of the bot's reply.
    Open { thinks: bool },
    /// With its last turn, as in training.
    Closed,
}

#[derive(Debug, Clone)]
pub(super) struct Jinja(Environment<'static>);

impl Jinja {
    pub(super) fn compile(
        source: &str,
        special_tokens: BTreeMap<String, String>,
        clock: fn() -> SystemTime,
    ) -> Result<Self, TemplateError> {
        if source.len() > SOURCE_MAX_BYTES {
            return Err(TemplateError::TooLong);
        }
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_fuel(Some(FUEL));
        jinja.set_recursion_limit(RECURSION_MAX);
        jinja.set_debug(false);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        // Templates guard their tools with this, and Python cannot iterate over None.
        jinja.add_test("iterable", |value: &Value| !value.is_none() && tests::is_iterable(value));
        jinja.add_function("raise_exception", |message: String| Err::<String, _>(invalid(message)));
        jinja.add_function("strftime_now", move |format: &str| {
            let now = Timestamp::try_from(clock()).map_err(invalid)?;
            strtime::format(format, now).map_err(invalid)
        });
        special_tokens.into_iter().for_each(|(name, token)| jinja.add_global(name, token));
        // Jinja reads every kind of line ending as a line feed.
        let source = without_generation_tags(&source.replace("\r\n", "\n"));
        on_deep_stack(|| jinja.add_template_owned(NAME, source))?;
        Ok(Self(jinja))
    }

    /// What transformers would make of the messages.
    pub(super) fn render(
        &self,
        messages: &[Message],
        ending: Ending,
    ) -> Result<String, TemplateError> {
        let messages: Value = (messages.iter())
            .map(|&Message { role, ref name, ref content }| match name {
                Some(name) => context! { role, name, content },
                None => context! { role, content },
            })
            .collect();
        let enable_thinking = match ending {
            Ending::Open { thinks } => Value::from(thinks),
            // Trainers leave it unset.
            Ending::Closed => Value::UNDEFINED,
        };
        let variables = context! {
            messages,
            add_generation_prompt => ending != Ending::Closed,
            enable_thinking,
            tools => (),
            documents => (),
        };
        on_deep_stack(|| self.0.get_template(NAME)?.render(variables))
    }
}

/// A panic in the library is the template's failure too.
fn on_deep_stack<T: Send>(
    work: impl FnOnce() -> Result<T, Error> + Send,
) -> Result<T, TemplateError> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        Ok(thread.map_err(invalid)?.join().map_err(|_| invalid("it cannot be run"))??)
    })
}

fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

/// transformers has a block of its own that marks the bot's turns for training. It adds no text.
fn without_generation_tags(source: &str) -> String {
    let tags = source.split("{%").enumerate().map(|(index, tag)| {
        let name = tag.split_once("%}").map(|(inside, _)| inside.trim_matches(['-', '+', ' ']));
        match name.filter(|_| index > 0) {
            Some(name @ "generation") => tag.replacen(name, "with", 1),
            Some(name @ "endgeneration") => tag.replacen(name, "endwith", 1),
            _ => tag.to_owned(),
        }
    });
    tags.collect::<Vec<_>>().join("{%")
}
