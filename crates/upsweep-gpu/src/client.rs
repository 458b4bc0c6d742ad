//! Launches on a CubeCL client.

use std::sync::Arc;

use cubecl::ir::{DeviceProperties, ElemType};
use cubecl::prelude::*;
use cubecl::server::Handle;

use crate::kernel::Kernel;
use crate::{Place, Plan};

struct Task {
    kernel: Kernel,
    properties: Arc<DeviceProperties>,
}

impl KernelMetadata for Task {
    fn id(&self) -> KernelId {
        let settings = self.kernel.settings();
        KernelId::new::<Self>()
            .address_type(settings.address_type)
            .cube_dim(settings.cube_dim)
            .mode(settings.execution_mode)
            .info(self.kernel.clone())
    }

    fn address_type(&self) -> ElemType {
        self.kernel.address.unsigned_type()
    }
}

impl CubeKernel for Task {
    fn define(&self) -> KernelDefinition {
        self.kernel.define(&self.properties)
    }
}

impl Plan {
    /// Queues the launches on `client`, with workspace from it. `memory` gives the buffer of every other place.
    ///
    /// # Safety
    ///
    /// Each buffer must start with the element at index zero of an array of the form that was planned for.
    pub unsafe fn launch(&self, client: &Client, memory: impl Fn(Place) -> Handle) {
        let scratch: Vec<_> = self.scratch.iter().map(|&bytes| client.empty(bytes)).collect();
        for launch in &self.launches {
            let kernel = launch.kernel.clone();
            let mut launcher = KernelLauncher::new(kernel.settings());
            for (&place, element) in launch.places.iter().zip(&kernel.buffers) {
                let handle = match place {
                    Place::Scratch(index) => scratch[index].clone(),
                    _ => memory(place),
                };
                let len = handle.size_in_used() as usize / element.size();
                // SAFETY: that is the buffer's length.
                launcher.register_buffer(unsafe { BufferArg::from_raw_parts(handle, len) }, element.size());
            }
            launcher.register_scalar_raw(&launch.scalar_bytes(), kernel.address.unsigned_type());
            let [x, y] = launch.grid(client.properties().hardware.max_cube_count.0);
            let task = Task { kernel, properties: client.properties_shared() };
            launcher.launch(CubeCount::Static(x, y, 1), task, client);
        }
    }
}
