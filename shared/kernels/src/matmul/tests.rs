use proptest::{prelude::*, sample::select};

use super::*;
use crate::quantize::Layout;

#[derive(Debug)]
struct Case {
    layout: Layout,
    packed: Vec<u8>,
    scales: Vec<f32>,
    input: Rows,
}

impl Case {
    fn matrix(&self) -> Matrix {
        Matrix::from_packed(self.layout, self.input.width(), &self.packed, &self.scales)
    }

    /// Read straight from the artifact format.
    fn weight(&self, output: usize, input: usize) -> f64 {
        let Layout { bits, group: size } = self.layout;
        let (bits, group) = (bits as usize, output * (self.input.width() / size) + input / size);
        let bit = group * self.layout.packed_bytes() * 8 + input % size * bits;
        let field = (usize::from(self.packed[bit / 8]) >> (bit % 8)) % (1 << bits);
        (field as f64 - f64::from(1 << (bits - 1))) * f64::from(self.scales[group])
    }
}

fn cases() -> impl Strategy<Value = Case> {
    let grouped = (select(vec![32, 64, 128]), 1..4usize);
    let groups = prop_oneof![grouped, (1..700usize, Just(1))];
    let shape =
        (select(vec![Bits::Eight, Bits::Four]), groups, 1..50usize, 1..20usize, any::<bool>());
    shape.prop_flat_map(|(bits, (group, groups), outputs, rows, extreme)| {
        let layout = Layout { bits, group };
        // The extreme case makes every product as large as it can be, and of one sign.
        let byte = if extreme { Just(0).boxed() } else { any::<u8>().boxed() };
        let value = if extreme {
            Just(-1e20).boxed()
        } else {
            prop_oneof![9 => -1f32..1.0, 1 => Just(0.0)].boxed()
        };
        let packed = prop::collection::vec(byte, outputs * groups * layout.packed_bytes());
        let scales = prop::collection::vec(-2f32..2.0, outputs * groups);
        let input = prop::collection::vec(value, rows * groups * group);
        (packed, scales, input).prop_map(move |(packed, scales, input)| Case {
            layout,
            packed,
            scales,
            input: Rows::new(groups * group, input),
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn the_oracle_is_within_the_rounding_of_its_inputs(case in cases()) {
        let product = Cpu::PORTABLE.matmul(&case.input, &case.matrix());
        for (row, product) in case.input.iter().zip(product.iter()) {
            let (reach, levels) = if case.layout.bits == Bits::Eight { (row.len(), 32767.0) } else { (32, 127.0) };
            let step = |inputs: &[f32]| f64::from(inputs.iter().fold(0f32, |max, x| max.max(x.abs()))) / levels;
            let steps = Vec::from_iter(row.chunks(reach).map(step));
            for (output, &ours) in product.iter().enumerate() {
                let (mut exact, mut rounding) = (0.0, 0.0);
                for (input, &x) in row.iter().enumerate() {
                    exact += case.weight(output, input) * f64::from(x);
                    rounding += case.weight(output, input).abs() * steps[input / reach];
                }
                prop_assert!((f64::from(ours) - exact).abs() <= 0.6 * rounding);
            }
        }
    }

    #[test]
    fn every_kernel_gives_the_oracles_bits_in_any_batch(case in cases()) {
        let matrix = case.matrix();
        let oracle = Cpu::PORTABLE.matmul(&case.input, &matrix);
        for cpu in Cpu::available() {
            prop_assert_eq!(&cpu.matmul(&case.input, &matrix), &oracle, "{}", cpu);
            prop_assert_eq!(cpu.matmul(&case.input.select(&[0]), &matrix), oracle.select(&[0]));
        }
    }
}

#[test]
fn a_row_of_zeros_gives_zeros_and_one_of_nan_gives_nan() {
    for bits in [Bits::Eight, Bits::Four] {
        let matrix = Matrix::from_packed(Layout { bits, group: 4 }, 4, &[1, 2, 3, 4], &[1.0]);
        assert_eq!(Cpu::best().matmul(&Rows::zeros(1, 4), &matrix), Rows::zeros(1, 1));
        assert!(Cpu::best().matmul(&Rows::new(4, vec![f32::NAN; 4]), &matrix).row(0)[0].is_nan());
    }
}

/// Rounding them loses nothing, so no weight can hide in its bound.
#[test]
fn whole_numbers_give_their_exact_product_with_the_largest_and_the_smallest_weights() {
    for (bits, largest) in [(Bits::Eight, 32767.0), (Bits::Four, 127.0)] {
        let layout = Layout { bits, group: 32 };
        let outputs = [vec![0; layout.packed_bytes()], vec![255; layout.packed_bytes()]].concat();
        let packed = outputs
            .into_iter()
            .chain((0..30 * layout.packed_bytes()).map(|at| (at * at / 3) as u8));
        let varied = (0..32).map(|at| if at == 0 { largest } else { (at * 7 - 120) as f32 });
        let input =
            Rows::new(32, [largest; 32].into_iter().chain([-largest; 32]).chain(varied).collect());
        let case = Case { layout, packed: packed.collect(), scales: vec![1.0; 32], input };
        let exact = case.input.iter().flat_map(|row| {
            (0..32).map(|output| {
                (0..32).map(|at| case.weight(output, at) * f64::from(row[at])).sum::<f64>() as f32
            })
        });
        let exact = Rows::new(32, exact.collect());
        assert!(
            Cpu::available().iter().all(|cpu| cpu.matmul(&case.input, &case.matrix()) == exact)
        );
    }
}
