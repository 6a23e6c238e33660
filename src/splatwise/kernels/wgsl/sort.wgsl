// One pass of a stable radix sort, on 8 bits. A workgroup takes a block of keys. `count_digits`
// fills a table by digit and then by block, whose prefix sum says where each block's keys go.

struct Params {
  count: u32,
  blocks: u32,
  shift: u32,
}

var<storage, read> keys: array<u32>;
var<storage, read> values: array<u32>;  // without them, each key's index
var<storage, read> used: array<u32>;  // a count in place of `params.count`
var<storage, read> starts: array<u32>;
var<storage, read_write> counts: array<u32>;
var<storage, read_write> sorted_keys: array<u32>;
var<storage, read_write> sorted_values: array<u32>;

const DIGITS = 256u;
const_assert LANES == 64;

var<workgroup> seen: array<atomic<u32>, DIGITS>;
var<workgroup> cursors: array<u32, DIGITS>;
var<workgroup> holders: array<array<atomic<u32>, 2>, DIGITS>;  // a bit for each lane

fn key_count() -> u32 {
#if used
  return used[0];
#else
  return params.count;
#endif
}

fn digit_of(key: u32) -> u32 {
  return (key >> params.shift) % DIGITS;
}

fn clear_holders(digit: u32) {
  atomicStore(&holders[digit][0], 0u);
  atomicStore(&holders[digit][1], 0u);
}

@compute @workgroup_size(LANES)
fn count_digits(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let block = group_index(id);
  for (var digit = lane; digit < DIGITS; digit += LANES) { atomicStore(&seen[digit], 0u); }
  workgroupBarrier();
  for (var i = block * BLOCK + lane; i < min((block + 1) * BLOCK, key_count()); i += LANES) {
    atomicAdd(&seen[digit_of(keys[i])], 1u);
  }
  workgroupBarrier();
  for (var digit = lane; digit < DIGITS; digit += LANES) {
    counts[digit * params.blocks + block] = atomicLoad(&seen[digit]);
  }
}

// A key for each lane at a time. It goes after those of the lower lanes that hold the same digit.
@compute @workgroup_size(LANES)
fn scatter(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
  let block = group_index(id);
  let count = key_count();
  if block * BLOCK >= count { return; }
  for (var digit = lane; digit < DIGITS; digit += LANES) {
    cursors[digit] = starts[digit * params.blocks + block];
    clear_holders(digit);
  }
  workgroupBarrier();
  let bit = 1u << (lane % 32);
  let lower = select(vec2u(bit - 1, 0), vec2u(~0u, bit - 1), lane >= 32);

  for (var first = block * BLOCK; first < min((block + 1) * BLOCK, count); first += LANES) {
    let i = first + lane;
    let has_key = i < count;
    let key = keys[min(i, count - 1)];
    let digit = digit_of(key);
    if has_key { atomicOr(&holders[digit][lane / 32], bit); }
    workgroupBarrier();

    let peers = vec2u(atomicLoad(&holders[digit][0]), atomicLoad(&holders[digit][1]));
    let rank = dot(countOneBits(peers & lower), vec2u(1));
    let place = cursors[digit] + rank;
    workgroupBarrier();

    if has_key {
      sorted_keys[place] = key;
#if values
      sorted_values[place] = values[i];
#else
      sorted_values[place] = i;
#endif
      if rank == 0 {
        cursors[digit] = place + dot(countOneBits(peers), vec2u(1));
        clear_holders(digit);
      }
    }
    workgroupBarrier();
  }
}
