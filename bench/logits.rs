//! Prints an artifact's logits after each token, as raw floats: `logits FOLDER TOKEN...`.

use std::{
    env,
    error::Error,
    io::{self, Write},
    path::Path,
};

use tiltyard_domain::artifact::Role;
use tiltyard_engine::Model;
use tiltyard_kernels::Cpu;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let folder = arguments.next().ok_or("give an artifact's folder, then token ids")?;
    let tokens: Vec<u32> = arguments.map(|token| token.parse()).collect::<Result<_, _>>()?;
    let logits = Model::load(Path::new(&folder), Role::Generator, Cpu::best())?.logits(&tokens);
    let bytes: Vec<_> = logits.iter().flatten().flat_map(|logit| logit.to_ne_bytes()).collect();
    Ok(io::stdout().write_all(&bytes)?)
}
