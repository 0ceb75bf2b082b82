/* The interface between powerinferd and a backend plugin. docs/plugins.md explains how to write one.
 *
 * Growth: the minor version rises when fields are appended to a struct that has `struct_size`, when an operation's
 * reserved words gain a meaning (zero keeps the old one), or when an enum gains a value. A plugin answers
 * PI_UNSUPPORTED to a value that it does not know. The major version rises for anything else. */
#ifndef POWERINFER_BACKEND_H
#define POWERINFER_BACKEND_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { PI_ABI_MAJOR = 1, PI_ABI_MINOR = 0 };

/* Tokens in one page of keys and values. */
enum { PI_PAGE_TOKENS = 32 };

typedef enum pi_status { PI_OK, PI_UNSUPPORTED, PI_OUT_OF_MEMORY, PI_FAILED } pi_status;

/* A sentence for the user, ended by a zero byte. A call that fails writes its cause here. */
typedef struct pi_text {
  char text[512];
} pi_text;

/* GGUF's numbers and block layouts. */
enum pi_type { PI_F32 = 0, PI_F16 = 1, PI_Q4_0 = 2, PI_Q8_0 = 8, PI_Q4_K = 12, PI_Q6_K = 14, PI_BF16 = 30 };

enum pi_tensor_flag {
  /* Operations only ever multiply by the whole of it, and never pick rows. */
  PI_TENSOR_WHOLE = 1,
  /* It lies in a mapped file. A plugin that keeps a copy of its own may hand the file's pages back to the system. */
  PI_TENSOR_MAPPED = 2
};

/* Rows that follow one another in host memory. A vector is one row. */
typedef struct pi_tensor {
  uint32_t type;
  uint32_t rows;
  uint32_t columns;
  uint32_t row_bytes;
  const void* data;
  uint64_t flags; /* a plugin ignores those that it does not know */
} pi_tensor;

/* An index into the tensors or the buffers. Entry 0 of each is empty, and stands for "none". */
typedef uint32_t pi_id;

enum pi_activation {
  PI_IDENTITY,
  PI_RELU, /* x where x > activation_threshold, else 0 */
  PI_RELU_SQUARED,
  PI_SILU,
  PI_GELU,
  PI_GELU_TANH
};

/* Each operation writes, for every token, one row of its result from that token's rows of its inputs. */
enum pi_op_kind {
  PI_EMBED_TOKEN = 1, /* embed.table[token] */
  PI_EMBED_POSITION,  /* embed.table[position + embed.offset] */
  PI_RMS_NORM,
  PI_LAYER_NORM,
  PI_PROJECT,
  PI_ROTATE,
  PI_ATTEND, /* inputs: queries, keys, values */
  PI_FEED_FORWARD,
  PI_ADD,
  PI_KEEP_OUTPUTS /* row i is the input's row batch.outputs[i] */
};

typedef struct pi_embed {
  pi_id table;
  uint32_t offset;
} pi_embed;

typedef struct pi_norm {
  pi_id weight;
  pi_id bias;
  float epsilon;
} pi_norm;

/* weight * x + bias */
typedef struct pi_linear {
  pi_id weight;
  pi_id bias;
} pi_linear;

typedef struct pi_project {
  pi_linear linear;
  uint32_t activation;
} pi_project;

/* In each head, turns pair j by position * frequencies[j] and multiplies it by `magnitude`. With n frequencies,
 * pair j is (2j, 2j + 1), or (j, j + n) if `split_halves`. The rest of the head is copied. */
typedef struct pi_rotate {
  pi_id frequencies;
  uint32_t head_size;
  uint32_t split_halves;
  float magnitude;
} pi_rotate;

/* Stores the keys and values in the cache's `layer`, then attends causally. Query head q reads key-value head
 * q / (heads / kv_heads). */
typedef struct pi_attend {
  uint32_t layer;
  uint32_t heads;
  float scale;
} pi_attend;

/* Neuron i yields gate_activation(gate[i] * x) * up_activation(up[i] * x); without a gate, only the second factor.
 * The result is `down` applied to those. If there is a second input, it holds a score for each neuron, and a neuron
 * whose score is under `score_threshold` yields 0. */
typedef struct pi_feed_forward {
  pi_linear gate;
  pi_linear up;
  pi_linear down;
  uint32_t gate_activation;
  uint32_t up_activation;
  float activation_threshold;
  float score_threshold;
  uint32_t neuron_major; /* `down` has a row for each neuron, not for each output */
  uint32_t skip_nothing; /* read even the rows of neurons that yield 0, to measure what skipping saves */
} pi_feed_forward;

