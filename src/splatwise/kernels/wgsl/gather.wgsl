// Copies those of the wanted rows of a table that lie in one of its pages. A workgroup takes LANES
// rows, and its lanes take neighbouring words of them.

struct Params {
  start: u32,  // among the ids
  count: u32,
  width: u32,  // the words that are wanted of a row
  stride: u32,  // those that it has
  first: u32,  // the page's first row, in the table
  rows: u32,
}

var<storage, read> page: array<u32>;
var<storage, read> ids: array<u32>;
var<storage, read_write> gathered: array<u32>;

@compute @workgroup_size(LANES)
fn gather(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let block = group_index(id) * LANES;
  let end = min(block + LANES, params.count) * params.width;
  for (var word = block * params.width + lane; word < end; word += LANES) {
    let row = ids[params.start + word / params.width] - params.first;  // earlier ones wrap around
    if row < params.rows { gathered[word] = page[row * params.stride + word % params.width]; }
  }
}
