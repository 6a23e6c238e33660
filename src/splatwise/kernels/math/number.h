// The headers of this folder hold the per-Gaussian maths of every native back end. They are
// templates on a number type T, and use nothing from the standard library.
//
// T is a SIMD vector on the CPU, float on a GPU, or a Dual of either. It has arithmetic,
// comparisons that give a mask, & | ! on masks, and select, min, max, abs, sqrt, log, atan and
// ceil. Nothing branches on a T, except that an iteration may end once any(mask) is false.
#pragma once

#ifdef __CUDACC__
#define SW_INLINE __device__ __forceinline__
#define SW_OUTLINE __device__ __noinline__
#define SW_UNROLL _Pragma("unroll")
#else
#define SW_INLINE inline __attribute__((always_inline))
#define SW_INLINE_LAMBDA __attribute__((always_inline))
#define SW_OUTLINE __attribute__((noinline))
#define SW_UNROLL _Pragma("GCC unroll 32")
#endif

namespace splatwise {

constexpr float kLargestFloat = 3.4028234e38f;
constexpr float kLn2 = 0.69314718f;

template <class T>
using MaskOf = decltype(T() < T());

template <class T>
SW_INLINE auto is_finite(const T& x) {
  return abs(x) <= kLargestFloat;
}

template <class T>
SW_INLINE T clamp(const T& x, const T& low, const T& high) {
  return select(x < low, low, select(x > high, high, x));
}

template <class T>
SW_INLINE T square(const T& x) {
  return x * x;
}

// coefficients[0] + coefficients[1] x + ..., with N terms.
template <int N, class T>
SW_INLINE T horner(const float* coefficients, const T& x) {
  T sum = coefficients[N - 1] * x + coefficients[N - 2];
  SW_UNROLL for (int i = N - 3; i >= 0; --i) sum = sum * x + coefficients[i];
  return sum;
}

}  // namespace splatwise
