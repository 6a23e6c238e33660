// Stands in for kernels/cuda/intrinsics.h.
#pragma once

#include "../../runtime.h"

#define SW_DEVICE inline __attribute__((always_inline))
#define SW_KERNEL(threads, blocks_per_sm) static void
#define SW_IN_PLACE
#define SW_HERE simt::Site site = {__builtin_FILE(), __builtin_LINE()}

// CUDA declares these without a header.
extern "C" {
float fminf(float, float), fmaxf(float, float), fmaf(float, float, float), fabsf(float);
float floorf(float), ceilf(float), sqrtf(float), expf(float), logf(float), log2f(float);
float atanf(float);
}

namespace splatwise {

using simt::Meeting;

SW_DEVICE int thread_id() { return simt::thread; }
SW_DEVICE int block_id() { return simt::block; }

template <class T>
T& shared() {
  static_assert(sizeof(T) <= 48 * 1024, "more than a block's static shared memory");
  static char key;
  return *static_cast<T*>(simt::shared_memory(&key, sizeof(T)));
}

SW_DEVICE unsigned bits_of(float x) { return __builtin_bit_cast(unsigned, x); }
SW_DEVICE float from_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }

inline void sync_block(SW_HERE) { meet(Meeting::kBarrier, 1, 0, site); }
inline bool sync_block_and(bool vote, SW_HERE) { return meet(Meeting::kBarrier, vote, 0, site); }
inline void sync_warp(SW_HERE) { meet(Meeting::kWarpBarrier, 0, 0, site); }
inline unsigned ballot(bool vote, SW_HERE) { return meet(Meeting::kVote, vote, 0, site); }
inline bool any_lane(bool vote, SW_HERE) { return ballot(vote, site); }
inline int shuffle(int x, int lane, SW_HERE) { return meet(Meeting::kShuffle, x, lane, site); }
inline float shuffle_xor(float x, int bits, SW_HERE) {
  return from_bits(shuffle(bits_of(x), thread_id() % 32 ^ bits, site));
}

// Only one fiber runs at a time.
SW_DEVICE void atomic_add(float* sum, float x) { *sum += x; }
SW_DEVICE void atomic_add(int* sum, int x) { *sum += x; }

SW_DEVICE int lowest_bit(unsigned word) { return __builtin_ctz(word); }
SW_DEVICE int highest_bit(unsigned word) { return 31 - __builtin_clz(word); }
SW_DEVICE float quick_exp2(float x) { return __builtin_exp2f(x); }

}  // namespace splatwise
