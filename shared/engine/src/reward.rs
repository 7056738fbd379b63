//! Scores candidates that all continue one context, which is read only once if the model allows.

use std::{path::Path, sync::Arc};

use tiltyard_domain::{
    artifact::Footprint,
    chat::ChatRequest,
    memory::{REWARD_PASS_TEXTS, REWARD_PASS_TOKENS},
    preference::TrainedOn,
    prompt::{Formatter, FormatterChoice, Rendered, Text},
    spec::GenerationParams,
};
use tiltyard_kernels::Cpu;

use crate::{
    Classifier, ModelError, Tokenizer,
    batch::Run,
    cache::{Cache, round_to_blocks},
    checkpoint::{TRAINED_ON_FILE, read_small},
    framing::{Input, Keep},
    generate::common_prefix,
    prompter::{
        OwnTemplate, PromptError, Reading, RewardContext, RewardPrompter, model_traits, spaced,
    },
};

/// Of the shared context in one pass, so that a long chat neither stalls generation nor takes
/// memory for all of its activations.
const SHARED_TOKENS_PER_PASS: usize = 256;

pub struct RewardModel {
    classifier: Arc<Classifier>,
    own_template: OwnTemplate,
    prompter: RewardPrompter,
    trained_on: Arc<TrainedOn>,
}

impl RewardModel {
    /// It reads chats through its own chat template, or in Pygmalion's format if it has none.
    pub fn load(folder: &Path, cpu: Cpu) -> Result<Self, PromptError> {
        Self::load_with(folder, cpu, &FormatterChoice::default())
    }

    pub fn load_with(
        folder: &Path,
        cpu: Cpu,
        formatter: &FormatterChoice,
    ) -> Result<Self, PromptError> {
        Self::new(Classifier::load(folder, cpu)?, folder, formatter)
    }

    pub(crate) fn new(
        classifier: Classifier,
        folder: &Path,
        formatter: &FormatterChoice,
    ) -> Result<Self, PromptError> {
        classifier.architecture.check_is_reward()?;
        let context = classifier.model.dimensions.context;
        let formatter = formatter.settle(model_traits(folder, context)?.has_chat_template);
        let own_template = OwnTemplate::read(folder, classifier.tokenizer());
        let prompter = RewardPrompter::new(&own_template, context, formatter)?;
        let trained_on = read_trained_on(folder)?.into();
        Ok(Self { classifier: Arc::new(classifier), own_template, prompter, trained_on })
    }

    /// It then reads no more than the last `window` tokens of a text.
    pub fn limited_to(mut self, window: usize) -> Self {
        self.prompter.context = self.prompter.context.min(window);
        self
    }

    /// The same weights, which read chats through another formatter.
    pub fn with_formatter(&self, formatter: Formatter) -> Result<Self, PromptError> {
        Ok(Self {
            prompter: RewardPrompter::new(&self.own_template, self.prompter.context, formatter)?,
            classifier: Arc::clone(&self.classifier),
            own_template: self.own_template.clone(),
            trained_on: Arc::clone(&self.trained_on),
        })
    }

    /// Only a model that was trained here can tell.
    pub fn was_trained_on(&self, chat: &ChatRequest) -> bool {
        self.trained_on.has(chat)
    }

    pub fn footprint(&self) -> Footprint {
        self.classifier.model.footprint
    }

    pub fn formatter(&self) -> &Formatter {
        &self.prompter.formatter
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        self.classifier.tokenizer()
    }

    /// Prepares to score replies to `chat` as people read them: without the space that they began with.
    pub fn rank_replies(
        &self,
        chat: ChatRequest,
        replies: &[&str],
        params: &GenerationParams,
    ) -> Result<Ranking, PromptError> {
        let context = RewardContext::Chat(chat);
        let ranking = match self.prompter.read(self.tokenizer(), &context, replies, params)? {
            Reading::Closed(texts) => self.closed(texts),
            Reading::Continued(start) => {
                let replies = Vec::from_iter(replies.iter().map(|it| spaced(&start.text, it)));
                self.begin(&start.text, &Vec::from_iter(replies.iter().map(String::as_str)))
            }
        };
        Ok(ranking?)
    }

    /// Prepares to score candidates as they were generated with `params`. No control token is read in them.
    pub fn rank(
        &self,
        context: &RewardContext,
        candidates: &[&str],
        params: &GenerationParams,
    ) -> Result<Ranking, PromptError> {
        Ok(match self.prompter.read(self.tokenizer(), context, candidates, params)? {
            Reading::Closed(texts) => self.closed(texts)?,
            Reading::Continued(start) => self.begin(&start.text, candidates)?,
        })
    }

    fn closed(&self, texts: Vec<Rendered>) -> Result<Ranking, ModelError> {
        let inputs = texts.iter().map(|one| self.classifier.unframed_input(&one.text));
        let inputs = inputs.collect::<Result<_, _>>()?;
        Ok(self.ranking(inputs, texts.into_iter().map(|one| one.text.into()).collect()))
    }

