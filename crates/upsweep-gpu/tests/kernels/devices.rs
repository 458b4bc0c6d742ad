//! Where the kernels run.

use std::collections::HashMap;
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use cubecl::prelude::Client;
use libloading::Library;
use upsweep::raw::DType;
use upsweep_gpu::cuda::{Source, Target};
use upsweep_gpu::{Hardware, Place, Plan};

/// The bytes at each place.
pub type Memory = Vec<(Place, Vec<u8>)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Device {
    /// The Vulkan device, without plane operations.
    Vulkan,
    /// The same with them, which a software adapter has but does not report.
    VulkanPlanes,
    /// The CUDA source on the CPU, after NVRTC has compiled it too.
    Shim,
}

static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    std::panic::catch_unwind(|| cubecl::Device::Wgpu(Default::default()).client())
        .expect("these tests need a Vulkan device; Debian's mesa-vulkan-drivers has one in software")
});

impl Device {
    pub fn dtypes(self) -> &'static [DType] {
        match self {
            Self::Shim => &[DType::Float32, DType::Float64, DType::Float16, DType::BFloat16],
            _ => &[DType::Float32],
        }
    }

    /// As if it had so many multiprocessors.
    pub fn hardware(self, units: usize) -> Hardware {
        match self {
            Self::Vulkan => Hardware { units, plane: 1, ..Hardware::of(CLIENT.properties()) },
            Self::VulkanPlanes => {
                let plane = CLIENT.properties().hardware.plane_size_min.min(32) as usize;
                Hardware { plane, ..Self::Vulkan.hardware(units) }
            }
            Self::Shim => Hardware::cuda(units),
        }
    }

    pub fn run(self, plan: &Plan, memory: &mut Memory) {
        if self == Self::Shim { run_on_shim(plan, memory) } else { run_on_vulkan(plan, memory) }
    }
}

fn at<T: Clone>(buffers: &[(Place, T)], place: Place) -> T {
    buffers.iter().find(|(given, _)| *given == place).expect("the plan uses only what was given").1.clone()
}

fn run_on_vulkan(plan: &Plan, memory: &mut Memory) {
    let handles: Vec<_> =
        memory.iter().map(|(place, bytes)| (*place, CLIENT.create_from_slice(bytes))).collect();
    // SAFETY: each buffer holds an array of the form that was planned for.
    unsafe { plan.launch(&CLIENT, |place| at(&handles, place)) };
    for ((_, bytes), (_, handle)) in memory.iter_mut().zip(handles) {
        *bytes = CLIENT.read_one(handle).expect("the kernels compile and run").to_vec();
    }
}

fn run_on_shim(plan: &Plan, memory: &mut Memory) {
    type Run = unsafe extern "C" fn(u32, u32, u32, *const *mut c_void) -> bool;
    let mut workspace = vec![u64::MAX; plan.workspace() / 8];
    let addresses: Vec<_> =
        memory.iter_mut().map(|(place, bytes)| (*place, bytes.as_mut_ptr() as u64)).collect();
    for invocation in plan.invocations(workspace.as_mut_ptr() as u64, |place| at(&addresses, place)) {
        let (library, [x, y]) = (compiled(invocation.source().unwrap()), invocation.grid());
        let library = library.lock().unwrap();
        // SAFETY: `compiled` defines that function, and the parameters are the launcher's.
        let agreed = unsafe {
            library.get::<Run>("run").unwrap()(x, y, invocation.threads(), invocation.parameters().as_ptr())
        };
        assert!(agreed, "threads parted at a barrier, or overran their shared memory");
    }
}

/// The shim, beside its precompiled form. Parsing it for each kernel would take most of these tests' time.
static SHIM: LazyLock<PathBuf> = LazyLock::new(|| {
    let header = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shim.hpp");
    std::fs::write(&header, include_str!("shim.hpp")).unwrap();
    compile(&header, "-c", &header.with_extension("hpp.gch"));
    header
});

fn compile(input: &Path, mode: &str, output: &Path) {
    let mut compiler = Command::new("g++");
    compiler.args(["-std=c++20", "-w", "-fPIC", mode, "-o"]).args([output, input]);
    assert!(compiler.status().expect("these tests need g++").success());
}

/// The shim's state is static, so each library runs one grid at a time.
fn compiled(source: Source) -> Arc<Mutex<Library>> {
    static LIBRARIES: LazyLock<Mutex<HashMap<Source, Arc<Mutex<Library>>>>> = LazyLock::new(Mutex::default);
    if let Some(library) = LIBRARIES.lock().unwrap().get(&source) {
        return library.clone();
    }
    assert!(source.shared_bytes <= 48 << 10, "a launch may not ask for more");
    assert!(
        source
            .cubin(Target { capability: 90, release: 13 })
            .unwrap_or_else(|error| panic!("{error}"))
            .starts_with(b"\x7fELF")
    );

    let Source { name, text, shared_bytes } = &source;
    let shim = &*SHIM;
    // The kernel's shared memory is its only array of unknown length.
    let text = text.replace("[];", r#"[] asm("shared");"#);
    let program = format!(
        r#"#include {shim:?}
        __attribute__((visibility("hidden"))) __align__(16) uint8_t shared[{shared_bytes} + 1];
        namespace generated {{ {text} }}
        extern "C" bool run(unsigned x, unsigned y, unsigned block, void **parameters) {{
            return run_grid(generated::{name}, shared, {{x, y, 1}}, block, parameters);
        }}"#
    );
    let folder = tempfile::tempdir().unwrap();
    let (input, output) = (folder.path().join("kernel.cpp"), folder.path().join("kernel.so"));
    std::fs::write(&input, program).unwrap();
    compile(&input, "-shared", &output);
    // SAFETY: it has no initialisers.
    let library = Arc::new(Mutex::new(unsafe { Library::new(&output) }.unwrap()));
    LIBRARIES.lock().unwrap().insert(source, library.clone());
    library
}
