// The nearest neighbours among two photos' SIFT descriptors, by their products in 8-bit integers.
//
// No element is over 127 and no descriptor is longer than 255, so a product fits in 16 bits and is
// exact on every instruction set. A lane holds one descriptor of the second photo.
#include <algorithm>
#include <vector>

#include "cpu/arguments.h"
#include "cpu/simd.h"

namespace splatwise {
namespace {

using Words = uint16_t __attribute__((vector_size(4 * kLanes)));

constexpr int kWidth = 2 * kLanes;  // descriptors in a panel of the second photo's
constexpr int kRows = 8;            // descriptors of the first that pass over a panel together
constexpr int kWords = 64;          // of two elements each, in a descriptor

// In each lane, the product of the low bytes plus that of the high bytes.
SW_INLINE Words dot_bytes(Words a, Words b) {
#if defined(__AVX512BW__)
  return Words(_mm512_maddubs_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return Words(_mm256_maddubs_epi16(__m256i(a), __m256i(b)));
#else
  return (a & 255) * (b & 255) + (a >> 8) * (b >> 8);
#endif
}

SW_INLINE Words larger(Words a, Words b) { return a > b ? a : b; }
SW_INLINE Words smaller(Words a, Words b) { return a < b ? a : b; }

struct Panel {
  Words words[kWords];
  Words best;  // each descriptor's largest product so far
};

// One descriptor's two largest products in each lane, and the panel that gave the largest.
struct Leaders {
  Words best, runner_up, panel;

  SW_INLINE void add(Words products, uint16_t from) {
    panel = products > best ? Words{} + from : panel;
    runner_up = larger(runner_up, smaller(best, products));
    best = larger(best, products);
  }
};

struct NearestDescriptors {
  int64_t rows, columns;
  const uint16_t *first, *second;
  int32_t* nearest;            // for each of the first, its index in the second
  uint16_t *best, *runner_up;  // and its two largest products
  uint16_t* best_of_second;

  explicit NearestDescriptors(const Arguments& a)
      : rows(a.integer("rows")),
        columns(a.integer("columns")),
        first(a.array<const uint16_t>("first", rows * kWords)),
        second(a.array<const uint16_t>("second", columns * kWords)),
        nearest(a.array<int32_t>("nearest", rows)),
        best(a.array<uint16_t>("best", rows)),
        runner_up(a.array<uint16_t>("runner_up", rows)),
        best_of_second(a.array<uint16_t>("best_of_second", columns)) {}

  void run() const {
    std::vector<Panel> panels((columns + kWidth - 1) / kWidth);
    for (int64_t column = 0; column < columns; ++column) {
      for (int k = 0; k < kWords; ++k)
        panels[column / kWidth].words[k][column % kWidth] = second[column * kWords + k];
    }
    for (int64_t row = 0; row < rows; row += kRows) search(row, panels);
    for (int64_t column = 0; column < columns; ++column)
      best_of_second[column] = panels[column / kWidth].best[column % kWidth];
  }

  void search(int64_t start, std::vector<Panel>& panels) const {
    int count = int(std::min<int64_t>(kRows, rows - start));
    uint32_t doubled[kWords][kRows] = {};  // as 32 bits are broadcast by the load itself
    for (int r = 0; r < count; ++r) {
      for (int k = 0; k < kWords; ++k) doubled[k][r] = first[(start + r) * kWords + k] * 0x10001u;
    }
    Leaders leaders[kRows] = {};
    for (size_t p = 0; p < panels.size(); ++p) {
      Words products[kRows] = {};
      for (int k = 0; k < kWords; ++k) {
        SW_UNROLL for (int r = 0; r < kRows; ++r) {
          products[r] += dot_bytes(panels[p].words[k], Words(RawBits{} + doubled[k][r]));
        }
      }
      SW_UNROLL for (int r = 0; r < kRows; ++r) {
        leaders[r].add(products[r], uint16_t(p));
        panels[p].best = larger(panels[p].best, products[r]);
      }
    }
    for (int r = 0; r < count; ++r) finish(start + r, leaders[r]);
  }

  // A tie for the lead leaves `runner_up` equal to `best`, whichever lane takes it.
  void finish(int64_t row, const Leaders& lanes) const {
    int lead = 0;
    for (int lane = 1; lane < kWidth; ++lane) {
      if (lanes.best[lane] > lanes.best[lead]) lead = lane;
    }
    uint16_t next = lanes.runner_up[lead];
    for (int lane = 0; lane < kWidth; ++lane) {
      if (lane != lead) next = std::max<uint16_t>(next, lanes.best[lane]);
    }
    nearest[row] = lanes.panel[lead] * kWidth + lead;
    best[row] = lanes.best[lead];
    runner_up[row] = next;
  }
};

const Export kExport("nearest_descriptors", launch<NearestDescriptors>);

}  // namespace
}  // namespace splatwise
