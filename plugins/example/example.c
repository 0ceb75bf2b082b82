/* A whole backend in plain C, for F32 and F16 models without experts: one thread, one token at a time, and no attempt
 * at speed.
 *
 *   cc -O2 -shared -fPIC $(pkg-config --cflags powerinfer-plugin) example.c -lm -o example.so
 *   sudo cp example.so "$(pkg-config --variable=plugindir powerinfer-plugin)"
 *   powerinferd --backend example
 *
 * _Float16 needs GCC 12 or Clang 15. */
#include <math.h>
#include <powerinfer_backend.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct pi_device {
  char unused;
};

struct pi_weights {
  uint32_t count;
  pi_tensor tensors[];
};

struct pi_cache {
  pi_cache_spec spec;
  _Float16** pages; /* each [layers][keys, values][PI_PAGE_TOKENS][kv_heads][head_size] */
};

struct pi_program {
  const pi_tensor* tensors;
  pi_cache* cache;
  pi_program_spec spec; /* with copies of its arrays */
  float** rows;         /* one for each buffer */
  uint32_t* fired;
  uint32_t counter_count;
  const pi_batch* batch;
  uint32_t rows_left[2]; /* of tokens and of outputs, with the one in hand */
  pi_work work;
};

static pi_status refuse(pi_status status, const char* why, pi_text* error) {
  snprintf(error->text, sizeof error->text, "the example plugin %s", why);
  return status;
}

static pi_status allocated(const void* memory, pi_text* error) {
  return memory != NULL ? PI_OK : refuse(PI_OUT_OF_MEMORY, "is out of memory", error);
}

/* The device */

static pi_status device_open(const pi_device_options* options, pi_device** device, pi_text* error) {
  (void)options;
  return allocated(*device = malloc(sizeof **device), error);
}

static void device_close(pi_device* device) { free(device); }

static void device_info(const pi_device* device, pi_device_info* info) {
  (void)device;
  info->threads = 1;
  strcpy(info->detail.text, "plain C");
}

static pi_status device_bandwidth(pi_device* device, double* bytes_per_second, pi_text* error) {
  (void)device, (void)bytes_per_second;
  return refuse(PI_UNSUPPORTED, "does not measure bandwidth; give --no-roof", error);
}

/* Weights, which are used in place */

static pi_status weights_load(pi_device* device, const pi_weights* base, const pi_tensor* tensors, uint32_t count,
                              pi_weights** weights, pi_text* error) {
  (void)device;
  for (uint32_t i = 0; i < count; ++i) {
    if (tensors[i].rows == 0) continue;
    if (tensors[i].expert_rows != 0)
      return refuse(PI_UNSUPPORTED, "runs no mixtures of experts; use --backend cpu", error);
    if (tensors[i].picks != NULL) return refuse(PI_UNSUPPORTED, "cannot share a model with a GPU", error);
    if (tensors[i].type != PI_F32 && tensors[i].type != PI_F16) {
      return refuse(PI_UNSUPPORTED, "runs only F32 and F16 weights; see `pi prepare --type`", error);
    }
  }
  if ((*weights = malloc(sizeof **weights + count * sizeof *tensors)) == NULL) return allocated(NULL, error);
  (*weights)->count = count;
  for (uint32_t i = 0; i < count; ++i) {
    (*weights)->tensors[i] = tensors[i].rows == 0 && base != NULL && i < base->count ? base->tensors[i] : tensors[i];
  }
  return PI_OK;
}

static void weights_free(pi_weights* weights) { free(weights); }

/* 0 if there is no such tensor, as for a missing bias. */
static float weight(pi_program* program, pi_id id, size_t row, size_t column) {
  if (id == 0) return 0;
  const pi_tensor* tensor = &program->tensors[id];
  const void* data = (const char*)tensor->data + row * tensor->row_bytes;
  program->work.bytes_read += tensor->type == PI_F32 ? 4 : 2;
  return tensor->type == PI_F32 ? ((const float*)data)[column] : (float)((const _Float16*)data)[column];
}

/* Keys and values */

