//! The spec file of a judge that is an endpoint.

use std::{fs::File, io::Read, path::Path};

use anyhow::Context;
use tiltyard_domain::spec::Endpoint;
use tiltyard_formats::spec::{Format, SPEC_MAX_BYTES, read_endpoint};

pub fn read(path: &Path) -> anyhow::Result<Endpoint> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(SPEC_MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        anyhow::Ok(read_endpoint(&bytes, Format::of(path))?)
    };
    read().with_context(|| format!("cannot use {} as a judge", path.display()))
}
