#include "daemon/prepare/pull.hpp"

#include <algorithm>
#include <cstring>

#include "daemon/model/graph.hpp"
#include "daemon/model/prepared.hpp"
#include "daemon/prepare/checkpoint.hpp"
#include "daemon/prepare/download.hpp"
#include "daemon/prepare/encode_model.hpp"
#include "daemon/prepare/file_choice.hpp"
#include "daemon/prepare/job_steps.hpp"
#include "daemon/prepare/safetensors.hpp"
#include "daemon/text/hf_vocabulary.hpp"
#include "protocol/error.hpp"

namespace powerinfer {

namespace fs = std::filesystem;

namespace {

struct HubName {
  std::string repository, which;
};

HubName parse_hub_name(const std::string& typed) {
  const std::size_t colon = typed.find(':');
  HubName name{typed.substr(0, colon), colon == std::string::npos ? "" : typed.substr(colon + 1)};
  if (!is_repository_name(name.repository) || typed.ends_with(':')) {
    fail(ErrorKind::kInvalidParams,
         "\"{:.200}\" is not of the form OWNER/REPO[:WHICH], as in openai-community/gpt2:Q8_0", typed);
  }
  require_valid_model_name(typed);
  return name;
}

// parse_gguf() gives no metadata for a file that is cut short, so this looks for the key as the header spells it.
std::optional<std::string> architecture_in_header(std::span<const std::byte> start) {
  using namespace std::string_view_literals;
  constexpr std::string_view kEntry = "\x14\0\0\0\0\0\0\0general.architecture\x08\0\0\0"sv;
  const std::string_view text(reinterpret_cast<const char*>(start.data()),
                              std::min<std::size_t>(start.size(), kInspectedBytes));
  const std::size_t at = text.find(kEntry);
  std::uint64_t length = 0;
  if (at == std::string_view::npos || text.size() - at - kEntry.size() < sizeof length) return std::nullopt;
  const std::string_view value = text.substr(at + kEntry.size());
  std::memcpy(&length, value.data(), sizeof length);
  if (length > value.size() - sizeof length) return std::nullopt;
  return std::string(value.substr(sizeof length, length));
}

// Any user may prepare any file under this name.
std::optional<StoredModel> find_present(const ModelStore& store, const std::string& name, const JobControl& control) {
  std::optional<StoredModel> present = store.find(name);
  if (present && present->owner && present->owner != control.caller.user) {
    send_warning(control, fmt::format("{} was not compared with the hub: {} has put a model of that name in the store",
                                      name, owner_name(present->owner)));
  }
  return present;
}

// Nothing if the hub has to be asked.
std::optional<SourceModel> open_cached(const InputPath& cached, const HubName& name, const JobControl& control) {
  const bool is_checkpoint = cached.is_folder();
  if (is_checkpoint && !name.which.empty() && !parse_type(name.which)) return std::nullopt;
  try {
    SourceModel model = is_checkpoint ? open_checkpoint(cached, name.repository, control) : open_gguf_source(cached);
    require_known_architecture(model.metadata.string("general.architecture").value_or(""), cached.string());
    return model;
  } catch (const Error& error) {
    // The hub has nothing better, unless it may choose another type.
    const bool is_hopeless = error.kind() == ErrorKind::kUnsupportedModel && (is_checkpoint || !name.which.empty());
    if (is_hopeless || error.kind() == ErrorKind::kCancelled) throw;
    const std::string_view cause = error.what();
    send_warning(control, fmt::format("the hub was asked, since the Hugging Face cache has no usable copy: {}",
                                      cause.substr(0, cause.rfind(';'))));
    return std::nullopt;
  }
}

StoredModel left_in_cache(const PullRequest& request, const JobControl& control) {
  send_warning(control,
               fmt::format("{} is used where it lies, at {}{}; `pi pull --ignore-cache` puts a copy in the store",
                           request.model, request.cached->string(),
                           request.cached->passed() ? ", which the daemon sees only when your pi opens it" : ""));
  return {request.model, request.cached->name()};
}

std::optional<InputPath> folder_holding(const std::optional<InputPath>& cached) {
  return !cached || cached->is_folder() ? cached : InputPath(cached->name().parent_path(), cached->passed());
}

class Pull {
 public:
  Pull(HubRepository& hub, ModelDraft& draft, const JobControl& control, std::optional<InputPath> cache)
      : hub_(hub),
        draft_(draft),
        control_(control),
        downloads_(hub, draft.downloads(), control, std::move(cache)),
        files_(hub.list_files()) {}

  void run(const std::string& which) {
    const std::vector<GgufOffer> offers = choose_gguf(hub_.name(), files_, which);
    if (offers.empty()) return convert(parse_type(which).value_or(kDefaultWeightType));
    // An earlier run that began with a later offer has already found those before it wanting.
    auto offer =
        std::ranges::find_if(offers, [&](const auto& each) { return downloads_.has_begun(gguf_files(each)[0]); });
    for (offer = offer == offers.end() ? offers.begin() : offer;; ++offer) {
      try {
        return take(*offer);
      } catch (const Error& error) {
        // A file's label does not tell all the types within it. Another file would not mend the architecture, though.
        const bool other_type_may_do = error.kind() == ErrorKind::kUnsupportedModel && !foreign_architecture_;
        if (!other_type_may_do || offer + 1 == offers.end()) throw;
        send_warning(control_, fmt::format("took {} in place of {}", (offer + 1)->front().path, error.what()));
      }
    }
  }

 private:
  std::vector<WantedFile> gguf_files(const GgufOffer& offer) {
    std::vector<WantedFile> wanted;
    for (const HubFile& part : offer) {
      wanted.push_back({part, portable_file_name(fs::path(part.path).filename().string()),
                        [this, name = part.path](const fs::path& path) { inspect(path, name); }});
    }
    return wanted;
  }

