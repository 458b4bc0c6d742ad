//! What a plan needs to know of a device.

use cubecl::ir::DeviceProperties;
use cubecl::ir::features::Plane;

/// The properties of a device that decide how a pass is cut up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hardware {
    /// How many neighbouring threads can shuffle: a power of two, and 1 if none can.
    pub plane: usize,
    /// How many multiprocessors there are to fill.
    pub units: usize,
    /// The most turns that a thread's loops may take.
    pub longest_loop: usize,
}

impl Hardware {
    /// That of a CubeCL device.
    pub fn of(properties: &DeviceProperties) -> Self {
        let shuffles = properties.features.plane.contains(Plane::Ops);
        let hardware = &properties.hardware;
        Self {
            plane: if shuffles { hardware.plane_size_min.clamp(1, 32) as usize } else { 1 },
            // wgpu does not tell.
            units: hardware.num_streaming_multiprocessors.map_or(64, |units| units as usize),
            // Software adapters report no planes, and Mesa's silently ends all loops after 65,535 turns.
            longest_loop: if shuffles { usize::MAX } else { 1 << 14 },
        }
    }

    /// So many threads hide the latency of memory.
    pub(crate) fn threads(&self) -> usize {
        self.units * 1024
    }
}
