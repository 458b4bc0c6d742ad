//! A GPU, with the kernels that have been compiled for it.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::RwLock;

use cudarc::driver::sys::{self, CUdevice_attribute::*};
use cudarc::driver::{DriverError, result as driver};

use super::{Source, Target, failure};
use crate::kernel::Kernel;
use crate::{Hardware, Place, Plan, Result};

#[derive(Clone, Copy)]
struct Function {
    handle: sys::CUfunction,
    shared_bytes: u32,
}

/// An NVIDIA GPU's primary context, which PyTorch and JAX use too. That and its kernels stay loaded.
pub struct Device {
    context: sys::CUcontext,
    target: Target,
    hardware: Hardware,
    functions: RwLock<HashMap<Kernel, Function>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Device {}
// SAFETY: as for `Send`.
unsafe impl Sync for Device {}

impl Device {
    /// The GPU that the driver numbers `ordinal`.
    pub fn new(ordinal: i32) -> Result<Self> {
        // SAFETY: loading the driver runs nothing of ours.
        if !unsafe { sys::is_culib_present() } {
            return Err(failure("load the driver")("libcuda is not on the library path"));
        }
        let open = || -> Result<Self, DriverError> {
            driver::init()?;
            let device = driver::device::get(ordinal)?;
            // SAFETY: the driver gave that device.
            let (context, attribute) = unsafe {
                (driver::primary_ctx::retain(device)?, |name| driver::device::get_attribute(device, name))
            };
            let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let capability = (10 * major + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32;
            let mut version = 0;
            // SAFETY: it writes one integer.
            unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
            Ok(Self {
                context,
                target: Target { capability, release: version as u32 / 1000 },
                hardware: Hardware::cuda(attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize),
                functions: RwLock::default(),
            })
        };
        open().map_err(failure("open the GPU"))
    }

    /// The ordinal of the GPU that `stream` belongs to. A framework may number its devices in another way.
    ///
    /// # Safety
    ///
    /// The stream must be valid.
    pub unsafe fn ordinal_of(stream: u64) -> Result<i32> {
        let (mut context, mut ordinal) = (std::ptr::null_mut(), 0);
        // SAFETY: the driver made the stream, so it is loaded. The push is undone.
        let mut find = || unsafe {
            sys::cuStreamGetCtx(stream as sys::CUstream, &mut context).result()?;
            sys::cuCtxPushCurrent_v2(context).result()?;
            let found = sys::cuCtxGetDevice(&mut ordinal).result();
            sys::cuCtxPopCurrent_v2(&mut context).result().and(found).map(|()| ordinal)
        };
        find().map_err(failure("find a stream's GPU"))
    }

    /// What to plan for.
    pub fn hardware(&self) -> Hardware {
        self.hardware
    }

    /// Queues `plan` on `stream`, with the arguments of [`Plan::invocations`]. A kernel is compiled on first use.
    ///
    /// # Safety
    ///
    /// The stream and the memory must be this device's, and stay valid until the launches have run. The workspace
    /// must be large enough, and each array start with the element at index zero of the form that was planned for.
    pub unsafe fn launch(
        &self,
        plan: &Plan,
        stream: u64,
        workspace: u64,
        memory: impl Fn(Place) -> u64,
    ) -> Result<()> {
        // SAFETY: the context was retained.
        unsafe { sys::cuCtxPushCurrent_v2(self.context) }
            .result()
            .map_err(failure("enter the GPU's context"))?;
        let launched = plan.invocations(workspace, memory).try_for_each(|invocation| {
            let Function { handle, shared_bytes } = self.function(&invocation.launch.kernel)?;
            let ([x, y], block) = (invocation.grid(), (invocation.threads(), 1, 1));
            let (stream, mut parameters) = (stream as sys::CUstream, invocation.parameters());
            // SAFETY: the parameters are those that the kernel declares. The memory is the caller's promise.
            unsafe { driver::launch_kernel(handle, (x, y, 1), block, shared_bytes, stream, &mut parameters) }
                .map_err(failure("launch a kernel"))
        });
        // SAFETY: it undoes the push above.
        let left = unsafe { sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) }.result();
        launched.and(left.map_err(failure("leave the GPU's context")))
    }

    /// The context must be current. No lock is held while compiling, so other kernels go on launching.
    fn function(&self, kernel: &Kernel) -> Result<Function> {
        if let Some(&function) = self.functions.read().expect("no holder panics").get(kernel) {
            return Ok(function);
        }
        let source = Source::new(kernel)?;
        let (cubin, name) =
            (source.cubin(self.target)?, CString::new(source.name).expect("it is an identifier"));
        // SAFETY: the image is a whole cubin, and its module is never unloaded.
        let handle = unsafe {
            driver::module::load_data(cubin.as_ptr().cast())
                .and_then(|module| driver::module::get_function(module, name))
        };
        let function = Function {
            handle: handle.map_err(failure("load a kernel"))?,
            shared_bytes: source.shared_bytes as u32,
        };
        self.functions.write().expect("no holder panics").insert(kernel.clone(), function);
        Ok(function)
    }
}
