//! What a handler needs of XLA's C interface, `xla/ffi/api/c_api.h`. Within a major version, structs grow only at their ends.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use upsweep::raw::{DType, Form};

/// The newest version that these declarations are known to fit. XLA refuses any that is newer than its own,
/// and may refuse one that is a year older.
const VERSION: [c_int; 2] = [0, 6];

const METADATA_EXTENSION: c_int = 1;
const STRING_ATTRIBUTE: c_int = 4;
const UNKNOWN_ERROR: c_int = 2;

/// An `XLA_FFI_Error`, or null for success.
pub type Status = *mut c_void;

/// An error that XLA made, to be handed back to it.
#[derive(Debug, thiserror::Error)]
#[error("XLA refused a request")]
pub struct Refusal(pub Status);

/// How every struct begins.
#[repr(C)]
struct Versioned<T> {
    size: usize,
    extension: *mut Extension,
    fields: T,
}

impl<T> Versioned<T> {
    fn new(fields: T) -> Self {
        Self { size: size_of::<Self>(), extension: null_mut(), fields }
    }
}

#[repr(C)]
struct Extension {
    size: usize,
    kind: c_int,
    next: *mut Extension,
    /// Only in the metadata extension.
    metadata: *mut Metadata,
}

#[repr(C)]
struct Metadata {
    size: usize,
    version: Versioned<[c_int; 2]>,
    traits: u32,
}

type Function<T> = unsafe extern "C" fn(*mut Versioned<T>) -> Status;

#[repr(C)]
struct Api {
    version: Versioned<[c_int; 2]>,
    internal: *const c_void,
    create_error: Function<Failure>,
    _errors_and_handlers: [*const c_void; 3],
    get_stream: Function<Stream>,
    _types_and_states: [*const c_void; 4],
    allocate: Function<Allocation>,
    free: Function<Release>,
}

#[repr(C)]
struct Failure {
    message: *const c_char,
    code: c_int,
}

#[repr(C)]
struct Stream {
    context: *mut c_void,
    stream: *mut c_void,
}

#[repr(C)]
struct Allocation {
    context: *mut c_void,
    size: usize,
    alignment: usize,
    data: *mut c_void,
}

#[repr(C)]
struct Release {
    context: *mut c_void,
    size: usize,
    data: *mut c_void,
}

#[repr(C)]
struct Text(*const u8, usize);

#[repr(C)]
struct Buffers {
    len: usize,
    kinds: *const c_int,
    items: *const *const Versioned<Buffer>,
}

#[repr(C)]
struct Attributes {
    len: usize,
    kinds: *const c_int,
    names: *const *const Text,
    values: *const *const Text,
}

/// A dense array in row-major order.
#[repr(C)]
pub struct Buffer {
    dtype: c_int,
    pub data: *mut u8,
    rank: usize,
    dims: *const usize,
}

impl Buffer {
    pub fn form(&self) -> Result<Form, String> {
        let dtype = match self.dtype {
            5 => DType::Int64,
            10 => DType::Float16,
            11 => DType::Float32,
            12 => DType::Float64,
            15 => DType::Complex64,
            16 => DType::BFloat16,
            18 => DType::Complex128,
            other => return Err(format!("no kernel takes XLA's type {other}")),
        };
        // SAFETY: XLA made the buffer, with a length for each axis.
        Ok(Form::dense(dtype, unsafe { slice(self.dims, self.rank) }))
    }
}

/// One call of a handler. Only XLA makes one, so its pointers are valid while it is borrowed.
#[repr(C)]
pub struct Frame {
    size: usize,
    extension: *mut Extension,
    api: *const Versioned<Api>,
    context: *mut c_void,
    stage: c_int,
    arguments: Versioned<Buffers>,
    results: Versioned<Buffers>,
    attributes: Versioned<Attributes>,
}

impl Frame {
    /// Answers XLA if it only asks which version the handler was written for.
    pub fn answers_query(&self) -> bool {
        // SAFETY: an extension of that kind points to metadata for the handler to fill in.
        unsafe {
            let is_query = !self.extension.is_null() && (*self.extension).kind == METADATA_EXTENSION;
            if is_query {
                let metadata = (*self.extension).metadata;
                ((*metadata).version, (*metadata).traits) =
                    (Versioned::new(VERSION.min(self.api().version.fields)), 0);
            }
            is_query
        }
    }

    /// The arguments, and then the results. Each comes with whether it is a result.
    pub fn buffers(&self) -> impl Iterator<Item = (&Buffer, bool)> {
        [(&self.arguments.fields, false), (&self.results.fields, true)].into_iter().flat_map(
            |(list, is_result)| {
                // SAFETY: every item is a buffer, as XLA has no other kind.
                unsafe { slice(list.items, list.len).iter().map(move |&item| (&(*item).fields, is_result)) }
            },
        )
    }

    pub fn text(&self, name: &str) -> Result<&str, String> {
        let Attributes { len, kinds, names, values } = self.attributes.fields;
        // SAFETY: each list has `len` entries, and the value of a string attribute is a text.
        let found = unsafe {
            let bytes = |text: *const Text| slice((*text).0, (*text).1);
            (0..len)
                .find(|&i| *kinds.add(i) == STRING_ATTRIBUTE && bytes(*names.add(i)) == name.as_bytes())
                .map(|i| bytes(*values.add(i)))
        };
        found
            .and_then(|bytes| str::from_utf8(bytes).ok())
            .ok_or_else(|| format!("the call has no text {name:?}"))
    }

    pub fn failure(&self, message: &str) -> Status {
        let message = CString::new(message).unwrap_or_default();
        self.call(self.api().create_error, Failure { message: message.as_ptr(), code: UNKNOWN_ERROR }).0
    }

    pub fn stream(&self) -> Result<u64, Refusal> {
        let request = Stream { context: self.context, stream: null_mut() };
        self.ask(self.api().get_stream, request).map(|answer| answer.stream.addr() as u64)
    }

    /// Lends `launch` so many bytes of the device. XLA orders their reuse after what is queued on its stream.
    pub fn with_workspace<T>(&self, size: usize, launch: impl FnOnce(u64) -> T) -> Result<T, Refusal> {
        if size == 0 {
            return Ok(launch(0));
        }
        let (api, context) = (self.api(), self.context);
        let data =
            self.ask(api.allocate, Allocation { context, size, alignment: 16, data: null_mut() })?.data;
        let launched = launch(data.addr() as u64);
        self.ask(api.free, Release { context, size, data }).map(|_| launched)
    }

    fn api(&self) -> &Api {
        // SAFETY: the table lives as long as XLA does.
        unsafe { &(*self.api).fields }
    }

    fn call<T>(&self, function: Function<T>, fields: T) -> (Status, T) {
        let mut request = Versioned::new(fields);
        // SAFETY: the function is XLA's, and the request has the layout that it takes.
        (unsafe { function(&mut request) }, request.fields)
    }

    fn ask<T>(&self, function: Function<T>, fields: T) -> Result<T, Refusal> {
        let (status, answer) = self.call(function, fields);
        if status.is_null() { Ok(answer) } else { Err(Refusal(status)) }
    }
}

/// # Safety
///
/// That of [`std::slice::from_raw_parts`], but that an empty list may be null.
pub unsafe fn slice<'a, T>(data: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(data, len) } }
}
