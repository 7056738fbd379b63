//! Holds the weight files to the config, by their sizes and headers.

use std::collections::HashSet;

use bytesize::ByteSize;
use futures_util::{StreamExt, stream};
use tiltyard_domain::{
    failure::{Failure, Fault},
    gpus::Gpus,
    spec::Scheme,
};
use tiltyard_engine::{architecture::LM_HEAD, checkpoint::Headers};

use super::{Adaptation, Inspected, repository::in_brief};
use crate::task::Task;

const HEADERS_AT_ONCE: usize = 4;
/// Buffers that older versions of transformers saved, and that are computed anew anyway.
const BUFFERS: [&str; 5] = [
    ".rotary_emb.inv_freq",
    ".attn.bias",
    ".attn.masked_bias",
    "embeddings.position_ids",
    "embeddings.token_type_ids",
];

impl Inspected {
    pub(super) fn check_size(&self, limit: ByteSize) -> Result<(), Failure> {
        let stored = self.stamps.iter().map(|stamp| stamp.size).fold(0, u64::saturating_add);
        // The tensors of a pickle can share their numbers, so its size alone bounds nothing.
        let adapter = self.adaptation.as_ref().map_or(0, |it| it.adapter.files[1].1.size);
        let size = ByteSize(stored.max(self.parameters() * 2).max(adapter));
        if size <= limit {
            return Ok(());
        }
        let cause = format!(
            "its weights take {}, and the limit is {}",
            size.display().si(),
            limit.display().si()
        );
        let remedy = "Submit a smaller model, or ask the operator to raise TILTYARD_MAX_MODEL_SIZE";
        Err(Failure::new(Fault::Submitter, "model_too_large", cause, remedy))
    }

    /// Prepares it for as many of these GPUs as it needs.
    pub(crate) fn spread_over(&mut self, available: Gpus, scheme: Scheme) -> Result<(), Failure> {
        // The size is an estimate, and groups that suit more GPUs suit fewer too.
        self.gpus = available.needed(self.artifact_bytes(scheme) / 20 * 21)?;
        if self.architecture.splits_over(self.gpus as usize, scheme) {
            return Ok(());
        }
        let cause = format!(
            "it needs {} GPUs, and vLLM cannot split its heads or its quantization groups over that many",
            self.gpus
        );
        let remedy = "Use another quantization, or GPUs with more memory";
        Err(Failure::new(Fault::Submitter, "cannot_split", cause, remedy))
    }

    /// Does nothing if that is done, or cannot be until the files have been downloaded.
    pub(crate) async fn check_headers(&mut self, task: &Task) -> Result<(), Failure> {
        if self.float_bytes.is_some() {
            return Ok(());
        }
        let Some(mut headers) = self.headers(task).await? else { return Ok(()) };
        if self.architecture.is_foreign() {
            let sizes = headers.iter().map(|tensor| tensor.shape.iter().product::<usize>() as u64);
            self.parameters = sizes.sum();
            return Ok(());
        }
        if let Some(Adaptation { adapter, .. }) = &self.adaptation {
            headers.merge(&adapter.headers, &adapter.config, &self.architecture)?;
        }
        let mut used = HashSet::<&str>::from_iter(headers.find(LM_HEAD).map(|head| &*head.name));
        let (mut bytes, mut numbers) = (0, 0);
        for (spec, source) in self.architecture.sources(&headers)? {
            used.insert(&source.tensor.name);
            // An adapter may have taken its experts out of it.
            used.extend(spec.stack_name().and_then(|it| headers.find(it)).map(|it| &*it.name));
            if !spec.is_packed {
                (bytes, numbers) = (bytes + source.bytes, numbers + spec.numbers() as usize);
            }
        }
        let is_unused = |name: &&str| {
            !used.contains(name) && !BUFFERS.iter().any(|buffer| name.ends_with(buffer))
        };
        let is_spare = self.architecture.is_spare();
        let (spare, unused): (Vec<_>, Vec<_>) =
            headers.names().filter(is_unused).partition(|name| is_spare(name));
        if self.architecture.is_unwrapped() && !spare.is_empty() {
            task.warn(format!(
                "taking only the text model of {}, as a {}, which cannot see or hear; leaving out {}",
                self.name,
                self.architecture.name,
                in_brief(&spare)
            ));
        }
        if !unused.is_empty() {
            task.warn(format!(
                "leaving out tensors that {} does not use: {}",
                self.architecture.name,
                in_brief(&unused)
            ));
        }
        // Some checkpoints keep their norms wider than the rest, which the rounding here ignores.
        self.float_bytes = Some((bytes + numbers / 2) / numbers);
        Ok(())
    }

    async fn headers(&self, task: &Task) -> Result<Option<Headers>, Failure> {
        let read = |name| self.checkout.header(self.weight_files.format, name, task);
        let mut reads =
            stream::iter(self.weight_files.names.clone()).map(read).buffered(HEADERS_AT_ONCE);
        let mut headers = Headers::of(&self.weight_files);
        while let Some(header) = reads.next().await {
            let Some(header) = header? else { return Ok(None) };
            headers.add(header)?;
        }
        Ok(Some(headers))
    }
}