  // Refuses from its first bytes a file that we could not run, to spare the user the rest.
  void inspect(const fs::path& path, const std::string& name) {
    const MappedFile start(path);
    if (const auto architecture = architecture_in_header(start.bytes());
        architecture && *architecture != prepared::kArchitecture) {
      foreign_architecture_ = !is_known_architecture(*architecture);
      require_known_architecture(*architecture, name);
    }
    try {
      parse_named_gguf(start, name);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kBadModel) throw;  // so far it is truncated, of course
    }
  }

  // The `activation` folder beside the model, or else the one at the top.
  std::vector<WantedFile> profile_files(const HubFile& model) const {
    std::vector<WantedFile> wanted;
    for (const std::string& above : {model.path.substr(0, model.path.rfind('/') + 1), std::string()}) {
      const std::string folder = above + "activation/";
      for (const HubFile& file : files_) {
        if (!file.path.starts_with(folder)) continue;
        const std::string name = file.path.substr(folder.size());
        if (name.ends_with(".pt") && portable_file_name(name) == name) wanted.push_back({file, "activation/" + name});
      }
      if (!wanted.empty()) break;
    }
    return wanted;
  }

  void take(const GgufOffer& offer) {
    std::vector<WantedFile> wanted = gguf_files(offer);
    for (WantedFile& file : profile_files(offer.front())) wanted.push_back(std::move(file));
    fetch_all(wanted, 0, "downloading " + wanted.front().local);
    for (std::size_t i = 0; i < offer.size(); ++i) {
      const fs::path path = draft_.downloads() / wanted[i].local;
      inspect(path, offer[i].path);
      parse_named_gguf(MappedFile(path), offer[i].path);
    }
    stop_if_cancelled(control_);
    for (const WantedFile& file : wanted) fs::rename(draft_.downloads() / file.local, draft_.add_file(file.local));
  }

  // Small files come first, so that what cannot be converted is refused before its weights are downloaded.
  void convert(TensorType type) {
    const fs::path folder = draft_.downloads();
    std::vector<WantedFile> wanted;
    want_if_there(kCheckpointConfigFile, wanted);
    downloads_.fetch(wanted, "reading the configuration");
    const Blueprint blueprint = read_blueprint(folder);

    for (const std::string_view name : vocabulary_file_names()) want_if_there(name, wanted);
    const std::string weights = find_weights_file(files_)->path;
    if (is_shard_index(weights)) want_if_there(weights, wanted);
    downloads_.fetch(wanted, "downloading the tokenizer");
    for (const std::string& name : is_shard_index(weights) ? shard_names(folder / weights) : std::vector{weights}) {
      if (!want_if_there(name, wanted))
        fail(ErrorKind::kBadModel, "{} lacks {}; choose another repository", hub_.name(), name);
    }
    downloads_.keep_only(wanted);
    Metadata trial;
    add_vocabulary(folder, blueprint.vocabulary, trial);

    fetch_all(wanted, blueprint.bytes_in(type), "downloading the weights");
    encode_model(open_checkpoint(folder, hub_.name(), control_), type, draft_, control_);
  }

  bool want_if_there(std::string_view name, std::vector<WantedFile>& wanted) const {
    const HubFile* file = find_hub_file(files_, name);
    if (file != nullptr && std::ranges::count(wanted, name, &WantedFile::local) == 0)
      wanted.push_back({*file, file->path});
    return file != nullptr;
  }

  void fetch_all(const std::vector<WantedFile>& wanted, std::uint64_t converted_bytes, const std::string& stage) {
    downloads_.keep_only(wanted);
    draft_.require_space(downloads_.missing_bytes(wanted) + converted_bytes);
    downloads_.fetch(wanted, stage);
  }

  HubRepository& hub_;
  ModelDraft& draft_;
  const JobControl& control_;
  Downloads downloads_;
  std::vector<HubFile> files_;
  bool foreign_architecture_ = false;
};

}  // namespace

bool is_repository_name(std::string_view name) {
  const auto is_word = [](std::string_view word) {
    constexpr std::size_t kMaxLength = 96;
    return word.size() <= kMaxLength && stays_below(word) && percent_encode(word) == word &&
           word.find_first_of("/~") == std::string_view::npos;
  };
  const std::size_t slash = name.find('/');
  return slash != std::string_view::npos && is_word(name.substr(0, slash)) && is_word(name.substr(slash + 1));
}

StoredModel pull_model(ModelStore& store, const PullRequest& request, const JobControl& control) {
  const HubName name = parse_hub_name(request.model);
  if (auto present = find_present(store, request.model, control)) return *present;
  std::optional<SourceModel> cached = request.cached ? open_cached(*request.cached, name, control) : std::nullopt;
  if (cached && !request.cached->is_folder()) return left_in_cache(request, control);
  HubRepository hub(name.repository, request, control);
  const auto draft = wait_for_draft(store, request.model, control);
  if (auto present = find_present(store, request.model, control)) return *present;
  if (cached) {
    encode_model(std::move(*cached), parse_type(name.which).value_or(kDefaultWeightType), *draft, control);
    send_warning(control, fmt::format("{} was converted from {}, without asking the hub", request.model,
                                      request.cached->string()));
    return draft->publish();
  }
  if (control.progress) control.progress({"listing the repository"});
  try {
    Pull(hub, *draft, control, folder_holding(request.cached)).run(name.which);
  } catch (const Error& error) {
    // Pulling again would not make these files any better.
    if (error.kind() == ErrorKind::kBadModel || error.kind() == ErrorKind::kUnsupportedModel)
      draft->discard_downloads();
    throw;
  }
  return draft->publish();
}

}  // namespace powerinfer
