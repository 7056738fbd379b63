use proptest::prelude::*;

use super::*;
use crate::rows::is_close;

/// The convolution and then the rule, as the paper has them.
fn textbook(heads: DeltaHeads, [input, weights, gates]: [&Rows; 3]) -> Vec<f64> {
    let DeltaHeads { keys, values, key_dim, value_dim, taps } = heads;
    let (mut matrices, mut outputs) = (vec![vec![0.0; key_dim]; values * value_dim], Vec::new());
    for token in 0..input.count() {
        let mixed = |column: usize| {
            let earlier = (0..taps.min(token + 1)).map(|back| {
                f64::from(input.row(token - back)[column] * weights.row(taps - 1 - back)[column])
            });
            earlier.sum::<f64>().tanh()
        };
        let row = Vec::from_iter((0..heads.width()).map(mixed));
        for (index, column) in matrices.iter_mut().enumerate() {
            let head = index / value_dim;
            let [query, key] =
                [0, keys].map(|first| &row[(first + head * keys / values) * key_dim..][..key_dim]);
            let [corrected, kept] = [head, values + head].map(|at| f64::from(gates.row(token)[at]));
            let answer = |column: &[f64], to: &[f64]| -> f64 {
                column.iter().zip(to).map(|(a, b)| a * b).sum()
            };
            column.iter_mut().for_each(|number| *number *= kept);
            let error = row[2 * keys * key_dim + index] - answer(column, key);
            column.iter_mut().zip(key).for_each(|(number, key)| *number += corrected * error * key);
            outputs.push(answer(column, query));
        }
    }
    outputs
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]
    #[test]
    fn the_rule_matches_the_textbook_and_a_fork_goes_on_as_its_prompt_would(
        (keys, group, key_dim, value_dim, taps) in (1usize..3, 1usize..3, 1usize..20, 1usize..70, 1usize..5),
        (prompt, reply) in (1usize..9, 1usize..5),
        numbers in prop::collection::vec(-0.3f32..0.3, 101),
    ) {
        let heads = DeltaHeads { keys, values: keys * group, key_dim, value_dim, taps };
        let rows = |count: usize, width: usize, offset: f32| {
            Rows::new(width, (0..count * width).map(|at| numbers[(at * at / 7 + at) % 101] + offset).collect())
        };
        let count = prompt + reply;
        let (input, weights) = (rows(count, heads.width(), 0.0), rows(taps, heads.width(), 0.5));
        let gates = rows(count, 2 * heads.values, 0.6);

        for cpu in Cpu::available() {
            let read = |runs: &mut [DeltaRun<'_>], rows: &[usize]| {
                let qkv = cpu.convolve(heads, runs, &input.select(rows), &weights, Activation::Tanh);
                cpu.delta_rule(heads, runs, &qkv, &gates.select(rows))
            };
            let [mut alone, mut shared, mut first, mut second] = Default::default();
            let whole = read(&mut [DeltaRun { shared: None, own: &mut alone, rows: count }], &Vec::from_iter(0..count));
            prop_assert!(is_close(&whole, textbook(heads, [&input, &weights, &gates])));

            read(&mut [DeltaRun { shared: None, own: &mut shared, rows: prompt }], &Vec::from_iter(0..prompt));
            let mut forks = [&mut first, &mut second].map(|own| DeltaRun { shared: Some(&shared), own, rows: 1 });
            for token in prompt..count {
                prop_assert_eq!(read(&mut forks, &[token; 2]), whole.select(&[token; 2]));
            }
            let held = size_of_val(&first.recent[..]) + size_of_val(&first.matrices[..]);
            prop_assert_eq!(held, heads.state_bytes());
        }
    }
}
