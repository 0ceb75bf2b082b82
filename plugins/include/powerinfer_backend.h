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

typedef enum pi_status {
  PI_OK,
  PI_UNSUPPORTED,
  PI_OUT_OF_MEMORY,
  PI_FAILED,
  /* The device faulted or hung, and is of no use until the process ends. Every later call that can fail gives this at
   * once, and freeing does not block. */
  PI_DEVICE_LOST,
  /* The step was given up without harm. Submit it again. */
  PI_AGAIN
} pi_status;

/* A sentence for the user, ended by a zero byte. A call that fails writes its cause here. */
typedef struct pi_text {
  char text[512];
} pi_text;

/* GGUF's numbers and block layouts. */
enum pi_type {
  PI_F32 = 0,
  PI_F16 = 1,
  PI_Q4_0 = 2,
  PI_Q4_1 = 3,
  PI_Q5_0 = 6,
  PI_Q5_1 = 7,
  PI_Q8_0 = 8,
  PI_Q2_K = 10,
  PI_Q3_K = 11,
  PI_Q4_K = 12,
  PI_Q5_K = 13,
  PI_Q6_K = 14,
  PI_IQ4_NL = 20,
  PI_IQ4_XS = 23,
  PI_BF16 = 30,
  PI_MXFP4 = 39
};

/* Our own type, of one bit a weight, for PI_PROJECT alone. A row is 4 bytes for each 32 columns, and then a float, its
 * scale. Of those 32, column 4k + b is the scale if bit k of byte b is set, and else its negative. */
enum { PI_SIGNS = 256 };

enum pi_tensor_flag {
  /* Operations only ever multiply by the whole of it, or of an expert in it, and never pick rows. */
  PI_TENSOR_WHOLE = 1,
  /* It lies in a mapped file. A plugin that keeps a copy of its own may hand the file's pages back to the system. */
  PI_TENSOR_MAPPED = 2
};

/* Rows in host memory. A vector is one row. */
typedef struct pi_tensor {
  uint32_t type;
  uint32_t rows;
  uint32_t columns;
  uint32_t row_bytes; /* from one row to the next; more than the row holds if these are some columns of a matrix */
  const void* data;
  uint64_t flags; /* a plugin ignores those that it does not know */
  /* NULL, or the only rows that are ever read, ascending, and at least one. See pi_feed_forward. */
  const uint32_t* picks;
  uint32_t pick_count;
  /* 0, or this is a stack of experts' matrices, with so many rows each. Picks then number experts, not rows. */
  uint32_t expert_rows;
  uint32_t reserved[4];
} pi_tensor;

/* An index into the tensors or the buffers. Entry 0 of each is empty, and stands for "none". */
typedef uint32_t pi_id;

enum pi_activation {
  PI_IDENTITY,
  PI_RELU, /* x where x > activation_threshold, else 0 */
  PI_RELU_SQUARED,
  PI_SILU,
  PI_GELU,
  PI_GELU_TANH,
  PI_SIGMOID,
  PI_CLAMPED_SWISH,   /* c * sigmoid(1.702 * c), where c is x, but at most activation_threshold */
  PI_CLAMPED_PLUS_ONE /* 1 + x, where x is first held to a magnitude of at most activation_threshold */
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
  PI_KEEP_OUTPUTS, /* row i is the input's row batch.outputs[i] */
  PI_SEND,         /* hands its input to the other device, and has no result */
  PI_RECEIVE,      /* its result comes from the other device */
  PI_SCALE,
  PI_EXPERTS /* inputs: x, and the router's score for each expert. See pi_routing. */
};

typedef struct pi_embed {
  pi_id table;
  uint32_t offset;
} pi_embed;

/* If the weight is shorter than the row, each part of that length, such as a head, is normalised by itself. */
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
  float soft_cap; /* unless it is 0, each result y then becomes soft_cap * tanh(y / soft_cap) */
} pi_project;

