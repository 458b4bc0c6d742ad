//! Seeded random calls: every operation, type, option and layout, in the shapes that each plan serves.

use fastrand::Rng;
use upsweep::raw::{DType, Form, Operation, Options};
use upsweep::{Schedule, Side, State};

use crate::call::{Call, Tensor, Values};
use crate::devices::Device;

pub const NUMBERS: &[Operation] = &[Operation::Cumprod, Operation::Cumsum, Operation::LinearScan];
pub const MATRICES: &[Operation] = &[
    Operation::Cummatmul,
    Operation::ChainMatmul,
    Operation::MatrixScan(State::Vector),
    Operation::MatrixScan(State::Matrix),
];

/// The most multiplications in a call.
const MOST_WORK: usize = 150_000;

pub struct Draw(pub Rng);

impl Draw {
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    /// From 1 to one of `limits`.
    fn up_to(&mut self, limits: &[usize]) -> usize {
        let limit = self.pick(limits);
        self.0.usize(1..=limit)
    }

    pub fn chance(&mut self, chance: f64) -> bool {
        self.0.f64() < chance
    }

    pub fn noise(&mut self, shape: &[usize], size: f64) -> Values {
        Values::from_shape_simple_fn(shape, || size * (2.0 * self.0.f64() - 1.0))
    }

    /// Signed permutations with a little noise, whose products stay near 1 over `reach` steps.
    fn factors(&mut self, outer: &[usize], matrix: &[usize], reach: usize) -> Values {
        let size = matrix.first().map_or(1, |&size| size);
        let mut values = self.noise(&[outer, matrix].concat(), 0.5 / ((reach * size + 1) as f64).sqrt());
        for factor in values.as_slice_mut().unwrap().chunks_mut(size * size) {
            let turn = self.0.usize(..size);
            (0..size).for_each(|row| factor[row * size + (row + turn) % size] += self.pick(&[-1.0, 1.0]));
        }
        values
    }

    /// Row-major, or with its axes in any order and perhaps gaps.
    pub fn laid_out(&mut self, dtype: DType, values: Values) -> Tensor {
        let mut form = Form::dense(dtype, values.shape());
        if self.chance(0.3) {
            let (mut order, mut stride): (Vec<_>, _) = ((0..values.ndim()).collect(), self.pick(&[1, 1, 2]));
            self.0.shuffle(&mut order);
            for axis in order {
                form.axes[axis].stride = stride;
                stride *= form.axes[axis].len as isize;
            }
        }
        Tensor::new(values, form)
    }

    /// A shape that broadcasts to `shape`.
    fn thinned(&mut self, shape: &[usize]) -> Vec<usize> {
        shape.iter().map(|&len| if self.0.bool() { len } else { 1 }).collect()
    }

    pub fn offsets(&mut self, steps: usize) -> Vec<usize> {
        let count = self.up_to(&[1, 4, steps / 16 + 1, steps + 1]) - 1;
        let mut offsets: Vec<_> = (0..count).map(|_| self.0.usize(..=steps)).chain([0, steps]).collect();
        offsets.sort_unstable();
        offsets
    }

    /// If `plain`, nothing is broadcast and the result has the shape of the last input.
    pub fn call(&mut self, device: Device, operations: &[Operation], plain: bool) -> Call {
        let (operation, dtype) = (self.pick(operations), self.pick(device.dtypes()));
        let [factor_rank, state_rank] = operation.ranks();
        let size = if factor_rank > 0 { self.up_to(&[4, 4, 9, 20, 70]) } else { 1 };
        let most_steps = MOST_WORK / size.pow(3).min(MOST_WORK / 3);
        let steps = (self.up_to(&[4, 40, 400, 400, 3000, 30_000]) - 1).min(most_steps);
        let mut outer = vec![];
        for _ in 0..self.0.usize(..4) {
            let room = most_steps / steps.max(1) / outer.iter().product::<usize>();
            outer.push(self.up_to(&[2, 5, 20, 100]).min(room));
        }
        let axis = self.0.usize(..=outer.len());
        outer.insert(axis, steps);

        let options = Options {
            axis: Some(axis as isize),
            side: if operation.arguments()[1].is_none() {
                self.pick(&[Side::Right, Side::Left])
            } else {
                Side::Right
            },
            reverse: self.0.bool(),
            exclusive: self.0.bool(),
            schedule: if self.chance(0.1) { Schedule::Sequential } else { Schedule::Auto },
            ..Options::default()
        };
        let offsets = self.chance(0.3).then(|| self.offsets(steps));
        let mut state = vec![size; state_rank];
        if operation == Operation::MatrixScan(State::Matrix) {
            state[1] = self.pick(&[1, 2, size, 19]);
        }

        let [has_factors, has_addends] = operation.arguments().map(|name| name.is_some());
        let shared =
            if has_factors && has_addends && !plain { self.pick(&[' ', ' ', 'a', 'a', 'b']) } else { ' ' };
        let factors = has_factors.then(|| {
            // A factor that serves every step strays as their number, and not as its root.
            let (own, reach) =
                if shared == 'a' { (self.thinned(&outer), steps * steps) } else { (outer.clone(), steps) };
            let mut values = self.factors(&own, &vec![size; factor_rank], reach);
            if !values.is_empty() && shared != 'a' && self.0.bool() {
                let index = self.0.usize(..values.len());
                values.as_slice_mut().unwrap()[index] = 0.0;
            }
            self.laid_out(dtype, values)
        });
        let addends = has_addends.then(|| {
            let own = if shared == 'b' { self.thinned(&outer) } else { outer.clone() };
            let values = self.noise(&[&own[..], &state].concat(), 1.0 / (steps + 1) as f64);
            self.laid_out(dtype, values)
        });
        let initial = self.chance(0.4).then(|| {
            let mut ends = outer.clone();
            match &offsets {
                Some(offsets) => ends[axis] = offsets.len() - 1,
                None => drop(ends.remove(axis)),
            }
            if factor_rank > 0 && !has_addends && !plain {
                state[usize::from(options.side == Side::Left)] = self.pick(&[1, size, size + 3, 19]);
            }
            let own = if self.0.bool() { ends } else { self.thinned(&ends) };
            let values = self.noise(&[own, state].concat(), 0.5);
            self.laid_out(dtype, values)
        });
        Call {
            operation,
            options,
            offsets,
            inputs: [factors, addends, initial].into(),
            units: self.pick(&[1, 4, 132]),
        }
    }
}
