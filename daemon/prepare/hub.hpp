#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "caches/repository_files.hpp"
#include "daemon/prepare/http.hpp"
#include "daemon/prepare/pull.hpp"

namespace powerinfer {

// One repository of a Hugging Face hub, at the revision that was current when it was listed.
class HubRepository {
 public:
  // Checks the request's endpoint and token, without using the network.
  HubRepository(std::string name, const PullRequest& request, const JobControl& control);

  const std::string& name() const { return name_; }
  std::vector<HubFile> list_files();

  // One attempt at the file from `offset` on. If that does not bring it all, call recover() and try again.
  HttpReply get_file(const HubFile& file, std::uint64_t offset, const HttpClient::BodySink& sink);
  // Pauses before another attempt at `what`, or throws if there is no hope. `failures` in a row include this one.
  void recover(const HttpReply& reply, int failures, std::string_view what);

 private:
  struct JsonReply {
    HttpReply reply;
    std::string body;
  };
  // Its status is 200 or 404.
  JsonReply get_listing(const WebAddress& address);
  WebAddress address_of(const std::string& path) const;
  void pin_revision();
  [[noreturn]] void give_up(const HttpReply& reply, std::string_view what) const;

  std::string name_;
  WebAddress endpoint_;
  std::string revision_ = "main";
  bool has_token_;
  bool answered_ = false;
  RetryPolicy retry_;
  const JobControl& control_;
  HttpClient http_;
};

}  // namespace powerinfer