/* Multiplies the row by `factor`, and by the one value of a second input if there is one. */
typedef struct pi_scale {
  float factor;
} pi_scale;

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
  uint32_t window; /* unless it is 0, a query sees only so many positions, of which its own is the last */
  float soft_cap;  /* as in pi_project, of each score once it is scaled */
  pi_id sinks;     /* none, or one more score for each query head, which joins the softmax and has no value */
} pi_attend;

enum pi_shares {
  PI_SOFTMAX_OF_CHOSEN,
  PI_SOFTMAX_OF_ALL,   /* so the shares of the chosen add up to less than 1 */
  PI_SIGMOID_OF_CHOSEN /* divided by their sum */
};

/* A token chooses the experts with the highest scores, and of equals the first. The result is the sum, in the order of
 * their numbers, of each one's share times what its network gives. A score that is not finite makes all of it NaN.
 *
 * The networks are those of pi_feed_forward, with a gate and without scores, floors or `neuron_major`. Each matrix is
 * a stack, and each bias has the experts' vectors end to end. If the three stacks have picks, which are the same for
 * each, another device adds the other experts' terms. */
typedef struct pi_routing {
  uint32_t experts; /* at most PI_MAX_EXPERTS */
  uint32_t chosen;  /* at most PI_MAX_CHOSEN */
  uint32_t shares;
} pi_routing;

enum { PI_MAX_EXPERTS = 1024, PI_MAX_CHOSEN = 32 };

/* Neuron i yields gate_activation(gate[i] * x) * up_activation(up[i] * x); without a gate, only the second factor.
 * The result is `down` applied to those. If there is a second input, it holds a score for each neuron, and a neuron
 * whose score is under `score_threshold` yields 0.
 *
 * Floors are vectors with a value for each neuron, and need `neuron_major` without `skip_nothing`. A gate's factor
 * whose magnitude is under its gate floor counts as 0, and so does a yield whose magnitude is under its yield floor.
 *
 * With `neuron_major`, the three matrices may have picks, which are the same for each. The other neurons then yield 0:
 * another device computes them. Scores, biases and floors still cover every neuron. */
typedef struct pi_feed_forward {
  pi_linear gate;
  pi_linear up;
  pi_linear down;
  uint32_t gate_activation;
  uint32_t up_activation;
  float activation_threshold;
  float score_threshold;
  uint32_t neuron_major;  /* `down` has a row for each neuron, not for each output */
  uint32_t skip_nothing;  /* read even the rows of neurons that yield 0, to measure what skipping saves */
  uint32_t first_counter; /* if it skips: where program_activations puts its neuron or expert 0 */
  pi_id gate_floors;
  pi_id yield_floors;
  pi_routing routing; /* for PI_EXPERTS */
} pi_feed_forward;

/* A model that is split has a program on each device. Its messages are numbered from 0, and both programs come to them
 * in that order, even in a step where one has no rows. */
typedef struct pi_message {
  uint32_t number;
} pi_message;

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
    pi_feed_forward feed_forward; /* for PI_EXPERTS too */
    pi_scale scale;
    pi_message message;
  };
} pi_op;

/* A network that skips need not read `up` where the gate's factor is 0, or `down` where the yield is. */
static inline int pi_skips(const pi_op* op) {
  return op->kind == PI_FEED_FORWARD &&
         (op->inputs[1] != 0 || (op->feed_forward.neuron_major != 0 && op->feed_forward.skip_nothing == 0));
}

/* A command list, whose shapes the daemon has checked. A buffer holds a row of floats for each token. */
typedef struct pi_program_spec {
  size_t struct_size;
  const pi_op* ops;
  const uint32_t* buffer_widths;
  uint32_t op_count;
  uint32_t buffer_count;
  uint32_t max_tokens;
  pi_id result; /* the buffer that the last operation writes, which goes to batch.results; 0 if that is a PI_SEND */
} pi_program_spec;

typedef struct pi_cache_spec {
  size_t struct_size;
  uint32_t layers;
  uint32_t kv_heads;
  uint32_t head_size;
  uint32_t pages;     /* a device with its own memory reserves this many, and is never asked for a higher number */
  uint32_t quantized; /* each key and value is rounded to Q8_0, not to F16; head_size is a multiple of 32 */
} pi_cache_spec;

