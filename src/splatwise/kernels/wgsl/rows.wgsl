// The rows in which one camera sees a page; see backends/webgpu/pages.py.

var<storage, read> ids: array<i32>;  // without them, each Gaussian has a row

// Negative if the row is to be passed over.
fn gaussian_of(row: u32) -> i32 {
#if ids
  return ids[row];
#else
  return i32(row);
#endif
}
