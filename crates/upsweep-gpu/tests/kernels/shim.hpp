// Runs a CUDA kernel on the CPU, one block at a time, with a coroutine for each thread.
// A warp runs as far as it can before the next begins, so a missing barrier shows.

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>

#define __global__
#define __device__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

using std::abs, std::exp, std::isnan, std::log, std::max, std::min;
using __half = _Float16;

struct __nv_bfloat16 {
  uint16_t bits;
  __nv_bfloat16(float value) {
    const auto all = __builtin_bit_cast(uint32_t, value);
    bits = value != value ? 0x7fff : (all + 0x7fff + (all >> 16 & 1)) >> 16;
  }
  operator float() const { return __builtin_bit_cast(float, uint32_t(bits) << 16); }
};

struct Dim3 { unsigned x, y, z; };
static Dim3 threadIdx, blockIdx, blockDim, gridDim;

constexpr unsigned WARP = 32, MOST_THREADS = 1024;
constexpr size_t STACK = 256 << 10;

enum class Waits { No, ForWarp, ForBlock, Done };
struct Thread {
  ucontext_t context;
  Waits waits;
  uint64_t offered;
};
static Thread threads[MOST_THREADS];
static ucontext_t scheduler;
static void (*body)();

static void wait(Waits waits) {
  threads[threadIdx.x].waits = waits;
  swapcontext(&threads[threadIdx.x].context, &scheduler);
}

static void __syncthreads() { wait(Waits::ForBlock); }
static void __syncwarp() { wait(Waits::ForWarp); }
static void __threadfence() {}
static unsigned __activemask() { return ~0u; }

template <class T> static T shuffle(T value, int by) {
  std::memcpy(&threads[threadIdx.x].offered, &value, sizeof value);
  __syncwarp();
  if (threadIdx.x % WARP + by < WARP && threadIdx.x + by < blockDim.x)
    std::memcpy(&value, &threads[threadIdx.x + by].offered, sizeof value);
  __syncwarp();
  return value;
}
template <class T> static T __shfl_up_sync(unsigned, T value, unsigned by) { return shuffle(value, -int(by)); }
template <class T> static T __shfl_down_sync(unsigned, T value, unsigned by) { return shuffle(value, by); }

// Whether the threads agreed on every barrier.
static bool run_block() {
  static char stacks[MOST_THREADS][STACK];
  for (unsigned index = 0; index < blockDim.x; index++) {
    auto &context = threads[index].context;
    getcontext(&context);
    context.uc_stack = {stacks[index], 0, STACK};
    makecontext(&context, [] { body(), wait(Waits::Done); }, 0);
  }
  do {
    for (unsigned first = 0; first < blockDim.x; first += WARP) {
      do {
        for (threadIdx.x = first; threadIdx.x < min(first + WARP, blockDim.x); threadIdx.x++) {
          swapcontext(&scheduler, &threads[threadIdx.x].context);
          if (threads[threadIdx.x].waits != threads[first].waits) return false;
        }
      } while (threads[first].waits == Waits::ForWarp);
      if (threads[first].waits != threads[0].waits) return false;
    }
  } while (threads[0].waits != Waits::Done);
  return true;
}

template <class... Parameters, size_t... Index>
static void call(void (*kernel)(Parameters...), void **parameters, std::index_sequence<Index...>) {
  kernel(*static_cast<Parameters *>(parameters[Index])...);
}

// Shared memory starts as NaN, and must be no larger than the launcher says.
template <class... Parameters, size_t Bytes>
static bool run_grid(void (*kernel)(Parameters...), uint8_t (&shared)[Bytes], Dim3 grid, unsigned block, void **parameters) {
  gridDim = grid, blockDim = {block, 1, 1};
  static struct { decltype(kernel) entry; void **parameters; } launch;
  launch = {kernel, parameters};
  body = [] { call(launch.entry, launch.parameters, std::index_sequence_for<Parameters...>{}); };
  for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
    for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) {
      std::memset(shared, 0xff, Bytes);
      if (!run_block() || shared[Bytes - 1] != 0xff) return false;
    }
  return true;
}
