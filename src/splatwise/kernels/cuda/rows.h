// Walking the rows of backends/rows.py.
//
// Forward, a thread takes a row. Backward, it takes a Gaussian and visits the cameras in turn, so
// that its gradient is summed in order and written once. A camera's gradient is left as one share
// for each warp, which Python adds up.
#pragma once

#include "cuda/reduce.h"

namespace splatwise {

template <class T>
SW_INLINE int64 first_above(const T* sorted, int64 first, int64 end, int64 value) {
  while (first < end) {
    int64 middle = (first + end) / 2;
    if (sorted[middle] > value) {
      end = middle;
    } else {
      first = middle + 1;
    }
  }
  return first;
}

SW_INLINE int image_of(int64 row, const int64* starts, int images) {
  return first_above(starts, 1, images, row) - 1;
}

struct Row {
  int64 index, gaussian;  // the Gaussian among those of all batches
  int image;
};

struct RowKernel : Kernel {
  int64 count, gaussians;  // rows, and Gaussians in each batch
  int images, cameras;
  const int64 *starts, *ids;  // no ids if the rows are dense, and no starts for one image
  float* camera_shares;       // [images, warps in a batch, values], zeroed; null if not wanted

  // Calls visit(row) for this thread's row, if there is one.
  template <class Visit>
  SW_INLINE void own_row(Visit&& visit) const {
    const int64 index = global_id();
    if (index >= count) return;
    int image = image_of(index, starts, images);
    int64 id = ids ? ids[index] : index - start_of(image);
    visit(Row{index, image / cameras * gaussians + id, image});
  }

  SW_INLINE int blocks_in_batch() const { return (gaussians + kThreads - 1) / kThreads; }
  SW_INLINE int own_batch() const { return block_id() / blocks_in_batch(); }
  SW_INLINE int64 own_id() const {
    return global_id() - int64(own_batch()) * blocks_in_batch() * kThreads;
  }
  SW_INLINE bool has_gaussian() const { return own_id() < gaussians; }
  SW_INLINE int64 own_gaussian() const { return own_batch() * gaussians + own_id(); }

  // Calls visit(row) for each row of this thread's Gaussian. That returns N values of the camera's
  // gradient. The whole warp has to come here.
  template <int N, class Visit>
  SW_INLINE void own_gaussians_rows(Visit&& visit) const {
    const int64 id = own_id(), warps = int64(blocks_in_batch()) * kWarps;
    for (int image = own_batch() * cameras, end = image + cameras; image < end; ++image) {
      const int64 index = has_gaussian() ? find(image, id) : -1;
      auto d_camera = Floats<N>::zero();
      if (index >= 0) d_camera = visit(Row{index, own_gaussian(), image});
      if (!camera_shares) continue;
      float* share = camera_shares + (image * warps + id / kLanes) * N;
      reduce_scatter(d_camera).write([&](int i, float total) { share[i] += total; });
    }
  }

 private:
  SW_INLINE int64 start_of(int image) const {
    return image == 0 ? 0 : image == images ? count : starts[image];
  }

  // The row of a Gaussian in an image, or -1.
  SW_INLINE int64 find(int image, int64 id) const {
    if (!ids) return count ? start_of(image) + id : -1;
    int64 first = start_of(image), found = first_above(ids, first, start_of(image + 1), id) - 1;
    return found >= first && ids[found] == id ? found : -1;
  }
};

}  // namespace splatwise
