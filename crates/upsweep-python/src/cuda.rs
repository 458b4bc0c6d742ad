//! Passes on an NVIDIA GPU, whose memory and streams a framework owns.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex};

use upsweep::raw::{Form, Inputs, Options, Outline, Role};
use upsweep_gpu::cuda::Device;
use upsweep_gpu::{Error, Offsets, Place, Plan, Result};

use crate::{SLOTS, Scan};

/// The address in each of the [`SLOTS`]. Any that a pass lacks is ignored.
pub type Addresses = [u64; SLOTS.len()];

/// The GPU with that ordinal, and the kernels that have been compiled for it.
fn device(ordinal: i32) -> Result<Arc<Device>> {
    static DEVICES: Mutex<BTreeMap<i32, Arc<Device>>> = Mutex::new(BTreeMap::new());
    Ok(match DEVICES.lock().expect("no holder panics").entry(ordinal) {
        Entry::Occupied(known) => known.get().clone(),
        Entry::Vacant(new) => new.insert(Arc::new(Device::new(ordinal)?)).clone(),
    })
}

/// A checked call. Its arguments come in Python's order.
pub struct Planner {
    pub outline: Outline,
    scan: Scan,
    arguments: [Option<Form>; 3],
}

impl Planner {
    pub fn new(
        scan: &Scan,
        options: Options,
        sequences: Option<usize>,
        arguments: [Option<Form>; 3],
    ) -> upsweep::Result<Self> {
        let inputs = scan.by_role(arguments.clone()).into();
        Ok(Self {
            outline: Outline::new(scan.operation, options, sequences, &inputs)?,
            scan: *scan,
            arguments,
        })
    }

    pub fn forward(&self, gpu: i32, out: &Form, in_place: Option<usize>) -> Result<Pass> {
        let in_place = in_place.and_then(|index| inputs(&self.scan).get(index).copied());
        let device = device(gpu)?;
        let plan = Plan::forward(&self.outline, out, in_place, Offsets::Long, device.hardware())?;
        Ok(Pass { plan, device, scan: self.scan })
    }

    pub fn backward(&self, gpu: i32, grad: &Form, output: Option<&Form>, wanted: [bool; 3]) -> Result<Pass> {
        let dense = |index: usize| {
            let input = self.arguments[index].as_ref().filter(|_| wanted[index])?;
            Some(Form::dense(input.dtype, &input.shape()))
        };
        let (gradients, device) = (Inputs::from(self.scan.by_role([0, 1, 2].map(dense))), device(gpu)?);
        let plan = Plan::backward(&self.outline, grad, output, &gradients, Offsets::Long, device.hardware())?;
        Ok(Pass { plan, device, scan: self.scan })
    }
}

/// The launches of one pass, and their device.
pub struct Pass {
    plan: Plan,
    device: Arc<Device>,
    scan: Scan,
}

impl Pass {
    pub fn workspace(&self) -> usize {
        self.plan.workspace()
    }

    /// # Safety
    ///
    /// That of [`Device::launch`].
    pub unsafe fn launch(&self, stream: u64, workspace: u64, addresses: Addresses) -> Result<()> {
        let [x, b, initial, offsets, arrays @ ..] = addresses;
        let gradients = self.scan.by_role([Role::FactorsGrad, Role::AddendsGrad, Role::InitialGrad]);
        let memory = |place| {
            let roles = inputs(&self.scan).into_iter().chain([Role::Grad, Role::Output, Role::Exponents]);
            let mut all = roles.chain(gradients).zip([x, b, initial].into_iter().chain(arrays));
            all.find(|&(role, _)| place == Place::Array(role)).map_or(offsets, |found| found.1)
        };
        // SAFETY: the caller's.
        unsafe { self.device.launch(&self.plan, stream, workspace, memory) }.map_err(|mut error| {
            if let Error::Cuda { cause, .. } = &mut error {
                cause.push_str("\nupsweep.set_cuda_kernels(False) does without the kernels");
            }
            error
        })
    }
}

fn inputs(scan: &Scan) -> [Role; 3] {
    scan.by_role([Role::Factors, Role::Addends, Role::Initial])
}
