// All that the kernels use of CUDA itself. The tests' emulator has its own version of this header,
// and compiles the rest as it is. Every warp-wide operation names all 32 lanes.
#pragma once

#define SW_DEVICE __device__ __forceinline__
#define SW_KERNEL(threads, blocks_per_sm) \
  extern "C" __global__ void __launch_bounds__(threads, blocks_per_sm)

// A parameter whose address is taken is otherwise copied for each thread.
#if __CUDA_ARCH__ >= 700
#define SW_IN_PLACE __grid_constant__
#else
#define SW_IN_PLACE
#endif

namespace splatwise {

constexpr unsigned kEveryLane = 0xFFFFFFFF;

SW_DEVICE int thread_id() { return threadIdx.x; }
SW_DEVICE int block_id() { return blockIdx.x; }

// The block's one T in shared memory, not initialised.
template <class T>
SW_DEVICE T& shared() {
  __shared__ T value;
  return value;
}

SW_DEVICE void sync_block() { __syncthreads(); }
SW_DEVICE bool sync_block_and(bool vote) { return __syncthreads_and(vote); }
SW_DEVICE void sync_warp() { __syncwarp(kEveryLane); }
SW_DEVICE unsigned ballot(bool vote) { return __ballot_sync(kEveryLane, vote); }
SW_DEVICE bool any_lane(bool vote) { return __any_sync(kEveryLane, vote); }
SW_DEVICE float shuffle_xor(float x, int bits) { return __shfl_xor_sync(kEveryLane, x, bits); }
SW_DEVICE int shuffle(int x, int lane) { return __shfl_sync(kEveryLane, x, lane); }

SW_DEVICE void atomic_add(float* sum, float x) { atomicAdd(sum, x); }
SW_DEVICE void atomic_add(int* sum, int x) { atomicAdd(sum, x); }

// Of a word that is not zero.
SW_DEVICE int lowest_bit(unsigned word) { return __ffs(word) - 1; }
SW_DEVICE int highest_bit(unsigned word) { return 31 - __clz(word); }

SW_DEVICE unsigned bits_of(float x) { return __float_as_uint(x); }
SW_DEVICE float from_bits(unsigned bits) { return __uint_as_float(bits); }

// One instruction, good to two units in the last place.
SW_DEVICE float quick_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

}  // namespace splatwise