    /// Prepares to score a text that is already formatted, followed by each candidate.
    pub fn begin(&self, context: &Text, candidates: &[&str]) -> Result<Ranking, ModelError> {
        let inputs = candidates.iter().map(|candidate| self.input(context, candidate));
        let texts = candidates.iter().map(|candidate| context.followed_by(candidate).into());
        Ok(self.ranking(inputs.collect::<Result<_, _>>()?, texts.collect()))
    }

    fn ranking(&self, mut inputs: Vec<Input>, texts: Vec<String>) -> Ranking {
        let model = &self.classifier.model;
        for Input { tokens, types } in &mut inputs {
            let excess = tokens.len().saturating_sub(self.prompter.context);
            tokens.drain(..excess);
            types.drain(..excess);
        }
        let in_common = |Input { tokens, .. }: &Input| {
            common_prefix(&inputs[0].tokens, tokens).min(tokens.len() - 1)
        };
        let longest = inputs.iter().map(|input| input.tokens.len()).max().unwrap_or(0);
        let is_long = |tokens| model.cache_layout.is_long(tokens);
        let can_share = !model.dimensions.is_bidirectional
            && inputs.iter().all(|input| is_long(input.tokens.len()) == is_long(longest));
        let shared_len = inputs.iter().map(in_common).min().filter(|_| can_share).unwrap_or(0);
        Ranking {
            classifier: Arc::clone(&self.classifier),
            texts,
            inputs,
            shared_len,
            shared: model.cache(longest),
            logits: Vec::new(),
        }
    }

    /// A cross-encoder reads the two as a pair. Any other model reads them as one text, which is
    /// tokenized whole, since tokens can span the seam.
    fn input(&self, context: &Text, candidate: &str) -> Result<Input, ModelError> {
        if self.classifier.model.dimensions.is_bidirectional {
            self.classifier.input(context, Some(&Text::typed(candidate)), Keep::End)
        } else {
            self.classifier.input(&context.followed_by(candidate), None, Keep::End)
        }
    }
}

fn read_trained_on(folder: &Path) -> Result<TrainedOn, ModelError> {
    let bytes = match read_small(folder, TRAINED_ON_FILE) {
        Err(ModelError::MissingFile(_)) => return Ok(TrainedOn::default()),
        found => found?,
    };
    TrainedOn::parse(&String::from_utf8_lossy(&bytes))
        .map_err(|line| ModelError::malformed(TRAINED_ON_FILE, format!("line {line} is no digest")))
}

/// The scoring of one request's candidates, a pass at a time.
pub struct Ranking {
    classifier: Arc<Classifier>,
    texts: Vec<String>,
    inputs: Vec<Input>,
    /// How many tokens at the start of the inputs are read once for all of them.
    shared_len: usize,
    shared: Cache,
    /// Of each candidate that has been read.
    logits: Vec<Vec<f32>>,
}

impl Ranking {
    /// What the model reads for each candidate.
    pub fn texts(&self) -> &[String] {
        &self.texts
    }

    /// The most KV cache that it holds at once.
    pub fn cache_tokens(&self) -> usize {
        let own =
            self.inputs.iter().map(|input| round_to_blocks(input.tokens.len() - self.shared_len));
        let in_one_pass = own.clone().sum::<usize>().min(REWARD_PASS_TOKENS as usize);
        let states = 1 + self.inputs.len().min(REWARD_PASS_TEXTS as usize);
        round_to_blocks(self.shared_len)
            + own.fold(in_one_pass, usize::max)
            + states * self.classifier.model.footprint.state_tokens() as usize
    }

    /// Makes every pass that is left.
    pub fn finish(&mut self) -> Vec<f32> {
        loop {
            if let Some(scores) = self.advance() {
                return scores;
            }
        }
    }

    /// After the last pass, returns each candidate's score: logit 1 of two, or the only logit.
    pub fn advance(&mut self) -> Option<Vec<f32>> {
        if self.shared.len() < self.shared_len {
            let unread = &self.inputs[0].tokens[self.shared.len()..self.shared_len];
            let tokens = &unread[..unread.len().min(SHARED_TOKENS_PER_PASS)];
            let run = Run { shared: None, own: &mut self.shared, tokens, wanted: 0 };
            self.classifier.model.forward(&mut [run]);
            return None;
        }
        if let unread @ [_, ..] = &self.inputs[self.logits.len()..] {
            self.logits.extend(self.classifier.pass(Some(&self.shared), unread));
        }
        let scores = self.logits.iter().filter_map(|logits| logits.last().copied());
        (self.logits.len() == self.inputs.len()).then(|| scores.collect())
    }

    /// Takes over as much of what another ranking has read as this one starts with.
    pub(crate) fn resume_from(&mut self, Context { tokens, cache }: &Context) {
        let in_common = common_prefix(tokens, &self.inputs[0].tokens[..self.shared_len]);
        self.shared.resume_from(cache, in_common);
    }

    /// Makes every pass that is left, and gives all of each candidate's logits.
    pub(crate) fn into_logits(mut self) -> (Vec<Vec<f32>>, Context) {
        self.finish();
        let tokens = self.inputs[0].tokens[..self.shared_len].to_vec();
        (self.logits, Context { tokens, cache: self.shared })
    }
}

/// What a ranking has read once for all of its candidates.
pub(crate) struct Context {
    tokens: Vec<u32>,
    cache: Cache,
}