static size_t layer_halves(const pi_cache* cache) {
  return (size_t)2 * PI_PAGE_TOKENS * cache->spec.kv_heads * cache->spec.head_size;
}

static pi_status cache_create(pi_device* device, const pi_cache_spec* spec, pi_cache** cache, pi_text* error) {
  (void)device;
  if (spec->quantized) return refuse(PI_UNSUPPORTED, "keeps keys and values only in F16; use --cache-type f16", error);
  if ((*cache = calloc(1, sizeof **cache)) == NULL) return allocated(NULL, error);
  (*cache)->spec = *spec;
  (*cache)->spec.pages = 0;
  return PI_OK;
}

/* `spec.pages` binds only a device with its own memory, so the table grows. */
static pi_status cache_commit(pi_cache* cache, uint32_t page, pi_text* error) {
  if (page >= cache->spec.pages) {
    _Float16** pages = realloc(cache->pages, (page + 1) * sizeof *pages);
    if (pages == NULL) return allocated(NULL, error);
    for (cache->pages = pages; cache->spec.pages <= page;) pages[cache->spec.pages++] = NULL;
  }
  return allocated(cache->pages[page] = calloc(cache->spec.layers * layer_halves(cache), sizeof(_Float16)), error);
}

static void cache_release(pi_cache* cache, uint32_t page) {
  free(cache->pages[page]);
  cache->pages[page] = NULL;
}

static pi_status cache_copy(pi_cache* cache, uint32_t from, uint32_t to, pi_text* error) {
  (void)error;
  memcpy(cache->pages[to], cache->pages[from], cache->spec.layers * layer_halves(cache) * sizeof(_Float16));
  return PI_OK;
}

static pi_status cache_read(pi_cache* cache, uint32_t page, uint32_t layer, uint16_t* halves, pi_text* error) {
  (void)error;
  memcpy(halves, cache->pages[page] + layer * layer_halves(cache), layer_halves(cache) * sizeof *halves);
  return PI_OK;
}

static pi_status cache_write(pi_cache* cache, uint32_t page, uint32_t layer, const uint16_t* halves, pi_text* error) {
  (void)error;
  memcpy(cache->pages[page] + layer * layer_halves(cache), halves, layer_halves(cache) * sizeof *halves);
  return PI_OK;
}

static void cache_free(pi_cache* cache) {
  for (uint32_t page = 0; page < cache->spec.pages; ++page) free(cache->pages[page]);
  free(cache->pages);
  free(cache);
}

/* Operations, each on one token's rows */

static float activate(uint32_t activation, float threshold, float x) {
  switch (activation) {
    case PI_RELU:
      return x <= threshold ? 0 : x; /* so that NaN passes */
    case PI_RELU_SQUARED:
      return x <= 0 ? 0 : x * x;
    case PI_SILU:
      return x / (1 + expf(-x));
    case PI_GELU:
      return x / 2 * (1 + erff(x * 0.70710678f));
    case PI_GELU_TANH:
      return x / 2 * (1 + tanhf(0.79788456f * (x + 0.044715f * x * x * x)));
    case PI_SIGMOID:
      return 1 / (1 + expf(-x));
    case PI_CLAMPED_SWISH:
      x = x > threshold ? threshold : x;
      return x / (1 + expf(-1.702f * x));
    case PI_CLAMPED_PLUS_ONE:
      return 1 + (fabsf(x) > threshold ? copysignf(threshold, x) : x);
    default:
      return x;
  }
}

static float capped(float soft_cap, float x) { return soft_cap != 0 ? soft_cap * tanhf(x / soft_cap) : x; }

static float linear(pi_program* program, pi_linear map, uint32_t row, const float* x) {
  float sum = weight(program, map.bias, 0, row);
  for (uint32_t i = 0; i < program->tensors[map.weight].columns; ++i) sum += weight(program, map.weight, row, i) * x[i];
  return sum;
}

