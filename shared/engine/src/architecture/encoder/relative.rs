//! DeBERTa's disentangled attention. Each distance between two tokens has an embedding, and a score
//! also has the query's product with that embedding's key, and the key's product with its query.

use rayon::prelude::*;
use tiltyard_kernels::{Heads, Rows};

use super::EncoderSpec;
use crate::{
    ModelError,
    architecture::{Blueprint, TensorSpec},
    batch::Batch,
    checkpoint::Weights,
};

const TABLE: &str = "deberta.encoder.rel_embeddings.weight";
const NORM: &str = "encoder";

#[derive(Clone, Copy)]
pub(crate) struct RelativeSpec {
    /// Whether a score has the query's product, and whether it has the key's.
    pub(crate) terms: [bool; 2],
    /// The farthest distance that is told from others.
    pub(crate) reach: usize,
    /// With these, far distances share embeddings, ever more of them to each.
    pub(crate) buckets: Option<usize>,
    pub(crate) has_norm: bool,
    /// Whether the embeddings go through the same layers as the tokens do.
    pub(crate) shares_projections: bool,
}

impl RelativeSpec {
    /// The embeddings on either side of a distance of zero.
    fn span(&self) -> usize {
        self.buckets.unwrap_or(self.reach)
    }

    /// For each term that it has, the layer that the embeddings go through.
    fn projections(&self, encoder: &EncoderSpec) -> [Option<&'static str>; 2] {
        let [query, key, _] = encoder.qkv;
        let names =
            if self.shares_projections { [key, query] } else { ["pos_key_proj", "pos_query_proj"] };
        [0, 1].map(|term| self.terms[term].then_some(names[term]))
    }

    /// The embedding for a query that lies `distance` after its key.
    fn index(&self, distance: isize) -> usize {
        let (mut distance, span) = (distance as f32, self.span() as f32);
        if let Some(exact) = self.buckets.map(|count| (count / 2) as f32)
            && distance.abs() > exact
        {
            let share = (distance.abs() / exact).ln() / ((self.reach - 1) as f32 / exact).ln();
            distance = ((share * (exact - 1.0)).ceil() + exact) * distance.signum();
        }
        (distance + span).clamp(0.0, 2.0 * span - 1.0) as usize
    }

    pub(super) fn tensors(&self, encoder: &EncoderSpec) -> Vec<TensorSpec> {
        let mut tensors = vec![TensorSpec::float(TABLE, &[2 * self.span(), encoder.hidden()])];
        tensors.extend(encoder.norm(NORM).tensors().into_iter().filter(|_| self.has_norm));
        if !self.shares_projections {
            let names = Vec::from_iter(self.projections(encoder).into_iter().flatten());
            let layers = 0..encoder.dimensions().layers;
            tensors.extend(layers.flat_map(|layer| encoder.projections(layer, &names).tensors()));
        }
        tensors
    }

    pub(super) fn load(
        self,
        encoder: &EncoderSpec,
        weights: &Weights,
        layer: usize,
    ) -> Result<Relative, ModelError> {
        let (cpu, heads) = (weights.cpu, encoder.dimensions().heads);
        let mut embeddings = weights.table(TABLE, [2 * self.span(), encoder.hidden()])?.rows();
        if self.has_norm {
            embeddings = encoder.norm(NORM).load(weights)?.apply(cpu, &embeddings);
        }
        let [keys, queries] = self.projections(encoder).map(|name| {
            let linear = name.map(|name| encoder.projections(layer, &[name]).load(weights));
            linear.transpose().map(|linear| linear.map(|it| it.apply(cpu, &embeddings)))
        });
        Ok(Relative { spec: self, heads, projected: [keys?, queries?] })
    }
}

pub(super) struct Relative {
    spec: RelativeSpec,
    heads: Heads,
    /// The embeddings as this layer's keys, and as its queries.
    projected: [Option<Rows>; 2],
}

impl Relative {
    /// For each run, what is added to the scores of each of its tokens, head by head.
    pub(super) fn biases(&self, batch: &Batch<'_, '_>, qkv: &Rows) -> Vec<Rows> {
        let (cpu, Heads { queries: heads, dim, .. }) = (batch.cpu, self.heads);
        let of_run = |rows: Vec<usize>| {
            let (qkv, len) = (qkv.select(&rows), rows.len());
            let distances = 1 - len as isize..len as isize;
            let mut places = Vec::from_iter(distances.map(|distance| self.spec.index(distance)));
            // A short text needs only a few of the embeddings.
            let mut used = places.clone();
            used.sort_unstable();
            used.dedup();
            places.iter_mut().for_each(|place| *place = used.partition_point(|it| it < place));
            let projected =
                self.projected.each_ref().map(|it| it.as_ref().map(|it| it.select(&used)));

            let of_head = |head: usize| {
                let part = |rows: &Rows, head: usize| rows.columns(head * dim..(head + 1) * dim);
                let [by_query, by_key] = [0, 1].map(|term| {
                    let embeddings = part(projected[term].as_ref()?, head);
                    Some(cpu.matmul_floats(&part(&qkv, term * heads + head), &embeddings))
                });
                let mut biases = Rows::zeros(len, len);
                for (query, row) in biases.iter_mut().enumerate() {
                    for (key, (bias, &place)) in
                        row.iter_mut().zip(places[query..query + len].iter().rev()).enumerate()
                    {
                        let term = |products: &Option<Rows>, token| {
                            products.as_ref().map_or(0.0, |it| it.row(token)[place])
                        };
                        *bias = term(&by_query, query) + term(&by_key, key);
                    }
                }
                biases
            };
            Rows::side_by_side(&(0..heads).into_par_iter().map(of_head).collect::<Vec<_>>())
        };
        batch.spans().into_iter().map(|span| of_run(span.collect())).collect()
    }
}
