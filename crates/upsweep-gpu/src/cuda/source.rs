//! A kernel as CUDA C++, and as machine code.

use std::sync::LazyLock;

use cubecl::Compiler;
use cubecl::ir::features::Plane;
use cubecl::ir::{DeviceIdentity, DeviceProperties, HardwareProperties, MemoryDeviceProperties};
use cubecl::profile::TimingMethod;
use cubecl_cpp::shared::{CompilationOptions, CppCompiler, CppSupportedFeatures, register_supported_types};
use cubecl_cpp::target::Cuda;

use super::failure;
use super::nvrtc::{Target, compile};
use crate::Result;
use crate::kernel::Kernel;

/// What CubeCL's code needs of the toolkit's headers, which an installation may not have.
const PRELUDE: &str = include_str!("prelude.cuh");

/// What every NVIDIA GPU that CUDA 12 serves can do.
static PROPERTIES: LazyLock<DeviceProperties> = LazyLock::new(|| {
    let hardware = HardwareProperties {
        load_width: 128,
        vector_register_count: None,
        plane_size_min: 32,
        plane_size_max: 32,
        max_bindings: 1024,
        max_shared_memory_size: 48 << 10,
        max_cube_count: (super::WIDEST_GRID, 65535, 65535),
        max_units_per_cube: 1024,
        max_cube_dim: (1024, 1024, 64),
        num_streaming_multiprocessors: None,
        num_cpu_cores: None,
        last_level_cache_size: None,
        num_tensor_cores: None,
        min_tensor_cores_dim: None,
        max_vector_size: 1,
        cube_mma_reserved_shared_memory: 0,
    };
    let memory = MemoryDeviceProperties::new(u64::MAX, super::ALIGNMENT as u64);
    let identity = DeviceIdentity { name: "cuda".into(), fingerprint: "cuda".into(), physical: None };
    let mut properties =
        DeviceProperties::new(Default::default(), memory, hardware, TimingMethod::Device, identity);
    register_supported_types(&mut properties);
    properties.features.plane.extend([Plane::Ops, Plane::Sync]);
    properties
});

/// The C++ of one kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// The name of its entry point.
    pub name: String,
    /// Its text, which includes no header.
    pub text: String,
    /// The bytes of dynamic shared memory that it must be launched with.
    pub shared_bytes: usize,
}

impl Source {
    pub(crate) fn new(kernel: &Kernel) -> Result<Self> {
        let supports_features = CppSupportedFeatures { grid_constants: true, ..Default::default() };
        let options = CompilationOptions { supports_features, ..Default::default() };
        let compiled = CppCompiler::<Cuda>::default()
            .compile(kernel.define(&PROPERTIES), &options)
            .map_err(failure("generate a kernel"))?;
        let lines = compiled.source.lines().filter(|line| !line.starts_with("#include"));
        // A thread may read what another has written, so only what is constant can be restricted.
        let text = lines.collect::<Vec<_>>().join("\n").replace(" * const __restrict__", " * const");
        Ok(Self { name: kernel.settings().kernel_name, text, shared_bytes: compiled.shared_memory_size })
    }

    /// Its machine code.
    pub fn cubin(&self, target: Target) -> Result<Vec<u8>> {
        compile(&[PRELUDE, &self.text].concat(), target)
    }
}
