//! A kernel as CUDA C++, and as machine code.

use std::ffi::{CStr, CString};
use std::sync::LazyLock;

use cubecl::Compiler;
use cubecl::ir::features::Plane;
use cubecl::ir::{DeviceIdentity, DeviceProperties, HardwareProperties, MemoryDeviceProperties};
use cubecl::profile::TimingMethod;
use cubecl_cpp::shared::{CompilationOptions, CppCompiler, CppSupportedFeatures, register_supported_types};
use cubecl_cpp::target::Cuda;
use cudarc::nvrtc::{result as nvrtc, sys};

use super::failure;
use crate::Result;
use crate::kernel::Kernel;

/// What CubeCL's code needs of the toolkit's headers, which an installation may not have.
const PRELUDE: &str = include_str!("prelude.cuh");

/// What every NVIDIA GPU from Volta on can do.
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
        Ok(Self {
            name: kernel.settings().kernel_name,
            text: lines.collect::<Vec<_>>().join("\n"),
            shared_bytes: compiled.shared_memory_size,
        })
    }

    /// Machine code for a compute capability, such as 90 for an H100. Unlike PTX, it suits an older driver
    /// of the same major version.
    pub fn cubin(&self, capability: u32) -> Result<Vec<u8>> {
        let text = CString::new([PRELUDE, &self.text].concat()).map_err(failure("read a kernel"))?;
        let options = [format!("--gpu-architecture=sm_{capability}"), "--std=c++17".to_owned()];
        // SAFETY: loading NVRTC runs nothing of ours. The program lives until it is destroyed, its log
        // ends in a null, and the buffer has the size that NVRTC asks for.
        unsafe {
            if !sys::is_culib_present() {
                return Err(failure("load NVRTC")("libnvrtc is not on the library path"));
            }
            let program = nvrtc::create_program(&text, None).map_err(failure("start NVRTC"))?;
            let cubin = nvrtc::compile_program(program, &options).and_then(|()| {
                let mut size = 0;
                sys::nvrtcGetCUBINSize(program, &mut size).result()?;
                let mut cubin = vec![0u8; size];
                sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().map(|()| cubin)
            });
            let log = nvrtc::get_program_log(program).map(|log| CStr::from_ptr(log.as_ptr()).to_owned());
            nvrtc::destroy_program(program).map_err(failure("end NVRTC"))?;
            cubin.map_err(|error| {
                failure("compile a kernel")(format!("{error}\n{}", log.unwrap_or_default().to_string_lossy()))
            })
        }
    }
}
