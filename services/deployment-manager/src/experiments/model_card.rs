//! The README of an export: what the model is, the evidence for it, and what will not carry over.

use tiltyard_domain::{
    submission::Submission,
    text::{percent, without_folders},
};
use tiltyard_log::Unavailable;
use tiltyard_wire::experiments::{Contender, Standing};

use super::{Experiments, summary};
use crate::access::Caller;

pub(crate) const FILE: &str = "README.md";
const EXPERIMENTS_SHOWN: usize = 3;

impl Experiments {
    /// It may be published, so it has no chat, no reply and no path.
    pub(crate) async fn model_card(
        &self,
        caller: &Caller,
        submission: &Submission,
        caveats: &[String],
    ) -> Result<String, Unavailable> {
        let (id, spec) = (submission.accepted.id.as_str(), submission.spec());
        let commit = submission.commits.as_ref().and_then(|commits| commits.model.commit.as_ref());
        let commit = commit.map(|commit| format!(" at commit {commit}")).unwrap_or_default();
        let is_rounded =
            submission.models().next().is_some_and(|it| it.quantization_error.is_some());
        let weights = match is_rounded {
            true => format!(
                "Its weights are the {} ones that were measured, for which transformers needs `pip install compressed-tensors`.",
                spec.scheme
            ),
            false => "Its weights are not rounded.".to_owned(),
        };
        let mut parts = vec![
            "---\nlibrary_name: transformers\npipeline_tag: text-generation\n---".to_owned(),
            format!("# {}", plain(spec.model_name.as_deref().unwrap_or(id))),
            format!(
                "This is {}{commit}, as Tiltyard served it under the id `{id}`. {weights} Its sampling settings are in `generation_config.json`, and its prompt format is `chat_template.jinja`.",
                plain(without_folders(&spec.kind.name()))
            ),
            "## What a plain server will not reproduce".to_owned(),
            Vec::from_iter(caveats.iter().map(|caveat| format!("- {caveat}"))).join("\n"),
            "## Evidence".to_owned(),
        ];
        let all = self.visible_to(caller).await?;
        let finished = all.iter().rev().filter_map(|it| Some((it, it.findings.as_ref()?)));
        let took_part =
            finished.filter(|(_, it)| it.contenders.iter().any(|one| one.submission_id == id));
        let before = parts.len();
        for (experiment, findings) in took_part.take(EXPERIMENTS_SHOWN) {
            parts.push(format!(
                "### {}, on {}",
                experiment.id,
                experiment.created_at.strftime("%F")
            ));
            let mut sentences = summary::sentences(&experiment.design, findings);
            let known = self.agreement(experiment).await?;
            sentences.extend(known.figure.and(known.summary));
            parts.push(plain(&sentences.join(" ")));
            parts.push(table(&findings.contenders, id));
        }
        if parts.len() == before {
            parts.push("It has taken part in no experiment that has finished.".to_owned());
        }
        Ok(parts.join("\n\n") + "\n")
    }
}

fn table(contenders: &[Contender], own: &str) -> String {
    let measured = contenders.iter().filter(|one| one.standing() != Standing::Failed);
    let rows = measured.map(|one| {
        let [rate, low, high, controlled] =
            [one.win_rate, one.low, one.high, one.length_controlled_win_rate].map(percent);
        let mark = if one.submission_id == own { " (this model)" } else { "" };
        let interval = if one.baseline { "-".to_owned() } else { format!("{low} to {high}") };
        format!("\n| {}{mark} | {rate} | {interval} | {controlled} |", plain(&one.label))
    });
    let against = plain(&summary::opponent(contenders));
    format!(
        "| Contender | Wins against {against} | 95% interval | At equal length |\n|---|---|---|---|"
    ) + &String::from_iter(rows)
}

/// Names come from users, and must not become markup.
fn plain(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        escaped.extend("\\`*_[]<>|&!#~".contains(character).then_some('\\'));
        escaped.push(character);
    }
    escaped
}