typedef struct pi_op {
  uint32_t kind;
  uint32_t outputs_only; /* its result has a row for each of the batch's outputs, not for each token */
  pi_id result;          /* never one of the inputs */
  pi_id inputs[3];
  union {
    uint32_t reserved[26];
    pi_embed embed;
    pi_norm norm;
    pi_project project;
    pi_rotate rotate;
    pi_attend attend;
    pi_feed_forward feed_forward;
  };
} pi_op;

/* A command list, whose shapes the daemon has checked. A buffer holds a row of floats for each token. */
typedef struct pi_program_spec {
  size_t struct_size;
  const pi_op* ops;
  const uint32_t* buffer_widths;
  uint32_t op_count;
  uint32_t buffer_count;
  uint32_t max_tokens;
  pi_id result; /* the buffer that the last operation writes, which goes to batch.results */
} pi_program_spec;

typedef struct pi_cache_spec {
  size_t struct_size;
  uint32_t layers;
  uint32_t kv_heads;
  uint32_t head_size;
} pi_cache_spec;

typedef struct pi_token {
  uint32_t id;
  uint32_t position;
  uint32_t sequence; /* an index into page_tables */
} pi_token;

/* One step. The tokens of a sequence are adjacent, at consecutive positions. */
typedef struct pi_batch {
  size_t struct_size;
  const pi_token* tokens;
  const uint32_t* const* page_tables; /* position p of sequence s is in page page_tables[s][p / PI_PAGE_TOKENS] */
  const uint32_t* outputs;            /* ascending indices of the tokens whose results are wanted */
  float* results;                     /* host memory, a row for each output */
  uint32_t token_count;
  uint32_t sequence_count;
  uint32_t output_count;
} pi_batch;

/* What one step did, counted as it ran. */
typedef struct pi_work {
  size_t struct_size;
  uint64_t bytes_read; /* of weights, keys and values; a row that several tokens share counts once */
  uint64_t neurons_offered;
  uint64_t neurons_computed;
} pi_work;

typedef struct pi_device_options {
  size_t struct_size;
  uint32_t threads; /* 0 lets the plugin choose */
} pi_device_options;

typedef struct pi_device_info {
  size_t struct_size;
  uint64_t budget_bytes; /* of the device's own memory; 0 where it works in the host's */
  uint64_t used_bytes;
  uint32_t threads;
  pi_text detail;
} pi_device_info;

typedef struct pi_device pi_device;
typedef struct pi_weights pi_weights;
typedef struct pi_cache pi_cache;
typedef struct pi_program pi_program;

/* Any thread may make any call. For one device, the daemon never overlaps two of submit ... wait and
 * device_bandwidth, and it never overlaps two calls that use the same cache. It frees each handle before those it
 * was made from. Arguments need to live only through their call, except where stated. */
typedef struct pi_backend {
  size_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;
  const char* name;

  pi_status (*device_open)(const pi_device_options* options, pi_device** device, pi_text* error);
  void (*device_close)(pi_device* device);
  void (*device_info)(const pi_device* device, pi_device_info* info);
  /* Measures how fast the device can read its memory. */
  pi_status (*device_bandwidth)(pi_device* device, double* bytes_per_second, pi_text* error);

  /* The tensors' data stay valid until weights_free, so a plugin may use them in place. */
  pi_status (*weights_load)(pi_device* device, const pi_tensor* tensors, uint32_t count, pi_weights** weights,
                            pi_text* error);
  void (*weights_free)(pi_weights* weights);

  /* The daemon numbers pages from 0, and reuses the numbers that it has released. */
  pi_status (*cache_create)(pi_device* device, const pi_cache_spec* spec, pi_cache** cache, pi_text* error);
  pi_status (*cache_commit)(pi_cache* cache, uint32_t page, pi_text* error);
  void (*cache_release)(pi_cache* cache, uint32_t page);
  void (*cache_free)(pi_cache* cache);

  pi_status (*program_create)(pi_weights* weights, pi_cache* cache, const pi_program_spec* spec, pi_program** program,
                              pi_text* error);
  void (*program_free)(pi_program* program);

  /* submit does not block. The batch and all it points to stay valid until wait returns, and by then the results are
   * written. A plugin may do its work on the thread that waits. */
  pi_status (*submit)(pi_program* program, const pi_batch* batch, pi_text* error);
  pi_status (*wait)(pi_program* program, pi_work* work, pi_text* error);
} pi_backend;

#ifdef _WIN32
#define PI_EXPORT __declspec(dllexport)
#else
#define PI_EXPORT __attribute__((visibility("default")))
#endif

/* The one symbol that a plugin exports. The table lives as long as the library. */
PI_EXPORT const pi_backend* powerinfer_backend(void);

#ifdef __cplusplus
}
#endif

#endif
