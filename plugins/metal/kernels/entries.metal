// The functions that the host dispatches. The shim has its own PI_KERNEL, since C++ has no such arguments.

#ifndef PI_KERNEL
#define PI_KERNEL(name, Task, Memory, body)                                                                 \
  kernel void name(constant Task& task [[buffer(0)]], uint3 group [[threadgroup_position_in_grid]],         \
                   uint simd [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) { \
    threadgroup Memory memory;                                                                              \
    const Place at = {group.x, group.y, group.z, simd, lane, simd * kLanes + lane};                         \
    body(task, memory, at);                                                                                 \
  }
#endif

#define PI_PRODUCTS(type, Format)                                  \
  PI_KERNEL(pi_project_##type, Project, NoMemory, project<Format>) \
  PI_KERNEL(pi_project_tiles_##type, Project, TileMemory, project_tiles<Format>)

#define PI_EVERY_USE(type, Format)                                                             \
  PI_PRODUCTS(type, Format)                                                                    \
  PI_KERNEL(pi_embed_##type, Embed, NoMemory, embed<Format>)                                   \
  PI_KERNEL(pi_project_selected_##type, ProjectSelected, NeuronList, project_selected<Format>) \
  PI_KERNEL(pi_sum_rows_##type, SumRows, SumMemory, sum_rows<Format>)

PI_EVERY_USE(f32, F32)
PI_EVERY_USE(f16, F16)
PI_EVERY_USE(bf16, Bf16)
PI_EVERY_USE(q4_0, Q40)
PI_EVERY_USE(q4_1, Q41)
PI_EVERY_USE(q5_0, Q50)
PI_EVERY_USE(q5_1, Q51)
PI_EVERY_USE(q8_0, Q8)
PI_EVERY_USE(iq4_nl, Iq4Nl)
PI_EVERY_USE(mxfp4, Mxfp4)
PI_EVERY_USE(q2_k, Q2K)
PI_EVERY_USE(q3_k, Q3K)
PI_EVERY_USE(q4_k, Q4K)
PI_EVERY_USE(q5_k, Q5K)
PI_EVERY_USE(q6_k, Q6K)
PI_EVERY_USE(iq4_xs, Iq4Xs)
PI_PRODUCTS(signs, Signs)

PI_KERNEL(pi_normalize, Normalize, NormMemory, normalize_row)
PI_KERNEL(pi_round, Round, NoMemory, round_row)
PI_KERNEL(pi_copy, Copy, NoMemory, copy_row)
PI_KERNEL(pi_rotate, Rotate, NoMemory, rotate_row)
PI_KERNEL(pi_sweep, Sweep, NoMemory, sweep)
PI_KERNEL(pi_yield, Yield, NoMemory, make_yields)
PI_KERNEL(pi_sum_slices, SumSlices, NoMemory, sum_slices)
PI_KERNEL(pi_choose_experts, Choose, NoMemory, choose_experts)
PI_KERNEL(pi_group_choices, GroupChoices, NoMemory, group_choices)
PI_KERNEL(pi_gate_experts, GateExperts, NoMemory, gate_experts)
PI_KERNEL(pi_sum_experts, SumExperts, NoMemory, sum_experts)
PI_KERNEL(pi_store_f16, Store, NoMemory, store_heads<F16Cache>)
PI_KERNEL(pi_store_q8_0, Store, NoMemory, store_heads<Q8Cache>)
PI_KERNEL(pi_attend_f16, Attend, AttentionMemory, attend<F16Cache>)
PI_KERNEL(pi_attend_q8_0, Attend, AttentionMemory, attend<Q8Cache>)
PI_KERNEL(pi_join_splits, Attend, NoMemory, join_splits)
