//! Streams a submission's model as a folder that a plain server loads.

use std::time::Duration;

use futures_util::{Stream, StreamExt, future::ready, stream};
use sha2::{Digest, Sha256};
use tiltyard_domain::{failure::Failure, submission::Submission};
use tiltyard_log::{Bus, Topic};
use tiltyard_wire::{
    admin::{ExportResponse, ExportedFile},
    internal::{ExportAnswer, ExportQuestion, FileAnswer, FileQuestion},
};

use crate::{
    access::Caller,
    experiments::{Experiments, model_card},
};

const ANSWER_LIMIT: Duration = Duration::from_mins(2);
/// Within one message of NATS.
const PART_BYTES: u64 = 896 << 10;
const PARTS_AT_ONCE: usize = 4;

pub(super) async fn export(
    bus: Bus,
    experiments: &Experiments,
    caller: &Caller,
    submission: &Submission,
) -> Result<impl Stream<Item = Result<ExportResponse, Failure>> + use<>, Failure> {
    let submission_id = submission.accepted.id.to_string();
    let question = ExportQuestion { submission_id: submission_id.clone() };
    let ExportAnswer { stored, mut written, caveats } =
        bus.ask(Topic::Exports, &question, ANSWER_LIMIT).await?;
    let card = experiments.model_card(caller, submission, &caveats).await?;
    written.insert(model_card::FILE.to_owned(), card);

    let describe = |(name, text): (&String, &String)| ExportedFile {
        name: name.clone(),
        bytes: text.len() as u64,
        sha256: hex::encode(Sha256::digest(text)),
    };
    let files = written.iter().map(describe).chain(stored.clone()).collect();
    let first = ExportResponse { files, caveats, data: Vec::new() };
    let parts = stored.into_iter().flat_map(move |file| parts(submission_id.clone(), file));
    let read = move |part: FileQuestion| {
        let bus = bus.clone();
        async move { bus.ask(Topic::Files, &part, ANSWER_LIMIT).await.map(|it: FileAnswer| it.data) }
    };
    let data = stream::iter(written.into_values().map(String::into_bytes).map(Ok))
        .chain(stream::iter(parts).map(read).buffered(PARTS_AT_ONCE))
        .map(|data| data.map(|data| ExportResponse { data, ..ExportResponse::default() }));
    Ok(stream::once(ready(Ok(first))).chain(data))
}

fn parts(submission_id: String, file: ExportedFile) -> impl Iterator<Item = FileQuestion> {
    (0..file.bytes).step_by(PART_BYTES as usize).map(move |offset| FileQuestion {
        submission_id: submission_id.clone(),
        name: file.name.clone(),
        offset,
        bytes: PART_BYTES.min(file.bytes - offset),
    })
}
