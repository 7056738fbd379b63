//! Turns a checkpoint in one folder into an artifact in another, a few megabytes at a time.

pub(crate) mod plan;
mod shard;
mod sink;

use std::{fs, path::PathBuf, time::Instant};

use serde::Serialize;
use serde_json::json;
use tiltyard_domain::{
    artifact::{FORMAT_VERSION, INDEX_FILE, MANIFEST_FILE, Manifest, ManifestFile},
    failure::Failure,
    spec::Scheme,
};
use tiltyard_engine::{
    architecture::Architecture,
    checkpoint::{CONFIG_FILE, Format, Json, Packing, TOKENIZER_CONFIG_FILE, Tensors, WeightFiles},
};
use tiltyard_store::describe_file;

use self::{plan::Plan, shard::ShardWriter};
use crate::{
    device::{Device, DeviceChoice},
    inspection::Inspected,
    task::{Task, disk_failure},
};

pub(crate) struct Conversion {
    pub(crate) model: Inspected,
    pub(crate) output: PathBuf,
    pub(crate) scheme: Scheme,
    pub(crate) device: DeviceChoice,
    pub(crate) task: Task,
}

impl Conversion {
    /// The same input gives the same bytes, on any device.
    pub(crate) fn run(self) -> Result<Manifest, Failure> {
        let started = Instant::now();
        let (role, mut config) = (self.model.role, self.model.config.clone());
        fs::create_dir_all(&self.output).map_err(disk_failure(&self.output))?;
        let tensors = self
            .open_tensors()
            .map_err(|failure| self.model.check_is_unchanged().err().unwrap_or(failure))?;
        if plan::has_own_head(&config, &tensors)? {
            self.task.warn(
                "config.json ties lm_head to the embeddings, but the two differ; keeping both",
            );
            config.insert("tie_word_embeddings".to_owned(), false.into());
        }
        let architecture = Architecture::recognize(&config, role)?;
        let plan = Plan::new(&architecture, &tensors, self.scheme, role, self.model.shard_bytes)?;
        architecture.export(&mut config);
        if let Some(packing) = plan.packing {
            config.insert(
                Packing::CONFIG_KEY.to_owned(),
                packing.to_config(&architecture.unpacked()),
            );
        }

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
        let files: Result<Vec<_>, _> =
            plan.shards.iter().map(|shard| writer.write(shard, &self.output)).collect();
        // First, since it would explain a failure as well.
        self.model.check_is_unchanged()?;
        let mut files = files?;
        let quantization_error = writer.relative_error();
        files.extend(self.write_small_files(&config, &plan)?);
        files.sort_by(|a, b| a.name.cmp(&b.name));

        let (source, commit) = self.model.checkout.origin().unzip();
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            role,
            source,
            commit,
            scheme: plan.packing.map(|_| self.scheme),
            parameters: architecture.parameters(),
            architecture: architecture.name,
            quantization_error,
            files,
        };
        self.write_json(MANIFEST_FILE, &manifest)?;
        if plan.packing.is_some() {
            self.task.log(format!("quantized model in {:.3}s", started.elapsed().as_secs_f64()));
        }
        Ok(manifest)
    }

    fn open_tensors(&self) -> Result<Tensors, Failure> {
        let (folder, WeightFiles { format, names, .. }) =
            (self.model.folder(), &self.model.weight_files);
        let wanted = Architecture::recognize(&self.model.config, self.model.role)?.wanted_names();
        let is_wanted = |name: &str| wanted.contains(name);
        let mut tensors = Tensors::of(&self.model.weight_files);
        for name in names {
            if self.task.cancel.is_cancelled() {
                return Err(Failure::cancelled());
            }
            match format {
                Format::Safetensors => tensors.add_safetensors(folder, name)?,
                Format::Pickle => tensors.add_pickle(folder, name, &self.output, is_wanted)?,
            }
        }
        Ok(tensors)
    }

    fn write_small_files(
        &self,
        config: &Json,
        plan: &Plan<'_>,
    ) -> Result<Vec<ManifestFile>, Failure> {
        let entries = || {
            plan.shards
                .iter()
                .flat_map(|shard| shard.entries.iter().map(move |entry| (shard, entry)))
        };
        let weight_map: Json =
            entries().map(|(shard, entry)| (entry.name.clone(), json!(shard.name))).collect();
        let total_size: usize = entries().map(|(_, entry)| entry.bytes()).sum();
        let index = json!({"metadata": {"total_size": total_size}, "weight_map": weight_map});

        let mut tokenizer_config = self.model.small_files.optional_json(TOKENIZER_CONFIG_FILE)?;
        let names_own_code = tokenizer_config.shift_remove("auto_map").is_some();
        let small_files = self.model.small_files.iter().map(|(name, bytes)| match name {
            CONFIG_FILE => self.write_json(name, config),
            TOKENIZER_CONFIG_FILE if names_own_code => self.write_json(name, &tokenizer_config),
            _ => self.write(name, bytes),
        });
        small_files.chain([self.write_json(INDEX_FILE, &index)]).collect()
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
