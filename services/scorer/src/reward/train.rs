//! `tiltyard-scorer train`.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};
use tiltyard_domain::{
    preference::Training,
    progress::{Report, Said},
    spec::Source,
};
use tiltyard_engine::training::{Base, Head, PAIRS_MIN, PROMPTS_MIN, Trainer};
use tiltyard_host::process::blocking;
use tiltyard_kernels::Cpu;
use tiltyard_log::worker::Reporter;

use super::{
    report, say,
    spool::{PairsFile, Spool},
    workspace::Workspace,
};
use crate::judges::quantize;

#[derive(clap::Args)]
pub(crate) struct Train {
    #[command(flatten)]
    file: PairsFile,
    /// A Hugging Face name, or a folder's absolute path
    #[arg(long)]
    base: Source,
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Train {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let Self { file, base: source, out } = self;
        let workspace = Workspace::open(&out)?;
        let scratch = workspace.scratch();
        let texts = tempfile::tempfile_in(&scratch)?;
        let spool = blocking(move || Spool::fill(&file, texts)).await?;
        let (pairs, prompts) = (spool.pairs(), spool.prompts());
        ensure!(
            pairs >= PAIRS_MIN && prompts >= PROMPTS_MIN,
            "there are too few pairs to learn from: {pairs}, on {prompts} prompts. Gather at least {PAIRS_MIN}, on {PROMPTS_MIN} prompts; several hundred do far better"
        );

        report(Report::info(format!("Preparing {}", source.short_name())));
        let (base, trunk) = prepare(&source, &scratch).await?;
        let judge = scratch.join("judge");
        let learn = move || {
            let head = learn(&base, &trunk, &spool, &scratch)?;
            let Head { layer, regularization, agreement, .. } = head;
            ensure!(
                agreement.is_above_chance(),
                "nothing was written. {} Gather more pairs, or try a larger base",
                agreement.summary()
            );
            let training = Training { agreement, layer, layers: base.layers, regularization };
            base.write_judge(&head, &judge)?;
            fs::write(judge.join("README.md"), model_card(&source, &training))?;
            Ok((judge, training))
        };
        let (judge, result) = blocking(learn).await?;
        workspace.keep(&judge).with_context(|| format!("cannot write in {}", out.display()))?;
        Ok(say(&Said::Result { result })?)
    }
}

/// The base, and the artifact from which its states are read.
async fn prepare(source: &Source, scratch: &Path) -> anyhow::Result<(Base, PathBuf)> {
    let [floats, untrained, trunk] = ["floats", "untrained", "trunk"].map(|it| scratch.join(it));
    let reporter: Reporter = Arc::new(report);
    let unusable = |cause| anyhow!("cannot use {source} as the base: {cause}");
    let fetched = quantize(source.as_str().as_ref(), &["--scheme", "none"], &floats, &reporter);
    fetched.await.map_err(|failure| unusable(failure.cause))?;
    let folder = untrained.clone();
    let write = move || Base::open(&floats).and_then(|it| it.write_untrained(&folder).map(|()| it));
    let base = blocking(write).await.map_err(|error| unusable(error.to_string()))?;
    let rounded = quantize(untrained.as_os_str(), &["--reward"], &trunk, &reporter).await;
    rounded.map_err(|failure| unusable(failure.cause))?;
    fs::remove_dir_all(untrained)?;
    if !base.has_own_template {
        report(Report::info("It has no chat template that works, so the judge gets a plain one."));
    }
    Ok((base, trunk))
}

fn learn(base: &Base, trunk: &Path, spool: &Spool, scratch: &Path) -> anyhow::Result<Head> {
    let mut trainer = Trainer::new(base, trunk, scratch, Cpu::best())?;
    report(Report::info(format!("Reading {} pairs on {} prompts", spool.pairs(), spool.prompts())));
    for batch in spool.batches(report) {
        trainer.read(&batch?)?;
    }
    let (first, last) = base.layers_tried().into_inner();
    report(Report::info(format!("Trying a head on each of the layers {first} to {last}")));
    Ok(trainer.fit()?)
}

/// It may be published, so it has no path.
fn model_card(base: &Source, training: &Training) -> String {
    let base = match base {
        Source::Hub(name) => format!("base_model: {name}\n"),
        Source::Folder(_) => String::new(),
    };
    format!(
        "---\nlibrary_name: transformers\npipeline_tag: text-classification\n{base}---\n\n\
         # A judge of replies\n\n\
         Tiltyard fitted its head to people's choices between replies, on a frozen base. Give it a \
         chat and a reply through its chat template. The higher its one logit, the better the reply.\n\n\
         {}\n\n\
         `trained_on.txt` has a digest of each prompt that it learnt from. Somebody who has a chat's \
         whole text can tell from that whether it was one of them.\n",
        training.summary()
    )
}
