#pragma once

#include "client/options.hpp"

// Each command returns the program's exit status, or throws.
namespace powerinfer::client {

int run_ask(const Options& options);
int run_chat(const Options& options);

int run_pull(const Options& options);
int run_prepare(const Options& options);
int run_remove(const Options& options);
int run_load(const Options& options);
int run_unload(const Options& options);

int run_list(const Options& options);
int run_ps(const Options& options);
int run_show(const Options& options);
int run_socket(const Options& options);

int run_bench(const Options& options);
int run_perplexity(const Options& options);
int run_doctor(const Options& options);

}  // namespace powerinfer::client
