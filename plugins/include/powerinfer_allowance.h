/* The most of a device's own memory that each handle may take, before it is rounded up to the allocation grain. The
 * daemon plans with these sizes, which is how it can place a model without having a GPU. */
#ifndef POWERINFER_ALLOWANCE_H
#define POWERINFER_ALLOWANCE_H

#include <powerinfer_backend.h>

static inline uint64_t pi_round_up(uint64_t count, uint64_t grain) { return (count + grain - 1) / grain * grain; }

/* What one row holds in a file. 0 for an unknown type. */
static inline uint64_t pi_row_data_bytes(uint32_t type, uint64_t columns) {
  switch (type) {
    case PI_F32:
      return columns * 4;
    case PI_F16:
    case PI_BF16:
      return columns * 2;
    case PI_MXFP4:
      return columns / 32 * 17;
    case PI_Q4_0:
    case PI_IQ4_NL:
      return columns / 32 * 18;
    case PI_Q4_1:
      return columns / 32 * 20;
    case PI_Q5_0:
      return columns / 32 * 22;
    case PI_Q5_1:
      return columns / 32 * 24;
    case PI_Q8_0:
      return columns / 32 * 34;
    case PI_Q2_K:
      return columns / 256 * 84;
    case PI_Q3_K:
      return columns / 256 * 110;
    case PI_IQ4_XS:
      return columns / 256 * 136;
    case PI_Q4_K:
      return columns / 256 * 144;
    case PI_Q5_K:
      return columns / 256 * 176;
    case PI_Q6_K:
      return columns / 256 * 210;
    case PI_SIGNS:
      return columns / 8 + 4;
    default:
      return 0;
  }
}

/* Of each row that is kept. A picked row has room for its number. */
static inline uint64_t pi_row_allowance(const pi_tensor* tensor, int picked) {
  return pi_round_up(pi_row_data_bytes(tensor->type, tensor->columns), 16) + (picked ? 4 : 0);
}

/* Of each expert of a stack that is kept. */
static inline uint64_t pi_expert_allowance(const pi_tensor* tensor) {
  return tensor->expert_rows * pi_row_allowance(tensor, 0);
}

/* A pi_weights may take the sum over its own tensors. A vector has room for a copy as floats, and a stack for a table
 * of where each expert is. */
static inline uint64_t pi_tensor_allowance(const pi_tensor* tensor) {
  const int picked = tensor->picks != NULL;
  const uint64_t floats = tensor->rows == 1 ? pi_round_up(tensor->columns, 4) * 4 : 0;
  if (tensor->rows == 0) return 0;
  if (tensor->expert_rows != 0) {
    const uint64_t experts = tensor->rows / tensor->expert_rows;
    return 256 + pi_round_up(4 * experts, 16) + (picked ? tensor->pick_count : experts) * pi_expert_allowance(tensor);
  }
  return 256 + floats + (picked ? tensor->pick_count : tensor->rows) * pi_row_allowance(tensor, picked);
}

/* Of one layer of one page. A pi_cache may take this for each of its layers and pages. */
static inline uint64_t pi_page_allowance(const pi_cache_spec* spec) {
  if (spec->quantized) return pi_row_data_bytes(PI_Q8_0, spec->head_size) * spec->kv_heads * PI_PAGE_TOKENS * 2;
  return pi_round_up(spec->head_size, 8) * spec->kv_heads * PI_PAGE_TOKENS * 4;
}

typedef struct pi_program_size {
  uint64_t max_tokens;
  uint64_t buffer_count;
  uint64_t buffer_values; /* the sum of the buffers' widths */
  uint64_t widest; /* of the operations' inputs, the rows in any `up`, and a token's experts' rows in `up` or `down` */
  uint64_t attention; /* the width of the queries plus twice their heads; 0 if nothing attends */
  uint64_t counters;  /* the sum of the rows in `up`, over the networks that skip, and of the experts */
  uint64_t pages;     /* of the cache */
  uint64_t chosen;    /* the most experts that a token chooses in one network */
} pi_program_size;

/* Buffers, working memory, page tables, the partial sums of split attention, counters, and routes to experts. */
static inline uint64_t pi_program_allowance(const pi_program_size* size) {
  const uint64_t each_token = size->buffer_values + 32 * size->buffer_count + 4 * pi_round_up(size->widest, 32);
  const uint64_t routes = size->chosen != 0 ? 32 * size->chosen * size->max_tokens + PI_MAX_EXPERTS : 0;
  return 4 * (size->max_tokens * (each_token + size->pages + 16) + 16 * size->attention + size->counters + routes) +
         4096;
}

#endif