static void normalize(pi_program* program, const pi_op* op, const float* x, float* y, uint32_t width) {
  float mean = 0, squares = 0;
  for (uint32_t i = 0; i < width && op->kind == PI_LAYER_NORM; ++i) mean += x[i] / width;
  for (uint32_t i = 0; i < width; ++i) squares += (x[i] - mean) * (x[i] - mean);
  const float scale = 1 / sqrtf(squares / width + op->norm.epsilon);
  for (uint32_t i = 0; i < width; ++i) {
    y[i] = (x[i] - mean) * scale * weight(program, op->norm.weight, 0, i) + weight(program, op->norm.bias, 0, i);
  }
}

static void rotate(pi_program* program, const pi_rotate* op, pi_token token, const float* x, float* y, uint32_t width) {
  const uint32_t pairs = program->tensors[op->frequencies].columns;
  memcpy(y, x, width * sizeof *y);
  for (uint32_t j = 0; j < pairs; ++j) {
    const double angle = (double)token.position * weight(program, op->frequencies, 0, j);
    for (uint32_t head = 0; head < width; head += op->head_size) {
      const uint32_t a = head + (op->split_halves ? j : 2 * j), b = a + (op->split_halves ? pairs : 1);
      y[a] = (float)(x[a] * cos(angle) - x[b] * sin(angle)) * op->magnitude;
      y[b] = (float)(x[a] * sin(angle) + x[b] * cos(angle)) * op->magnitude;
    }
  }
}

/* The values are half a layer further on. */
static _Float16* keys_at(const pi_program* program, uint32_t layer, uint32_t sequence, uint32_t position) {
  const pi_cache* cache = program->cache;
  return cache->pages[program->batch->page_tables[sequence][position / PI_PAGE_TOKENS]] + layer * layer_halves(cache) +
         (size_t)(position % PI_PAGE_TOKENS) * cache->spec.kv_heads * cache->spec.head_size;
}

static void attend(pi_program* program, const pi_op* op, pi_token token, float* y) {
  const uint32_t size = program->cache->spec.head_size, kv_heads = program->cache->spec.kv_heads;
  const size_t values = layer_halves(program->cache) / 2;
  _Float16* stored = keys_at(program, op->attend.layer, token.sequence, token.position);
  for (uint32_t i = 0; i < kv_heads * size; ++i) {
    stored[i] = program->rows[op->inputs[1]][i];
    stored[values + i] = program->rows[op->inputs[2]][i];
  }
  const uint32_t window = op->attend.window;
  const uint32_t first = window != 0 && token.position >= window ? token.position - window + 1 : 0;
  program->work.bytes_read += (uint64_t)(token.position + 1 - first) * kv_heads * size * 4;

  const float* query = program->rows[op->inputs[0]];
  for (uint32_t head = 0; head < op->attend.heads; ++head, query += size, y += size) {
    /* Softmax in one pass: the sums shrink whenever a higher score comes. A sink is the first score. */
    float highest = op->attend.sinks != 0 ? weight(program, op->attend.sinks, 0, head) : -INFINITY;
    float total = op->attend.sinks != 0 ? 1 : 0;
    memset(y, 0, size * sizeof *y);
    for (uint32_t position = first; position <= token.position; ++position) {
      const _Float16* key = keys_at(program, op->attend.layer, token.sequence, position) +
                            (size_t)(head / (op->attend.heads / kv_heads)) * size;
      float score = 0;
      for (uint32_t i = 0; i < size; ++i) score += query[i] * key[i] * op->attend.scale;
      score = capped(op->attend.soft_cap, score);
      const float shrink = expf(highest - fmaxf(highest, score));
      highest = fmaxf(highest, score);
      const float share = expf(score - highest);
      total = total * shrink + share;
      for (uint32_t i = 0; i < size; ++i) y[i] = y[i] * shrink + share * key[values + i];
    }
    for (uint32_t i = 0; i < size; ++i) y[i] /= total;
  }
}

