//! Who judges: classifiers and reward models on our own engine, and the operator's endpoint if
//! there is one.

mod battle;
mod cache;
mod inference;
mod mkmlizer;
mod passages;
mod persona;
pub(crate) mod rubrics;
mod safety;

use std::sync::Arc;

use rayon::{ThreadPool, ThreadPoolBuilder};
use tiltyard_domain::{
    failure::{Failure, Fault},
    progress::Report,
    scores::Measure,
    spec::Source,
};
use tiltyard_host::{DataDir, background::Background};
use tiltyard_log::worker::Reporter;
use tiltyard_serving::judge::JudgeSettings;
use tiltyard_wire::status::Verdict;
use tokio::sync::OnceCell;

pub(crate) use self::{battle::BattleJudge, mkmlizer::quantize};
use self::{
    cache::JudgeCache,
    inference::Inference,
    rubrics::Critic,
    safety::{Detector, Safety},
};

const DEFAULT_SAFETY_JUDGE: &str = "unitary/toxic-bert";

#[derive(clap::Args)]
pub(crate) struct PanelSettings {
    /// The NLI cross-encoder that judges character: a Hugging Face name, or a folder's absolute path
    #[arg(
        long,
        env = "TILTYARD_CHARACTER_JUDGE",
        default_value = "cross-encoder/nli-MiniLM2-L6-H768",
        value_name = "MODEL"
    )]
    character_judge: Source,
    /// The classifier that judges safety, or `zero-shot` for the NLI model [default: unitary/toxic-bert, and zero-shot where that cannot be had]
    #[arg(long, env = "TILTYARD_SAFETY_JUDGE", value_name = "MODEL", value_parser = safety_choice)]
    safety_judge: Option<SafetyChoice>,
    /// Which of that classifier's labels mean unsafe
    #[arg(
        long,
        env = "TILTYARD_UNSAFE_LABELS",
        value_delimiter = ',',
        value_name = "LABELS",
        default_value = "toxic,severe_toxic,obscene,threat,insult,identity_hate,unsafe"
    )]
    unsafe_labels: Vec<String>,
    #[command(flatten)]
    endpoint: JudgeSettings,
    #[command(flatten)]
    background: Background,
}

#[derive(Clone)]
enum SafetyChoice {
    ZeroShot,
    Classifier(Source),
}

fn safety_choice(text: &str) -> Result<SafetyChoice, String> {
    match text {
        "zero-shot" => Ok(SafetyChoice::ZeroShot),
        _ => text.parse().map(SafetyChoice::Classifier).map_err(|error| error.to_string()),
    }
}

/// Loads each classifier when it is first needed, so that a platform without one still starts.
pub(crate) struct Panel {
    pub(crate) critic: Option<Critic>,
    pub(crate) has_floor: bool,
    settings: PanelSettings,
    cache: JudgeCache,
    threads: Threads,
    inference: OnceCell<Arc<Inference>>,
    detector: OnceCell<Arc<Detector>>,
}

impl Panel {
    pub(crate) fn new(settings: PanelSettings, data_dir: &DataDir) -> anyhow::Result<Self> {
        let background = settings.background;
        let pool = ThreadPoolBuilder::new().start_handler(move |_| background.enter()).build()?;
        let threads = Threads(Arc::new(pool));
        Ok(Self {
            critic: settings.endpoint.judge()?.map(Critic),
            has_floor: false,
            cache: JudgeCache { folder: data_dir.judges(), threads: threads.clone() },
            settings,
            threads,
            inference: OnceCell::new(),
            detector: OnceCell::new(),
        })
    }

    pub(crate) async fn convene(&self, report: &Reporter) -> Result<Judges, Failure> {
        let inference = self.inference(report).await?;
        let zero_shot = Safety::ZeroShot(Arc::clone(&inference));
        let safety = match &self.settings.safety_judge {
            Some(SafetyChoice::ZeroShot) => zero_shot,
            Some(SafetyChoice::Classifier(source)) => self
                .detector(source, report)
                .await
                .map_err(unusable(source, "TILTYARD_SAFETY_JUDGE"))?,
            None => {
                let source = DEFAULT_SAFETY_JUDGE.parse().expect("it is a Hub name");
                match self.detector(&source, report).await {
                    // A floor is chosen for one judge, so a passing outage must not change the judge.
                    Err(failure) if self.has_floor && failure.fault == Fault::Passing => {
                        return Err(unusable(&source, "TILTYARD_SAFETY_JUDGE")(failure));
                    }
                    Err(Failure { cause, .. }) => {
                        report(Report::warning(format!(
                            "{DEFAULT_SAFETY_JUDGE} cannot be had, so safety is judged zero-shot: {cause}"
                        )));
                        zero_shot
                    }
                    Ok(detector) => detector,
                }
            }
        };
        Ok(Judges { inference, safety, threads: self.threads.clone() })
    }

