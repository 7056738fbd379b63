//! Turns a checkpoint in one folder into an artifact in another, a few megabytes at a time.

mod as_it_is;
pub(crate) mod plan;
mod shard;
mod sink;

use std::{cell::LazyCell, fs, path::PathBuf, time::Instant};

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
    inspection::{Adaptation, Inspected},
    task::{Task, disk_failure},
};

pub(crate) struct Conversion {
    pub(crate) model: Inspected,
    pub(crate) output: PathBuf,
    pub(crate) scheme: Scheme,
    pub(crate) device: DeviceChoice,
    pub(crate) task: Task,
}

/// One file of the artifact's weights.
struct WeightFile {
    file: ManifestFile,
    /// The name and the bytes of each.
    tensors: Vec<(String, usize)>,
}

/// The weights as they were written.
struct Weights {
    files: Vec<WeightFile>,
    parameters: u64,
    quantization_error: Option<f64>,
}

impl Conversion {
    /// The same input gives the same bytes, on any device.
    pub(crate) fn run(self) -> Result<Manifest, Failure> {
        let (started, model) = (Instant::now(), &self.model);
        let (mut config, packing) = (model.config.clone(), model.packing(self.scheme));
        fs::create_dir_all(&self.output).map_err(disk_failure(&self.output))?;
        let weights = match model.architecture.is_foreign() {
            true => as_it_is::copy(model, &self.output, &self.task).map(|files| Weights {
                files,
                parameters: model.parameters(),
                quantization_error: None,
            }),
            false => self.convert(&mut config, packing),
        };
        // First, since it would explain a failure as well.
        model.check_is_unchanged()?;
        let Weights { files, parameters, quantization_error } = weights?;
        model.architecture.export(&mut config);
        if let Some(packing) = packing {
            let settings = packing.to_config(&model.architecture.unpacked());
            config.insert(Packing::CONFIG_KEY.to_owned(), settings);
        }
        // A submitted config may have this from an earlier artifact.
        config.shift_remove(Packing::UNROUNDED_KEY);
        if self.scheme == Scheme::None {
            config.insert(Packing::UNROUNDED_KEY.to_owned(), true.into());
        }
        let mut all = self.write_small_files(&config, &files)?;
        all.extend(files.into_iter().map(|weights| weights.file));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        let (source, commit) = model.submitted().origin().unzip();
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            role: model.role,
            source,
            commit,
            scheme: packing.map(|_| self.scheme),
            parameters,
            architecture: model.architecture.name.clone(),
            quantization_error,
            files: all,
        };
        self.write_json(MANIFEST_FILE, &manifest)?;
        if packing.is_some() {
            self.task.log(format!("quantized model in {:.3}s", started.elapsed().as_secs_f64()));
        }
        Ok(manifest)
    }

    /// Unties the head in `config` if the weights call for that.
    fn convert(&self, config: &mut Json, packing: Option<Packing>) -> Result<Weights, Failure> {
        let (role, tensors) = (self.model.role, self.open_tensors()?);
        if plan::has_own_head(config, &tensors)? {
            self.task.warn(match self.model.adaptation {
                Some(_) => "the adapter changes lm_head and the embeddings apart; keeping both",
                None => {
                    "config.json ties lm_head to the embeddings, but the two differ; keeping both"
                }
            });
            config.insert("tie_word_embeddings".to_owned(), false.into());
        }
        let architecture = Architecture::recognize(config, role)?;
        let plan = Plan::new(&architecture, &tensors, packing, role, self.model.shard_bytes)?;
        let device = Device::open(packing.map_or(DeviceChoice::Cpu, |_| self.device))?;
        self.task.log(match (packing, self.scheme) {
            (Some(_), scheme) => format!("quantizing model to {scheme} on {}", device.name()),
            (None, Scheme::None) => "Saving model unrounded".to_owned(),
            (None, _) => {
                "Saving model as floats, which the predictor rounds as it loads them".to_owned()
            }
        });
        let mut writer = ShardWriter::new(device, &self.task, plan.source_bytes);
        let files = plan.shards.iter().map(|shard| {
            let tensors = shard.entries.iter().map(|it| (it.name.clone(), it.bytes())).collect();
            Ok(WeightFile { file: writer.write(shard, &self.output)?, tensors })
        });
        Ok(Weights {
            files: files.collect::<Result<_, Failure>>()?,
            parameters: architecture.parameters(),
            quantization_error: writer.relative_error(),
        })
    }

    fn open_tensors(&self) -> Result<Tensors, Failure> {
        let (folder, WeightFiles { format, names, .. }) =
            (&self.model.checkout.folder, &self.model.weight_files);
        // They are many, and only a pickle needs them.
        let wanted = LazyCell::new(|| self.model.architecture.wanted_names());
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
        if let Some(Adaptation { adapter, base, .. }) = &self.model.adaptation {
            self.task.log(format!("merging the adapter into {}", base.source));
            tensors.merge(
                &adapter.tensors(&self.output)?,
                &adapter.config,
                &self.model.architecture,
            )?;
        }
        Ok(tensors)
    }

    fn write_small_files(
        &self,
        config: &Json,
        weights: &[WeightFile],
    ) -> Result<Vec<ManifestFile>, Failure> {
        let tensors =
            || weights.iter().flat_map(|it| it.tensors.iter().map(|tensor| (&it.file, tensor)));
        let weight_map: Json =
            tensors().map(|(file, (name, _))| (name.clone(), json!(file.name))).collect();
        let total_size: usize = tensors().map(|(_, (_, bytes))| bytes).sum();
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
