//! Launches on the memory and streams of another framework, through NVRTC and the driver.
//!
//! Both libraries are loaded on first use, so building this needs no CUDA.

mod device;
mod nvrtc;
mod source;

use std::ffi::c_void;

use cubecl::InfoBuilder;

pub use device::Device;
pub use nvrtc::Target;
pub use source::Source;

use crate::plan::Launch;
use crate::{Hardware, Place, Plan, Result};

/// Each part of the workspace starts at a multiple of this.
const ALIGNMENT: usize = 256;

const WIDEST_GRID: u32 = i32::MAX as u32;

impl Hardware {
    /// That of an NVIDIA GPU with so many multiprocessors.
    pub fn cuda(units: usize) -> Self {
        Self { plane: 32, units, longest_loop: usize::MAX }
    }
}

/// One launch, as the driver takes it.
pub struct Invocation<'a> {
    launch: &'a Launch,
    pointers: Vec<u64>,
    scalars: Vec<u64>,
}

impl Invocation<'_> {
    /// The C++ of its kernel.
    pub fn source(&self) -> Result<Source> {
        Source::new(&self.launch.kernel)
    }

    /// The blocks along x and y.
    pub fn grid(&self) -> [u32; 2] {
        self.launch.grid(WIDEST_GRID)
    }

    /// The threads of a block.
    pub fn threads(&self) -> u32 {
        self.launch.kernel.threads as u32
    }

    /// The address of each of the kernel's parameters, which lives as long as `self`.
    pub fn parameters(&self) -> Vec<*mut c_void> {
        let each = self.pointers.iter().map(std::ptr::from_ref).chain([self.scalars.as_ptr()]);
        each.map(|parameter| parameter.cast_mut().cast()).collect()
    }
}

impl Plan {
    /// The bytes of workspace that its launches need.
    pub fn workspace(&self) -> usize {
        self.scratch_start(self.scratch.len())
    }

    fn scratch_start(&self, index: usize) -> usize {
        let sizes =
            self.scratch[..index].iter().map(|bytes| bytes.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT));
        sizes.fold(0, usize::saturating_add)
    }

    /// Its launches, on the `workspace` at that address. `memory` gives the address of every other place.
    pub fn invocations(
        &self,
        workspace: u64,
        memory: impl Fn(Place) -> u64,
    ) -> impl Iterator<Item = Invocation<'_>> {
        self.launches.iter().map(move |launch| {
            let address = |&place: &Place| match place {
                Place::Scratch(index) => workspace + self.scratch_start(index) as u64,
                _ => memory(place),
            };
            let (mut info, width) = (InfoBuilder::default(), launch.kernel.address);
            info.scalars.push_raw(&launch.scalar_bytes(), width.unsigned_type());
            // The kernels never ask for a buffer's length.
            launch.places.iter().for_each(|_| info.metadata.register_buffer(0, width));
            Invocation {
                launch,
                pointers: launch.places.iter().map(address).collect(),
                scalars: info.finish(width).data,
            }
        })
    }
}

fn failure<E: std::fmt::Display>(action: &'static str) -> impl Fn(E) -> crate::Error {
    move |cause| crate::Error::Cuda { action, cause: cause.to_string() }
}