typedef struct pi_token {
  uint32_t id;
  uint32_t position;
  uint32_t sequence; /* an index into page_tables */
} pi_token;

/* How a program on the host reaches the other half of its model: these are that device's message_take and
 * message_give. If one fails, the step ends with its status and text. */
typedef struct pi_peer {
  void* context;
  pi_status (*take)(void* context, uint32_t message, float* rows, pi_text* error);
  pi_status (*give)(void* context, uint32_t message, const float* rows, pi_text* error);
} pi_peer;

/* What one operation took. Of operations that are fused, the first has it all. */
typedef struct pi_op_cost {
  uint64_t nanoseconds;
  uint64_t bytes_read;
  uint64_t down_nanoseconds; /* the part of those two that went to a network's `down` */
  uint64_t down_bytes_read;
} pi_op_cost;

/* One step. The tokens of a sequence are adjacent, at consecutive positions. Sequences may share pages, but not one
 * that the step writes to. */
typedef struct pi_batch {
  size_t struct_size;
  const pi_token* tokens;
  const uint32_t* const* page_tables; /* position p of sequence s is in page page_tables[s][p / PI_PAGE_TOKENS] */
  const uint32_t* outputs;            /* ascending indices of the tokens whose results are wanted */
  float* results;                     /* host memory, a row for each output */
  uint32_t token_count;
  uint32_t sequence_count;
  uint32_t output_count;
  const pi_peer* peer; /* NULL unless the model is split */
  /* Audits the network with scores that has this first_counter, on its last so many rows (or all that it has): computes
   * its gate, or `up` if it has none, for the neurons that were not selected too. That changes no result. */
  uint32_t audited_counter;
  uint32_t audited_rows;
  uint32_t threads;     /* the most of the host's threads to use; 0 for all that the device has */
  uint32_t settle;      /* first finish whatever is still being prepared in the background, as before a measurement */
  pi_op_cost* op_costs; /* NULL, or one for each operation, which a program on the host may add to */
} pi_batch;

/* What one step did, counted as it ran. */
typedef struct pi_work {
  size_t struct_size;
  uint64_t bytes_read;      /* of weights, keys and values; a row that several tokens share counts once */
  uint64_t neurons_offered; /* each of these three is summed over the tokens, and leaves out what is not picked */
  uint64_t neurons_computed;
  uint64_t
      neurons_fired; /* computed, and in a network that skips, with a yield other than 0; of a chosen expert, all */
  /* Of the audited rows' picked neurons, those whose audited factor is not 0: the selected ones, and the others. The
   * audit adds to nothing above. */
  uint64_t audit_found;
  uint64_t audit_missed;
} pi_work;

enum pi_option_flag {
  /* No kernel may make a token's result depend on the rest of its batch. */
  PI_OPTION_REPRODUCIBLE = 1,
  /* Signal messages through counters in memory, on which a kernel waits, and not through the driver's events. */
  PI_OPTION_COUNTERS = 2
};

typedef struct pi_device_options {
  size_t struct_size;
  uint32_t threads;    /* 0 lets the plugin choose */
  uint32_t index;      /* under device_count */
  uint32_t timeout_ms; /* a device that keeps one call waiting this long has hung; 0 lets the plugin choose */
  uint32_t flags;      /* a plugin ignores those that it does not know */
} pi_device_options;

enum pi_device_flag {
  /* It keeps copies of the weights, and shares a model with the host through messages. */
  PI_DEVICE_OWN_MEMORY = 1,
  /* That memory is a part of the host's. Without PI_DEVICE_OWN_MEMORY: a GPU that works on the host's own. */
  PI_DEVICE_INTEGRATED = 2,
  /* It is an instrument for tests, used only when asked for by name. */
  PI_DEVICE_EMULATED = 4
};

