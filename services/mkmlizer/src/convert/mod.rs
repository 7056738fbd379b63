//! Turns a checkpoint in one folder into an artifact in another, a few megabytes at a time.

mod plan;
mod shard;
mod sink;

use std::{fs, path::PathBuf, time::Instant};

use serde::Serialize;
use serde_json::json;
use tiltyard_domain::{
    artifact::{FORMAT_VERSION, INDEX_FILE, MANIFEST_FILE, Manifest, ManifestFile, Role},
    failure::Failure,
    spec::Scheme,
};
use tiltyard_engine::{
    architecture::Architecture,
    checkpoint::{
        CONFIG_FILE, GENERATION_CONFIG_FILE, Json, Packing, TOKENIZER_CONFIG_FILE, TOKENIZER_FILE,
        Tensors, read_small,
    },
};
use tiltyard_store::describe_file;

use self::{plan::Plan, shard::ShardWriter};
use crate::{
    device::{Device, DeviceChoice},
    task::{Task, disk_failure},
};

/// These go into the artifact as they are, if the checkpoint has them.
pub(crate) const COPIED_FILES: [&str; 9] = [
    GENERATION_CONFIG_FILE,
    TOKENIZER_FILE,
    TOKENIZER_CONFIG_FILE,
    "special_tokens_map.json",
    "added_tokens.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
];

pub(crate) struct Conversion {
    pub(crate) input: PathBuf,
    pub(crate) output: PathBuf,
    /// The Hub repository and commit.
    pub(crate) origin: Option<(String, String)>,
    pub(crate) config: Json,
    pub(crate) role: Role,
    pub(crate) scheme: Scheme,
    pub(crate) device: DeviceChoice,
    pub(crate) shard_bytes: usize,
    pub(crate) task: Task,
}

impl Conversion {
    /// The same input gives the same bytes, on any device.
    pub(crate) fn run(mut self) -> Result<Manifest, Failure> {
        let started = Instant::now();
        let tensors = Tensors::open(&self.input)?;
        if plan::has_own_head(&self.config, &tensors)? {
            self.task.warn(
                "config.json ties lm_head to the embeddings, but the two differ; keeping both",
            );
            self.config.insert("tie_word_embeddings".to_owned(), false.into());
        }
        let architecture = Architecture::recognize(&self.config, self.role)?;
        let plan = Plan::new(&architecture, &tensors, self.scheme, self.role, self.shard_bytes)?;
        if let [first, rest @ ..] = &plan.unused[..] {
            self.task.warn(format!(
                "leaving out {first} and {} more tensors that {} does not use",
                rest.len(),
                architecture.name
            ));
        }
        fs::create_dir_all(&self.output).map_err(disk_failure(&self.output))?;

        let device = Device::open(
            if plan.packing.is_some() { self.device } else { DeviceChoice::Cpu },
            &self.task,
        )?;
        self.task.log(match plan.packing {
            Some(_) => format!("quantizing model to {} on {}", self.scheme, device.name()),
            None => {
                "Saving model as floats, which the predictor rounds as it loads them".to_owned()
            }
        });
        let mut writer = ShardWriter::new(device, &self.task, plan.source_bytes);
        let mut files: Vec<_> = plan
            .shards
            .iter()
            .map(|shard| writer.write(shard, &self.output))
            .collect::<Result<_, _>>()?;
        let quantization_error = writer.relative_error();
        files.extend(self.write_small_files(&plan)?);
        files.sort_by(|a, b| a.name.cmp(&b.name));

        let (source, commit) = self.origin.clone().unzip();
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            role: self.role,
            source,
            commit,
            scheme: plan.packing.map(|_| self.scheme),
            architecture: architecture.name.to_owned(),
            parameters: plan.parameters,
            quantization_error,
            files,
        };
        self.write_json(MANIFEST_FILE, &manifest)?;
        if plan.packing.is_some() {
            self.task.log(format!("quantized model in {:.3}s", started.elapsed().as_secs_f64()));
        }
        Ok(manifest)
    }

    fn write_small_files(&self, plan: &Plan<'_>) -> Result<Vec<ManifestFile>, Failure> {
        let mut config = self.config.clone();
        // It points at the repository's own code, which is not copied.
        config.shift_remove("auto_map");
        // Readers from before transformers 5 look only here, and would silently take 10,000.
        if let Some(theta) =
            self.config.get("rope_parameters").and_then(|rope| rope.get("rope_theta"))
        {
            config.insert("rope_theta".to_owned(), theta.clone());
        }
        config.extend(
            plan.packing.map(|packing| (Packing::CONFIG_KEY.to_owned(), packing.to_config())),
        );

        let entries = || {
            plan.shards
                .iter()
                .flat_map(|shard| shard.entries.iter().map(move |entry| (shard, entry)))
        };
        let weight_map: Json =
            entries().map(|(shard, entry)| (entry.name.clone(), json!(shard.name))).collect();
        let total_size: usize = entries().map(|(_, entry)| entry.bytes()).sum();
        let index = json!({"metadata": {"total_size": total_size}, "weight_map": weight_map});

        let mut files =
            vec![self.write_json(CONFIG_FILE, &config)?, self.write_json(INDEX_FILE, &index)?];
        for name in COPIED_FILES.into_iter().filter(|name| self.input.join(name).is_file()) {
            files.push(self.write(name, &read_small(&self.input, name)?)?);
        }
        Ok(files)
    }

    fn write_json(&self, name: &str, content: &impl Serialize) -> Result<ManifestFile, Failure> {
        self.write(name, format!("{:#}\n", json!(content)).as_bytes())
    }

    fn write(&self, name: &str, content: &[u8]) -> Result<ManifestFile, Failure> {
        let path = self.output.join(name);
        fs::write(&path, content).map_err(disk_failure(&path))?;
        Ok(describe_file(&self.output, name)?)
    }
}
