//! NVIDIA's compiler of CUDA C++ at run time.
//!
//! It is loaded by its versioned name, which finds the copy that a framework has loaded. `cudarc` would ask for the
//! plain name first, and get that of any toolkit, which may be too old for the GPU or too new for the driver.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};

use libloading::Library;

use super::failure;
use crate::Result;

/// The major versions of CUDA that will do, each with the oldest compute capability that it serves.
const RELEASES: [(u32, u32); 2] = [(13, 75), (12, 50)];

type Program = *mut c_void;
type Texts = *const *const c_char;

/// What machine code is to run on.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The GPU's compute capability, such as 90 for an H100.
    pub capability: u32,
    /// The driver's major version of CUDA.
    pub release: u32,
}

/// A cubin. Unlike PTX, it suits an older driver of the same major version.
pub fn compile(text: &str, target: Target) -> Result<Vec<u8>> {
    let nvrtc = load(target)?;
    let text = CString::new(text).map_err(failure("read a kernel"))?;
    let architecture = format!("--gpu-architecture=sm_{}\0", target.capability);
    let options = [architecture.as_ptr().cast(), c"--std=c++17".as_ptr()];
    // SAFETY: the types are those of `nvrtc.h`. The program lives until it is destroyed, each text ends in a null,
    // and each buffer has the size that NVRTC asks for.
    let run = || unsafe {
        let mut program: Program = null_mut();
        let create = nvrtc.get::<extern "C" fn(
            &mut Program,
            *const c_char,
            *const c_char,
            c_int,
            Texts,
            Texts,
        ) -> c_int>("nvrtcCreateProgram")?;
        create(&mut program, text.as_ptr(), null(), 0, null(), null());
        let compile = nvrtc.get::<extern "C" fn(Program, c_int, Texts) -> c_int>("nvrtcCompileProgram")?;
        let status = compile(program, options.len() as c_int, options.as_ptr());

        let (getter, mut size) = (if status == 0 { "nvrtcGetCUBIN" } else { "nvrtcGetProgramLog" }, 0);
        nvrtc.get::<extern "C" fn(Program, &mut usize) -> c_int>(format!("{getter}Size"))?(
            program, &mut size,
        );
        let mut bytes = vec![0; size];
        nvrtc.get::<extern "C" fn(Program, *mut u8) -> c_int>(getter)?(program, bytes.as_mut_ptr());
        nvrtc.get::<extern "C" fn(&mut Program) -> c_int>("nvrtcDestroyProgram")?(&mut program);
        Ok::<_, libloading::Error>((status, bytes))
    };
    match run().map_err(failure("use NVRTC"))? {
        (0, cubin) => Ok(cubin),
        (status, log) => {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            Err(failure("compile a kernel")(format!("NVRTC's status is {status}\n{log}")))
        }
    }
}

/// The newest that suits `target`. It stays loaded.
fn load(target: Target) -> Result<ManuallyDrop<Library>> {
    let suitable = RELEASES
        .iter()
        .filter(|&&(release, oldest)| release <= target.release && oldest <= target.capability);
    let name = |&(release, _): &(u32, u32)| match cfg!(windows) {
        true => format!("nvrtc64_{release}0_0.dll"),
        false => format!("libnvrtc.so.{release}"),
    };
    let names: Vec<_> = suitable.map(name).collect();
    // SAFETY: loading NVRTC runs nothing of ours.
    let found = names.iter().find_map(|name| unsafe { Library::new(name) }.ok());
    found.map(ManuallyDrop::new).ok_or_else(|| {
        let Target { capability, release } = target;
        failure("load NVRTC")(format!(
            "sm_{capability} on CUDA {release} needs one of {names:?} on the library path"
        ))
    })
}