static void feed_forward(pi_program* program, const pi_op* op, const float* x, float* y, uint32_t width) {
  const pi_feed_forward* net = &op->feed_forward;
  const float* scores = op->inputs[1] != 0 ? program->rows[op->inputs[1]] : NULL;
  const int is_audited = scores != NULL && program->batch->audited_counter == net->first_counter &&
                         program->rows_left[op->outputs_only] <= program->batch->audited_rows;
  for (uint32_t i = 0; i < width; ++i) y[i] = weight(program, net->down.bias, 0, i);
  for (uint32_t neuron = 0; neuron < program->tensors[net->up.weight].rows; ++neuron) {
    ++program->work.neurons_offered;
    const int is_chosen = scores == NULL || !(scores[neuron] < net->score_threshold);
    if (!is_chosen && !is_audited) continue;
    float yield = activate(net->up_activation, net->activation_threshold, linear(program, net->up, neuron, x));
    float first = yield;
    if (net->gate.weight != 0) {
      first = activate(net->gate_activation, net->activation_threshold, linear(program, net->gate, neuron, x));
      yield *= fabsf(first) < weight(program, net->gate_floors, 0, neuron) ? 0 : first;
    }
    if (is_audited && first != 0) ++*(is_chosen ? &program->work.audit_found : &program->work.audit_missed);
    if (!is_chosen) continue;
    ++program->work.neurons_computed;
    if (fabsf(yield) < weight(program, net->yield_floors, 0, neuron)) yield = 0;
    if (scores != NULL && isnan(scores[neuron])) yield = NAN;
    if (!pi_skips(op) || yield != 0) ++program->work.neurons_fired;
    if (pi_skips(op) && yield != 0) ++program->fired[net->first_counter + neuron];
    for (uint32_t i = 0; i < width; ++i) {
      y[i] += yield * weight(program, net->down.weight, net->neuron_major ? neuron : i, net->neuron_major ? i : neuron);
    }
  }
}

static void run(pi_program* program, const pi_op* op, pi_token token) {
  const float* x = program->rows[op->inputs[0]];
  float* y = program->rows[op->result];
  const uint32_t width = program->spec.buffer_widths[op->result];
  switch (op->kind) {
    case PI_EMBED_TOKEN:
    case PI_EMBED_POSITION: {
      const uint32_t row = op->kind == PI_EMBED_TOKEN ? token.id : token.position + op->embed.offset;
      for (uint32_t i = 0; i < width; ++i) y[i] = weight(program, op->embed.table, row, i);
      break;
    }
    case PI_RMS_NORM:
    case PI_LAYER_NORM: {
      const uint32_t part = program->tensors[op->norm.weight].columns;
      for (uint32_t i = 0; i < width; i += part) normalize(program, op, x + i, y + i, part);
      break;
    }
    case PI_PROJECT:
      for (uint32_t i = 0; i < width; ++i) {
        y[i] = capped(op->project.soft_cap,
                      activate(op->project.activation, 0, linear(program, op->project.linear, i, x)));
      }
      break;
    case PI_ROTATE:
      rotate(program, &op->rotate, token, x, y, width);
      break;
    case PI_ATTEND:
      attend(program, op, token, y);
      break;
    case PI_FEED_FORWARD:
      feed_forward(program, op, x, y, width);
      break;
    case PI_ADD:
      for (uint32_t i = 0; i < width; ++i) y[i] = x[i] + program->rows[op->inputs[1]][i];
      break;
    case PI_SCALE:
      for (uint32_t i = 0; i < width; ++i) {
        y[i] = x[i] * op->scale.factor * (op->inputs[1] != 0 ? *program->rows[op->inputs[1]] : 1);
      }
      break;
    case PI_KEEP_OUTPUTS:
      memcpy(y, x, width * sizeof *y);
      break;
  }
}

/* Programs */

static void program_free(pi_program* program) {
  for (uint32_t i = 0; program->rows != NULL && i < program->spec.buffer_count; ++i) free(program->rows[i]);
  free(program->rows);
  free(program->fired);
  free((void*)program->spec.ops);
  free((void*)program->spec.buffer_widths);
  free(program);
}

static void* copy_of(const void* data, size_t bytes) {
  void* copy = malloc(bytes);
  return copy != NULL ? memcpy(copy, data, bytes) : NULL;
}