typedef struct pi_device_info {
  size_t struct_size;
  uint64_t memory_bytes;     /* its own; 0, like the next four, where it works in the host's */
  uint64_t used_bytes;       /* by this plugin's handles, each allocation rounded up to the grain */
  uint64_t peak_bytes;       /* the most that used_bytes has been */
  uint64_t allocation_grain; /* a power of two */
  uint64_t handover_bytes;   /* about what a host could read in the time of a message and its answer */
  uint32_t threads;
  uint32_t flags;
  pi_text detail;
} pi_device_info;

typedef struct pi_device pi_device;
typedef struct pi_weights pi_weights;
typedef struct pi_cache pi_cache;
typedef struct pi_program pi_program;

/* Any thread may make any call. For one device, the daemon never overlaps two of submit ... wait and
 * device_bandwidth, and it never overlaps two calls that use the same cache. It frees each handle before those it
 * was made from. Arguments need to live only through their call, except where stated. docs/plugins.md says how much
 * of a device's own memory each handle may take. */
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

  /* The tensors' data and picks stay valid until weights_free, so a plugin may use them in place. A tensor without
   * rows is absent, unless `base` has one of that index, which is then shared. `base` may be NULL. */
  pi_status (*weights_load)(pi_device* device, const pi_weights* base, const pi_tensor* tensors, uint32_t count,
                            pi_weights** weights, pi_text* error);
  void (*weights_free)(pi_weights* weights);

  /* The daemon numbers pages from 0, and reuses the numbers that it has released. */
  pi_status (*cache_create)(pi_device* device, const pi_cache_spec* spec, pi_cache** cache, pi_text* error);
  pi_status (*cache_commit)(pi_cache* cache, uint32_t page, pi_text* error);
  void (*cache_release)(pi_cache* cache, uint32_t page);
  /* Makes one committed page the same as another, in every layer. */
  pi_status (*cache_copy)(pi_cache* cache, uint32_t from, uint32_t to, pi_text* error);
  /* Each copies one layer of a committed page, as [keys, values][PI_PAGE_TOKENS][kv_heads][head_size] in F16, or in
   * Q8_0 blocks if the cache is quantised. Positions that no token has reached hold any bits at all. */
  pi_status (*cache_read)(pi_cache* cache, uint32_t page, uint32_t layer, uint16_t* halves, pi_text* error);
  pi_status (*cache_write)(pi_cache* cache, uint32_t page, uint32_t layer, const uint16_t* halves, pi_text* error);
  void (*cache_free)(pi_cache* cache);

  /* `cache` may be NULL for a program that does not attend. */
  pi_status (*program_create)(pi_weights* weights, pi_cache* cache, const pi_program_spec* spec, pi_program** program,
                              pi_text* error);
  /* Between steps: adds to counts[first_counter + i] for how many tokens neuron i has fired, or expert i was chosen and
   * picked, since the last call. */
  pi_status (*program_activations)(pi_program* program, uint32_t* counts, pi_text* error);
  void (*program_free)(pi_program* program);

  /* submit does not block. The batch and all it points to stay valid until wait returns, and by then the results are
   * written. A plugin may do its work on the thread that waits. Every submit that succeeds gets one wait. */
  pi_status (*submit)(pi_program* program, const pi_batch* batch, pi_text* error);
  pi_status (*wait)(pi_program* program, pi_work* work, pi_text* error);

  /* The rest may be NULL unless the devices have their own memory. Without device_count there is one device. */

  /* Fails with the reason if there is none. */
  pi_status (*device_count)(uint32_t* count, pi_text* error);
  /* Measures what could still be allocated, now. */
  pi_status (*device_free_memory)(pi_device* device, uint64_t* bytes, pi_text* error);
  /* The part of used_bytes that a program takes together with its cache, its weights and their bases. */
  uint64_t (*program_memory)(const pi_program* program);
  /* Between submit and wait, on one thread, in the messages' order. message_take blocks until the program has sent
   * that message. A wait that comes before the last of them abandons the step, and leaves the program usable. */
  pi_status (*message_take)(pi_program* program, uint32_t message, float* rows, pi_text* error);
  pi_status (*message_give)(pi_program* program, uint32_t message, const float* rows, pi_text* error);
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
