#include "plugins/metal/pipelines.hpp"

#include <cstdio>

#include "plugins/common/failure.hpp"
#include "plugins/metal/kernels/arguments.hpp"
#include "plugins/metal/source.hpp"
#include "plugins/metal/text.hpp"

namespace powerinfer::metal {
namespace {

objc::Id string_of(const char* text) {
  return api::string_with(objc::runtime::class_named("NSString"), text, api::kUtf8Encoding);
}

// The user's sentence has room for only the start of what a compiler says.
[[noreturn]] void report_compiler(const std::string& subject, objc::Id error) {
  const std::string reason = reason_of(error);
  std::fprintf(stderr, "Metal's compiler, on %s:\n%s\n", subject.c_str(), reason.c_str());
  throw Failure(PI_FAILED, "Metal could not compile " + subject +
                               "; use --backend cpu, and please report the daemon's log. It said: " + reason);
}

objc::Owned compile_library(objc::Id device) {
  const objc::Owned options(objc::create(objc::runtime::class_named("MTLCompileOptions")));
  // Fast maths would assume that there is no NaN, and reorder sums.
  api::set_fast_math(options.get(), false);
  api::set_language_version(options.get(), api::kLanguageVersion3);
  // A library may come with an error, which then holds warnings.
  objc::Id error = nullptr;
  objc::Owned library(api::new_library(device, string_of(kKernelSource), options.get(), &error));
  if (!library) report_compiler("the kernels", error);
  return library;
}

objc::Owned compile_pipeline(objc::Id device, objc::Id library, const std::string& name) {
  const objc::Owned function(api::new_function(library, string_of(name.c_str())));
  if (!function) throw Failure(PI_UNSUPPORTED, "the metal plugin has no kernel " + name + "; use --backend cpu");
  objc::Id error = nullptr;
  objc::Owned pipeline(api::new_pipeline(device, function.get(), &error));
  if (!pipeline) report_compiler(name, error);
  const api::Unsigned lanes = api::execution_width(pipeline.get());
  const api::Unsigned threads = api::max_threads(pipeline.get());
  if (lanes == kLanes && threads >= kThreads) return pipeline;
  throw Failure(PI_UNSUPPORTED, "this GPU runs " + name + " in SIMD-groups of " + std::to_string(lanes) +
                                    " and threadgroups of up to " + std::to_string(threads) + ", but it needs " +
                                    std::to_string(kLanes) + " and " + std::to_string(kThreads) +
                                    "; use --backend cpu");
}

}  // namespace

objc::Id Pipelines::operator[](const std::string& kernel) {
  const std::lock_guard lock(compiling_);
  if (const auto found = pipelines_.find(kernel); found != pipelines_.end()) return found->second.get();
  const objc::Pool pool;
  // Not when the device opens, since the daemon opens it to describe it even where nobody asks for it.
  if (!library_) library_ = compile_library(device_);
  return pipelines_.emplace(kernel, compile_pipeline(device_, library_.get(), "pi_" + kernel)).first->second.get();
}

}  // namespace powerinfer::metal