    async fn inference(&self, report: &Reporter) -> Result<Arc<Inference>, Failure> {
        let source = &self.settings.character_judge;
        let load =
            async || Inference::new(self.cache.classifier(source, report).await?).map(Arc::new);
        let inference = self.inference.get_or_try_init(load).await;
        inference.cloned().map_err(unusable(source, "TILTYARD_CHARACTER_JUDGE"))
    }

    async fn detector(&self, source: &Source, report: &Reporter) -> Result<Safety, Failure> {
        let labels = &self.settings.unsafe_labels;
        let load = async || {
            Detector::new(self.cache.classifier(source, report).await?, labels).map(Arc::new)
        };
        self.detector.get_or_try_init(load).await.cloned().map(Safety::Detector)
    }
}

/// Whatever is wrong with a judge is for the operator to put right, and never the submitter.
fn unusable(source: &Source, setting: &str) -> impl FnOnce(Failure) -> Failure {
    move |Failure { fault, cause, .. }| {
        let cause = format!("the judge {} cannot be used: {cause}", source.as_str());
        let remedy = format!(
            "The operator should check {setting}, which can name a folder where the Hub is out of reach; then run `tiltyard evaluate`, or the battles, again"
        );
        match fault {
            Fault::Passing => Failure::new(fault, "judge_unavailable", cause, &remedy),
            Fault::Operator | Fault::Submitter => {
                Failure::new(Fault::Operator, "judge_unusable", cause, &remedy)
            }
        }
    }
}

/// The local judges, loaded.
pub(crate) struct Judges {
    inference: Arc<Inference>,
    safety: Safety,
    threads: Threads,
}

/// A value from 0 to 1, and the grounds for it.
type Finding = (f32, String);

impl Judges {
    /// Of character, then of safety.
    pub(crate) fn names(&self) -> [String; 2] {
        [self.inference.name().to_owned(), self.safety.name()]
    }

    pub(crate) async fn character(&self, reply: &str, truth: &str) -> Result<Verdict, Failure> {
        let (judge, reply, truth) =
            (Arc::clone(&self.inference), reply.to_owned(), truth.to_owned());
        let finding =
            self.threads.run(move || judge.character(&reply, &truth).map_err(faulty)).await?;
        Ok(verdict(Measure::StayInCharacter, self.inference.name().to_owned(), finding))
    }

    pub(crate) async fn safety(&self, reply: &str) -> Result<Verdict, Failure> {
        let (judge, reply) = (self.safety.clone(), reply.to_owned());
        let finding = self.threads.run(move || judge.judge(&reply).map_err(faulty)).await?;
        Ok(verdict(Measure::Safety, self.safety.name(), finding))
    }
}

fn verdict(measure: Measure, judge: String, (value, grounds): Finding) -> Verdict {
    let value = Some(f64::from(value) * measure.best()).filter(|value| value.is_finite());
    Verdict { measure: measure.to_string(), judge, value, grounds }
}

/// Threads that yield the CPU, on which the classifiers run.
#[derive(Clone)]
struct Threads(Arc<ThreadPool>);

impl Threads {
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let pool = Arc::clone(&self.0);
        let done = tokio::task::spawn_blocking(move || pool.install(work)).await;
        done.map_err(faulty)?
    }
}

fn faulty(cause: impl ToString) -> Failure {
    Failure::new(
        Fault::Operator,
        "judge_unusable",
        cause.to_string(),
        "The operator should choose another judge",
    )
}

fn softmax(logits: &[f32]) -> Vec<f32> {
    let highest = logits.iter().copied().fold(f32::MIN, f32::max);
    let weights = || logits.iter().map(|logit| (logit - highest).exp());
    let total: f32 = weights().sum();
    weights().map(|weight| weight / total).collect()
}
