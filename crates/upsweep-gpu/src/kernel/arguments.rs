//! What every kernel is given: some sizes, and strided views of its operands.

use cubecl::intrinsic;
use cubecl::ir::ElemType;
use cubecl::prelude::*;

use super::{Kernel, Real};

define_scalar!(Stored);

/// What an operand is to its kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Port {
    Factors,
    Addends,
    Initial,
    /// A state for each step, written.
    States,
    /// The state after the last step of each sequence, written.
    Last,
    /// The upstream gradient.
    Grad,
    /// The states of the forward pass, read by the backward one.
    Prefixes,
    /// The initial state of those.
    Origin,
    FactorsGrad,
    /// The state before each chunk.
    Carries,
    Offsets,
    Marks,
    /// The floats and the integers of elements that are put aside.
    Mantissas,
    Exponents,
    /// The exponent of each state of a scaled product, written.
    Powers,
}

const PORTS: [Port; 15] = {
    use Port::*;
    [
        Factors,
        Addends,
        Initial,
        States,
        Last,
        Grad,
        Prefixes,
        Origin,
        FactorsGrad,
        Carries,
        Offsets,
        Marks,
        Mantissas,
        Exponents,
        Powers,
    ]
};

/// The first scalars of a launch. The length of each batch axis follows them, and then for each
/// operand its first element and its strides: time, the batch axes, rows and columns.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sizes {
    pub lanes: usize,
    pub steps: usize,
    /// How many parts a sequence is cut into.
    pub chunks: usize,
    pub sequences: usize,
    /// Those of a state.
    pub rows: usize,
    pub cols: usize,
}

impl Sizes {
    pub fn scalars(self) -> [usize; 6] {
        [self.lanes, self.steps, self.chunks, self.sequences, self.rows, self.cols]
    }
}

#[derive(CubeType)]
pub struct Arguments {
    pub lanes: usize,
    pub steps: usize,
    pub chunks: usize,
    pub sequences: usize,
    pub rows: usize,
    pub cols: usize,
    batch: Sequence<usize>,
    operands: Sequence<Operand>,
}

#[derive(CubeType)]
struct Operand {
    view: View,
    batch: Sequence<usize>,
}

/// One lane of an operand. Indices wrap, so a stride may be negative.
/// An operand that was left out reads as zero, and takes no writes.
#[derive(CubeType)]
#[expand(derive(Clone))]
pub struct View {
    data: Box<[Stored]>,
    #[cube(comptime)]
    stored: Option<ElemType>,
    first: usize,
    time: usize,
    rows: usize,
    cols: usize,
}

/// Declares the buffers and scalars of `kernel`, in the order in which they are passed.
pub fn declare(kernel: &Kernel, builder: &mut KernelBuilder) -> ArgumentsExpand {
    let mut buffers = Vec::new();
    for element in &kernel.buffers {
        builder.register_type::<Stored>(element.in_cubecl());
        buffers.push(<Box<[Stored]>>::expand(&BufferCompilationArg { inplace: None }, builder));
    }
    let [lanes, steps, chunks, sequences, rows, cols] =
        Sizes::default().scalars().map(|_| scalar(true, builder));
    let batch = scalars(true, kernel.rank, builder);
    let mut operands = Sequence::__expand_new(builder);
    for port in PORTS {
        let slot = kernel.ports.iter().find(|&&(given, _)| given == port).map(|&(_, slot)| slot);
        let [first, time] = [(); 2].map(|()| scalar(slot.is_some(), builder));
        let batch = scalars(slot.is_some(), kernel.rank, builder);
        let [rows, cols] = [(); 2].map(|()| scalar(slot.is_some(), builder));
        let data = buffers[slot.unwrap_or(0)].clone_unchecked();
        let stored = slot.map(|slot| kernel.buffers[slot].in_cubecl());
        let view = ViewExpand { data, stored, first, time, rows, cols };
        operands.__expand_push_method(builder, OperandExpand { view, batch });
    }
    ArgumentsExpand { lanes, steps, chunks, sequences, rows, cols, batch, operands }
}

fn scalar(is_passed: bool, builder: &mut KernelBuilder) -> NativeExpand<usize> {
    if is_passed { usize::expand_scalar(builder) } else { 0usize.into() }
}

fn scalars(are_passed: bool, count: usize, builder: &mut KernelBuilder) -> SequenceExpand<usize> {
    let mut all = Sequence::__expand_new(builder);
    for _ in 0..count {
        let next = scalar(are_passed, builder);
        all.__expand_push_method(builder, next);
    }
    all
}

#[cube]
impl Arguments {
    /// One lane of the operand at `port`.
    pub fn view(&self, #[comptime] port: Port, lane: usize) -> View {
        let operand = self.operands.index(comptime![port as usize]);
        let rank = self.batch.len();
        let mut first = operand.view.first;
        let mut rest = lane;
        #[unroll]
        for inward in 1..rank {
            let len = *self.batch.index(comptime![rank - inward]);
            first += rest % len * *operand.batch.index(comptime![rank - inward]);
            rest /= len;
        }
        operand.view.starting_at(first + rest * *operand.batch.index(0usize))
    }
}

#[cube]
impl View {
    pub fn exists(&self) -> comptime_type!(bool) {
        comptime![self.stored.is_some()]
    }

    #[allow(unused_variables, reason = "only the expansion uses it")]
    fn starting_at(&self, first: usize) -> View {
        intrinsic!(|_| ViewExpand { first, ..self.clone() })
    }

    /// Gives `Stored` the type of this operand.
    fn select_type(&self) {
        intrinsic!(|scope| self.stored.into_iter().for_each(|stored| scope.register_type::<Stored>(stored)))
    }

    pub fn load<T: Scalar>(&self, step: usize, row: usize, col: usize) -> T {
        self.select_type();
        if self.exists() {
            T::cast_from(self.data[self.first + step * self.time + row * self.rows + col * self.cols])
        } else {
            T::cast_from(0u32)
        }
    }

    pub fn store<T: Scalar>(&mut self, step: usize, row: usize, col: usize, value: T) {
        self.select_type();
        if self.exists() {
            let index = self.first + step * self.time + row * self.rows + col * self.cols;
            self.data[index] = Stored::cast_from(value);
        }
    }

    /// `value` as this operand would hold it.
    pub fn rounded(&self, value: Real) -> Real {
        self.select_type();
        Real::cast_from(Stored::cast_from(value))
    }

    pub fn read(&self, step: usize) -> Real {
        self.load::<Real>(step, 0, 0)
    }

    pub fn write(&mut self, step: usize, value: Real) {
        self.store::<Real>(step, 0, 0, value);
    }
}
