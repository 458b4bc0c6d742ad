//! What the kernels need of vectors beyond `fearless_simd`.

use std::sync::atomic::{Ordering, compiler_fence};

use fearless_simd::{f32x4, f32x8, f32x16, f64x2, f64x4, f64x8, prelude::*, u8x64};
use num_traits::Float;

use crate::algebra::Element;
use crate::layout::LINE;

/// A type that kernels compute in.
pub trait Real: Element + Float + SimdFloatElement + Into<f64> {
    /// Lanes in a line. It is the same on every instruction set.
    const LANES: usize = LINE / size_of::<Self>();
    /// Vectors of `f64` that a line widens to.
    const HALVES: usize = Self::LANES / 8;
    const MAX_EXP: i32;

    /// One cache line of lanes.
    type Line<S: Simd>: SimdFloat<S, Element = Self, ByteVector = u8x64<S>>;
    type Four<S: Simd>: SimdFloat<S, Element = Self>;
    type Eight<S: Simd>: SimdFloat<S, Element = Self>;
    /// Sixteen bytes, the narrowest register.
    type Least<S: Simd>: SimdFloat<S, Element = Self>;

    fn from_f64(value: f64) -> Self;
    fn widen<S: Simd>(line: Self::Line<S>) -> [f64x8<S>; 2];
    fn narrow<S: Simd>(halves: [f64x8<S>; 2]) -> Self::Line<S>;
    fn widen_eight<S: Simd>(eight: Self::Eight<S>) -> [f64x4<S>; 2];
    fn narrow_eight<S: Simd>(fours: [f64x4<S>; 2]) -> Self::Eight<S>;
}

impl Real for f32 {
    const MAX_EXP: i32 = f32::MAX_EXP;
    type Line<S: Simd> = f32x16<S>;
    type Four<S: Simd> = f32x4<S>;
    type Eight<S: Simd> = f32x8<S>;
    type Least<S: Simd> = f32x4<S>;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn widen<S: Simd>(line: f32x16<S>) -> [f64x8<S>; 2] {
        line.widen().into()
    }

    #[inline(always)]
    fn narrow<S: Simd>([low, high]: [f64x8<S>; 2]) -> f32x16<S> {
        low.narrow(high)
    }

    #[inline(always)]
    fn widen_eight<S: Simd>(eight: f32x8<S>) -> [f64x4<S>; 2] {
        eight.widen().into()
    }

    #[inline(always)]
    fn narrow_eight<S: Simd>([low, high]: [f64x4<S>; 2]) -> f32x8<S> {
        low.narrow(high)
    }
}

impl Real for f64 {
    const MAX_EXP: i32 = f64::MAX_EXP;
    type Line<S: Simd> = f64x8<S>;
    type Four<S: Simd> = f64x4<S>;
    type Eight<S: Simd> = f64x8<S>;
    type Least<S: Simd> = f64x2<S>;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn widen<S: Simd>(line: f64x8<S>) -> [f64x8<S>; 2] {
        [line; 2]
    }

    #[inline(always)]
    fn narrow<S: Simd>([line, _]: [f64x8<S>; 2]) -> f64x8<S> {
        line
    }

    #[inline(always)]
    fn widen_eight<S: Simd>(eight: f64x8<S>) -> [f64x4<S>; 2] {
        eight.split().into()
    }

    #[inline(always)]
    fn narrow_eight<S: Simd>([low, high]: [f64x4<S>; 2]) -> f64x8<S> {
        low.combine(high)
    }
}

#[inline(always)]
pub fn splat<S: Simd, V: SimdFloat<S, Element: Real>>(simd: S, value: f64) -> V {
    V::splat(simd, Real::from_f64(value))
}

/// Some consecutive numbers, as many as a vector holds or else the last few.
#[derive(Clone, Copy)]
pub struct Piece {
    pub first: usize,
    pub len: usize,
}

/// Visits so many numbers, `width` at a time. Whole pieces get a copy of `visit` that knows their length.
#[inline(always)]
pub fn in_pieces(count: usize, width: usize, mut visit: impl FnMut(Piece)) {
    for index in 0..count / width {
        visit(Piece { first: index * width, len: width });
    }
    if !count.is_multiple_of(width) {
        visit(Piece { first: count - count % width, len: count % width });
    }
}

/// Makes later loads of what has been loaded go to memory again. Widening straight from there spares the one unit
/// that moves numbers between the halves of a register.
#[inline(always)]
pub fn forget_loads() {
    compiler_fence(Ordering::SeqCst);
}

/// # Safety
///
/// A whole vector must be readable at `from`, at any alignment.
#[inline(always)]
pub unsafe fn load<S: Simd, V: SimdBase<S>>(simd: S, from: *const u8) -> V {
    // SAFETY: the caller's.
    V::load_array(simd, unsafe { from.cast::<V::Array>().read_unaligned() })
}

/// # Safety
///
/// A whole vector must be writable at `to`, at any alignment.
#[inline(always)]
pub unsafe fn store<S: Simd, V: SimdBase<S>>(to: *mut u8, vector: V) {
    // SAFETY: the caller's.
    unsafe { to.cast::<V::Array>().write_unaligned(vector.to_array()) }
}