static pi_status program_create(pi_weights* weights, pi_cache* cache, const pi_program_spec* spec, pi_program** result,
                                pi_text* error) {
  uint32_t counters = 0;
  for (const pi_op* op = spec->ops; op != spec->ops + spec->op_count; ++op) {
    const pi_feed_forward* net = &op->feed_forward;
    const int is_net = op->kind == PI_FEED_FORWARD;
    if (op->kind < PI_EMBED_TOKEN || (op->kind > PI_KEEP_OUTPUTS && op->kind != PI_SCALE) ||
        (op->kind == PI_PROJECT && op->project.activation > PI_CLAMPED_PLUS_ONE) ||
        (is_net && (net->gate_activation > PI_CLAMPED_PLUS_ONE || net->up_activation > PI_CLAMPED_PLUS_ONE))) {
      return refuse(PI_UNSUPPORTED, "lacks an operation or an activation of this model; use --backend cpu", error);
    }
    const uint32_t end = pi_skips(op) ? net->first_counter + weights->tensors[net->up.weight].rows : 0;
    if (end > counters) counters = end;
  }

  pi_program* program = malloc(sizeof *program);
  if (program == NULL) return allocated(NULL, error);
  *program = (pi_program){.tensors = weights->tensors, .cache = cache, .spec = *spec, .counter_count = counters};
  program->spec.ops = copy_of(spec->ops, spec->op_count * sizeof *spec->ops);
  program->spec.buffer_widths = copy_of(spec->buffer_widths, spec->buffer_count * sizeof *spec->buffer_widths);
  program->fired = calloc(counters + 1, sizeof *program->fired);
  program->rows = calloc(spec->buffer_count, sizeof *program->rows);
  int is_whole = program->spec.ops && program->spec.buffer_widths && program->fired && program->rows;
  for (uint32_t i = 1; is_whole && i < spec->buffer_count; ++i) {
    is_whole = (program->rows[i] = calloc(spec->buffer_widths[i], sizeof(float))) != NULL;
  }
  if (!is_whole) program_free(program);
  return allocated(*result = is_whole ? program : NULL, error);
}

static pi_status program_activations(pi_program* program, uint32_t* counts, pi_text* error) {
  (void)error;
  for (uint32_t i = 0; i < program->counter_count; ++i) counts[i] += program->fired[i];
  memset(program->fired, 0, program->counter_count * sizeof *program->fired);
  return PI_OK;
}

static pi_status submit(pi_program* program, const pi_batch* batch, pi_text* error) {
  (void)error;
  program->batch = batch;
  return PI_OK;
}

/* A token depends on earlier ones only through the cache, so each can go through the whole program by itself. */
static pi_status wait_for(pi_program* program, pi_work* work, pi_text* error) {
  (void)error;
  const pi_batch* batch = program->batch;
  const pi_program_spec* spec = &program->spec;
  const size_t width = spec->buffer_widths[spec->result];
  program->work = (pi_work){.struct_size = sizeof *work};
  for (uint32_t token = 0, output = 0; token < batch->token_count; ++token) {
    const int is_output = output < batch->output_count && batch->outputs[output] == token;
    program->rows_left[0] = batch->token_count - token;
    program->rows_left[1] = batch->output_count - output;
    for (uint32_t i = 0; i < spec->op_count; ++i) {
      if (is_output || !spec->ops[i].outputs_only) run(program, &spec->ops[i], batch->tokens[token]);
    }
    if (is_output) memcpy(batch->results + output++ * width, program->rows[spec->result], width * sizeof(float));
  }
  *work = program->work;
  return PI_OK;
}

const pi_backend* powerinfer_backend(void) {
  static const pi_backend backend = {
      .struct_size = sizeof backend,
      .abi_major = PI_ABI_MAJOR,
      .abi_minor = PI_ABI_MINOR,
      .name = "example",
      .device_open = device_open,
      .device_close = device_close,
      .device_info = device_info,
      .device_bandwidth = device_bandwidth,
      .weights_load = weights_load,
      .weights_free = weights_free,
      .cache_create = cache_create,
      .cache_commit = cache_commit,
      .cache_release = cache_release,
      .cache_copy = cache_copy,
      .cache_read = cache_read,
      .cache_write = cache_write,
      .cache_free = cache_free,
      .program_create = program_create,
      .program_activations = program_activations,
      .program_free = program_free,
      .submit = submit,
      .wait = wait_for,
  };
  return &backend;
}
