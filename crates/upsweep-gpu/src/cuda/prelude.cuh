// Every thread of a warp takes part in each shuffle. Those that happen to be converged might be fewer.
#define __activemask() 0xffffffffu

// No block reads what another of its launch has written, so the barrier that follows each fence is enough.
#define __threadfence()

// Before Volta, a kernel works on a copy of its scalars.
#if __CUDA_ARCH__ < 700
#undef __grid_constant__
#define __grid_constant__
#endif

// Half precision is only ever stored: it converts to and from float, and does no arithmetic.

struct __half {
  unsigned short bits;
  __device__ __half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

struct __nv_bfloat16 {
  unsigned short bits;
  __device__ __nv_bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const unsigned all = __float_as_uint(value);
    bits = value != value ? 0x7fff : (all + 0x7fff + (all >> 16 & 1)) >> 16;
#endif
  }
  __device__ operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

