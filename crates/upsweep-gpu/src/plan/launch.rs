//! One launch of a kernel, with its arguments.

use cubecl::prelude::AddressType;
use upsweep::raw::{Axis, DType};

use super::{Operand, Place};
use crate::kernel::{Body, Kernel, Port, Sizes};

/// Fewer batch axes are padded to so many, which spares compiling a kernel for each count.
const LEAST_RANK: usize = 2;

/// Below this, indices and a few tiles beyond them fit 32 bits.
const SHORT_ADDRESSES: usize = 1 << 31;

#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: Kernel,
    pub cubes: usize,
    /// The memory of each of the kernel's buffers.
    pub places: Vec<Place>,
    scalars: Vec<usize>,
}

/// What to launch, apart from its operands.
pub struct Work<'a> {
    pub body: Body,
    pub threads: usize,
    pub cubes: usize,
    pub sizes: Sizes,
    pub batch: &'a [Axis],
}

impl Launch {
    /// Operands that are empty are left out, since not every device can bind them.
    pub fn new(work: Work, real: DType, operands: &[(Port, Option<&Operand>)]) -> Self {
        let Work { body, threads, cubes, sizes, batch } = work;
        let rank = batch.len().max(LEAST_RANK);
        let padded = |axes: &[Axis]| {
            let padding = std::iter::repeat_n(Axis::UNIT, rank - axes.len());
            padding.chain(axes.iter().copied()).collect::<smallvec::SmallVec<[_; 6]>>()
        };
        let mut given: Vec<_> = operands
            .iter()
            .filter_map(|&(port, operand)| Some((port, operand.filter(|o| !o.is_empty())?)))
            .collect();
        given.sort_by_key(|&(port, _)| port as usize);

        let mut scalars = Vec::with_capacity(64);
        scalars.extend(sizes.scalars().into_iter().chain(padded(batch).iter().map(|axis| axis.len)));
        let (mut places, mut buffers, mut ports) = (Vec::new(), Vec::new(), Vec::new());
        let mut reach = (cubes * threads).max(sizes.steps);
        for (port, operand) in given {
            let slot = places.iter().position(|&place| place == operand.place).unwrap_or_else(|| {
                places.push(operand.place);
                buffers.push(operand.element);
                places.len() - 1
            });
            ports.push((port, slot));
            let axes = [operand.time()].into_iter().chain(padded(operand.batch())).chain(operand.matrix());
            scalars.extend(
                [operand.first].into_iter().chain(axes.map(|axis| axis.stride)).map(isize::cast_unsigned),
            );
            reach = reach.max(operand.first.unsigned_abs().max(operand.span()));
        }
        let address = if reach < SHORT_ADDRESSES { AddressType::U32 } else { AddressType::U64 };
        Self { kernel: Kernel { body, threads, real, address, rank, buffers, ports }, cubes, places, scalars }
    }

    /// The scalars, each as wide as an address.
    pub fn scalar_bytes(&self) -> Vec<u8> {
        let width = self.kernel.address.size();
        self.scalars
            .iter()
            .flat_map(|&scalar| (scalar as isize as i64).to_le_bytes().into_iter().take(width))
            .collect()
    }

    /// At least its cubes, in rows no longer than `widest`. Those beyond them find no work.
    pub fn grid(&self, widest: u32) -> [u32; 2] {
        let rows = self.cubes.div_ceil(widest as usize);
        [self.cubes.div_ceil(rows) as u32, rows as u32]
    }
}