/// Loads the start of a vector of the native width, and zeros the rest.
///
/// # Safety
///
/// `bytes` must be a multiple of 4, no more than the vector's size, and readable at `from`.
#[inline(always)]
pub unsafe fn load_start<S: Simd, V: SimdBase<S>>(simd: S, from: *const u8, bytes: usize) -> V {
    const { assert!(size_of::<V::Array>() == S::u8s::LEN) };
    // SAFETY: the token proves the instruction set, and masked-off bytes are not touched.
    unsafe {
        match simd.level() {
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx512(_) => {
                let vector = x86::_mm512_maskz_loadu_ps(x86::mask_16(bytes), from.cast());
                load(simd, (&raw const vector).cast())
            }
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx2(_) => {
                let vector = x86::_mm256_maskload_ps(from.cast(), x86::mask_8(bytes));
                load(simd, (&raw const vector).cast())
            }
            _ => {
                let mut words = [0_u32; 4];
                copy_words(words.as_mut_ptr().cast(), from, bytes);
                load(simd, words.as_ptr().cast())
            }
        }
    }
}

/// Stores the start of a vector of the native width.
///
/// # Safety
///
/// `bytes` must be a multiple of 4, no more than the vector's size, and writable at `to`.
#[inline(always)]
pub unsafe fn store_start<S: Simd, V: SimdBase<S>>(to: *mut u8, vector: V, bytes: usize) {
    const { assert!(size_of::<V::Array>() == S::u8s::LEN) };
    let array = vector.to_array();
    let from = &raw const array;
    // SAFETY: the token proves the instruction set, and masked-off bytes are not touched.
    unsafe {
        match vector.token().level() {
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx512(_) => {
                x86::_mm512_mask_storeu_ps(to.cast(), x86::mask_16(bytes), x86::_mm512_loadu_ps(from.cast()));
            }
            // AVX2 has a masked store too, but on AMD's cores it takes as long as twelve plain ones.
            _ => copy_words(to, from.cast(), bytes),
        }
    }
}

/// A vector of `len` elements, then zeros.
///
/// # Safety
///
/// `len` elements, no more than the vector has, must be readable at `from`.
#[inline(always)]
pub unsafe fn load_first<S: Simd, V: SimdBase<S>>(simd: S, from: *const V::Element, len: usize) -> V {
    let mut line = [0_u8; LINE];
    // SAFETY: the caller's, and a line holds any vector.
    unsafe {
        if len == V::LEN {
            return load(simd, from.cast());
        }
        for piece in 0..size_of::<V::Array>().div_ceil(S::u8s::LEN) {
            let (offset, bytes) = piece_of::<S>(piece, len * size_of::<V::Element>());
            let piece: S::f32s = load_start(simd, from.cast::<u8>().wrapping_add(offset), bytes);
            store(line.as_mut_ptr().add(offset), piece);
        }
        load(simd, line.as_ptr())
    }
}

/// A line of `len` elements, then `padding`.
///
/// # Safety
///
/// `len` elements, a line at most, must be readable at `from`.
#[inline(always)]
pub unsafe fn load_padded<S: Simd, T: Real>(simd: S, from: *const T, len: usize, padding: T) -> T::Line<S> {
    // SAFETY: the caller's.
    let line = unsafe { load_first(simd, from, len) };
    if len == T::LANES {
        line
    } else {
        first_elements::<S, T::Line<S>>(simd, len).select(line, T::Line::splat(simd, padding))
    }
}

/// Selects so many elements.
#[inline(always)]
pub fn first_elements<S: Simd, V: SimdBase<S>>(simd: S, len: usize) -> V::Mask {
    V::Mask::from_bitmask(simd, (1 << len) - 1)
}

/// Stores the first `len` elements of a vector.
///
/// # Safety
///
/// `len` elements, no more than the vector has, must be writable at `to`.
#[inline(always)]
pub unsafe fn store_first<S: Simd, V: SimdBase<S>>(to: *mut V::Element, vector: V, len: usize) {
    let mut line = [0_u8; LINE];
    // SAFETY: the caller's, and a line holds any vector.
    unsafe {
        if len == V::LEN {
            return store(to.cast(), vector);
        }
        store(line.as_mut_ptr(), vector);
        for piece in 0..if len == 0 { 0 } else { size_of::<V::Array>().div_ceil(S::u8s::LEN) } {
            let (offset, bytes) = piece_of::<S>(piece, len * size_of::<V::Element>());
            let piece: S::f32s = load(vector.token(), line.as_ptr().add(offset));
            store_start(to.cast::<u8>().wrapping_add(offset), piece, bytes);
        }
    }
}

/// Where a native vector starts in a line, and how many of the line's first `bytes` it holds.
#[inline(always)]
fn piece_of<S: Simd>(piece: usize, bytes: usize) -> (usize, usize) {
    let offset = piece * S::u8s::LEN;
    (offset, bytes.saturating_sub(offset).min(S::u8s::LEN))
}

/// Copies up to eight words in two pieces, which may overlap, without a call to `memcpy`.
#[inline(always)]
unsafe fn copy_words(to: *mut u8, from: *const u8, bytes: usize) {
    #[inline(always)]
    unsafe fn ends<const SIZE: usize>(to: *mut u8, from: *const u8, bytes: usize) {
        for offset in [0, bytes - SIZE] {
            // SAFETY: the caller's, and there are at least `SIZE` bytes.
            unsafe { to.add(offset).copy_from_nonoverlapping(from.add(offset), SIZE) };
        }
    }
    // SAFETY: the caller's.
    unsafe {
        match bytes {
            16.. => ends::<16>(to, from, bytes),
            8.. => ends::<8>(to, from, bytes),
            4.. => ends::<4>(to, from, 4),
            _ => {}
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    pub use std::arch::x86_64::*;

    #[inline(always)]
    pub fn mask_16(bytes: usize) -> __mmask16 {
        ((1_u32 << (bytes / 4)) - 1) as __mmask16
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn mask_8(bytes: usize) -> __m256i {
        _mm256_cmpgt_epi32(_mm256_set1_epi32(bytes as i32), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28))
    }
}
