#pragma once

#include "daemon/residency/residency.hpp"
#include "daemon/serve/call.hpp"
#include "daemon/serve/params.hpp"
#include "daemon/serve/passed_descriptors.hpp"

namespace powerinfer {

// Starts a request without blocking. The call is answered in the end, whatever happens.
void dispatch(Services& services, const std::shared_ptr<Call>& call, const std::string& name, Json params,
              const std::shared_ptr<PassedDescriptors>& passed);

// What a method is given. It replies, submits a job that will, or throws.
struct Request {
  Services& services;
  std::shared_ptr<Call> call;
  Params params;
  std::shared_ptr<const PassedFiles> files;  // null for none

  Caller caller() const;
  // The model that the `model` parameter means.
  ModelName model() const;
  // Another model, by a name that the client gave.
  ModelName model_named(const std::string& name) const;
  // The same as model(), but it may be a cached checkpoint.
  ModelName source() const;
  // What the client has passed as `cached`, unless the settings turn that off.
  std::optional<InputPath> passed_cache() const;
  template <class Value>
  Waiter<Value> waiter(std::function<void(Value)> ready) const {
    return {[call = call] { return call->cancelled(); }, [call = call](const Error& error) { call->reject(error); },
            std::move(ready)};
  }
  // Makes the job once the model is loaded, so that a bad request evicts nothing, and runs it when its turn comes.
  void run(const ModelName& model, std::function<std::unique_ptr<Job>(Residency::Lease)> make_job) const;
};

namespace methods {

void generate(const Request& request);
void score(const Request& request);
void embed(const Request& request);
void bench(const Request& request);
void tokenize(const Request& request);
void detokenize(const Request& request);

void load(const Request& request);
void unload(const Request& request);
void show(const Request& request);
void status(const Request& request);

void list(const Request& request);
void pull(const Request& request);
void prepare(const Request& request);
void remove(const Request& request);

}  // namespace methods
}  // namespace powerinfer
