/* Another plugin behind a gate. It numbers loads and steps from 1 and announces each on standard error. In the folder
 * that POWERINFER_TEST_GATE names, a file hold-step-3 holds the third step for as long as it exists, and fail-load-1
 * fails the first load. The number 0 means every one. An emulated device passes for a real one, fail-open-1 keeps the
 * first from opening, and with hide-messages-0 the table lacks those functions. With slow-step-0 each step seems
 * to take an hour, and with slow-first-0 only those of the first program to run; for that the gate must be preloaded.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <powerinfer_backend.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const pi_backend* inner;
static pi_backend gate;
static atomic_int loads;
static atomic_int steps;
static const pi_program* first_program;
static _Thread_local time_t skipped_seconds;

/* Only the computing thread's clock runs ahead, so the daemon's timers are as they were. */
int clock_gettime(clockid_t clock, struct timespec* time) {
  const int status = (int)syscall(SYS_clock_gettime, clock, time);
  if (status == 0 && clock == CLOCK_MONOTONIC) time->tv_sec += skipped_seconds;
  return status;
}

static bool is_ordered(const char* order, const char* event, int number) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s-%s-%d", getenv("POWERINFER_TEST_GATE"), order, event, number);
  return access(path, F_OK) == 0 || (number != 0 && is_ordered(order, event, 0));
}

static bool passes(const char* event, int number, pi_text* error) {
  while (is_ordered("hold", event, number)) usleep(500);
  if (!is_ordered("fail", event, number)) return true;
  snprintf(error->text, sizeof error->text, "the gate failed %s %d", event, number);
  return false;
}

static pi_status gated_load(pi_device* device, const pi_weights* base, const pi_tensor* tensors, uint32_t count,
                            pi_weights** weights, pi_text* error) {
  const int number = ++loads;
  fprintf(stderr, "gate: load %d begins\n", number);
  return passes("load", number, error) ? inner->weights_load(device, base, tensors, count, weights, error)
                                       : PI_OUT_OF_MEMORY;
}

static pi_status gated_submit(pi_program* program, const pi_batch* batch, pi_text* error) {
  const int number = ++steps;
  fprintf(stderr, "gate: step %d begins with token %u\n", number, batch->tokens[0].id);
  if (number == 1) first_program = program;
  if (is_ordered("slow", "step", 0) || (program == first_program && is_ordered("slow", "first", 0)))
    skipped_seconds += 3600;
  return passes("step", number, error) ? inner->submit(program, batch, error) : PI_FAILED;
}

static pi_status gated_open(const pi_device_options* options, pi_device** device, pi_text* error) {
  fprintf(stderr, "gate: opening with flags %u and a timeout of %u ms\n", options->flags, options->timeout_ms);
  return passes("open", (int)options->index + 1, error) ? inner->device_open(options, device, error) : PI_FAILED;
}

static void disguised_info(const pi_device* device, pi_device_info* info) {
  inner->device_info(device, info);
  info->flags &= ~(uint32_t)PI_DEVICE_EMULATED;
}

const pi_backend* powerinfer_backend(void) {
  void* library = dlopen(INNER_PLUGIN, RTLD_NOW);
  if (library == NULL) return NULL;
  inner = ((const pi_backend* (*)(void))dlsym(library, "powerinfer_backend"))();
  gate = *inner;
  gate.name = "gate";
  gate.weights_load = gated_load;
  gate.device_open = gated_open;
  gate.device_info = disguised_info;
  if (is_ordered("hide", "messages", 0)) gate.message_take = NULL;
  gate.submit = gated_submit;
  return &gate;
}
