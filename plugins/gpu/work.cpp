#include "plugins/gpu/work.hpp"

namespace powerinfer::gpu {

void count_fixed_work(const Workspace& space, const pi_batch& batch, pi_work& work) {
  work = {.struct_size = work.struct_size};
  const auto bytes_of = [&](pi_linear linear) { return data_bytes(space.weights[linear.weight].matrix); };
  for (const pi_op& op : space.ops) {
    const std::uint64_t rows = rows_of(op, batch);
    if (rows == 0) continue;
    if (op.kind == PI_EMBED_TOKEN || op.kind == PI_EMBED_POSITION) {
      work.bytes_read += rows * space.weights[op.embed.table].matrix.row_bytes;
    } else if (op.kind == PI_PROJECT) {
      work.bytes_read += bytes_of(op.project.linear);
    } else if (op.kind == PI_ATTEND) {
      work.bytes_read += positions_seen(batch, op.attend) * space.cache->position_bytes();
    } else if (op.kind == PI_FEED_FORWARD) {
      const pi_feed_forward& network = op.feed_forward;
      work.neurons_offered += rows * space.weights[network.up.weight].matrix.rows;
      if (network.neuron_major == 0 || network.skip_nothing != 0) work.bytes_read += bytes_of(network.down);
    } else if (op.kind == PI_EXPERTS) {
      const Tensor& up = space.weights[op.feed_forward.up.weight];
      work.neurons_offered += rows * up.kept * up.matrix.rows;
    }
  }
}

}  // namespace powerinfer::gpu
