// A kernel is a struct with a run() method. backends/cuda/launch.py writes its entry point, which
// sets the fields that Python names and then runs it. Blocks and grids have one dimension.
#pragma once

#include "cuda/scalar.h"
#include "math/matrix.h"

namespace splatwise {

constexpr int kThreads = 256, kLanes = 32, kWarps = kThreads / kLanes;
constexpr int kTile = 16;  // the side of the square of pixels that a block draws

struct Kernel {
  static constexpr int kBlocksPerSm = 2;  // at least, which leaves a thread 128 registers
};

// A tensor's memory as Python passes it; null for None.
struct Pointer {
  void* address;

  template <class T>
  SW_INLINE operator T*() const {
    return static_cast<T*>(address);
  }
};

// A tuple of Python's, which lies among the launch's parameters.
template <int N>
struct Numbers {
  float at[N];

  SW_INLINE operator const float*() const { return at; }
};

SW_INLINE int lane_id() { return unsigned(thread_id()) % kLanes; }
SW_INLINE int warp_id() { return unsigned(thread_id()) / kLanes; }
SW_INLINE int64 global_id() { return int64(block_id()) * kThreads + thread_id(); }

template <int N>
using Floats = Vec<float, N>;

// One row of an [M, N] array. An array that is null reads as zeros, and ignores what is stored.
template <int N>
SW_INLINE Floats<N> load(const float* rows, int64 row) {
  auto values = Floats<N>::zero();
  if (!rows) return values;
  SW_UNROLL for (int i = 0; i < N; ++i) values[i] = rows[row * N + i];
  return values;
}

template <int R, int C>
SW_INLINE void store(float* rows, int64 row, const Mat<float, R, C>& values) {
  if (!rows) return;
  SW_UNROLL for (int i = 0; i < R * C; ++i) rows[row * (R * C) + i] = values[i];
}

SW_INLINE float load(const float* rows, int64 row) { return load<1>(rows, row)[0]; }
SW_INLINE void store(float* rows, int64 row, float value) { store(rows, row, Floats<1>{value}); }

template <int N>
SW_INLINE bool any_nonzero(const Floats<N>& values) {
  bool found = false;
  SW_UNROLL for (int i = 0; i < N; ++i) found |= values[i] != 0;
  return found;
}

// Sixteen bytes, which one instruction moves.
template <class T>
struct alignas(16) Quad {
  static constexpr int kSize = 16 / sizeof(T);
  T at[kSize];
};

// N values from a multiple of 16 bytes. It reads on to the next such multiple.
template <int N, class T>
SW_INLINE Floats<N> load_wide(const T* first) {
  constexpr int kSize = Quad<T>::kSize;
  Floats<N> values;
  SW_UNROLL for (int i = 0; i < N; i += kSize) {
    const Quad<T> quad = *reinterpret_cast<const Quad<T>*>(first + i);
    SW_UNROLL for (int j = 0; j < kSize; ++j) {
      if (i + j < N) values[i + j] = float(quad.at[j]);
    }
  }
  return values;
}

// Likewise, and it fills up with zeros.
template <int N, class T>
SW_INLINE void store_wide(T* first, const Floats<N>& values) {
  constexpr int kSize = Quad<T>::kSize;
  SW_UNROLL for (int i = 0; i < N; i += kSize) {
    Quad<T> quad;
    SW_UNROLL for (int j = 0; j < kSize; ++j) quad.at[j] = T(i + j < N ? values[i + j] : 0.0f);
    *reinterpret_cast<Quad<T>*>(first + i) = quad;
  }
}

}  // namespace splatwise
