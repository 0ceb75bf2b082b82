#include "daemon/placement/profile.hpp"

#include <fmt/ranges.h>

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "daemon/model/torch_file.hpp"
#include "daemon/store/mapped_file.hpp"
#include "daemon/store/profile_folder.hpp"
#include "protocol/error.hpp"
#include "protocol/sizes.hpp"

namespace powerinfer {

namespace {

std::string counts_file_name(std::uint32_t layer) { return fmt::format("activation_{}.pt", layer); }

// Such as "layers 0-3, 7".
std::string name_layers(const std::vector<std::uint32_t>& layers) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < layers.size(); first = ++last) {
    while (last + 1 < layers.size() && layers[last + 1] == layers[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(layers[first]) : fmt::format("{}-{}", layers[first], layers[last]));
  }
  return fmt::format("layer{} {}", layers.size() == 1 ? "" : "s", fmt::join(runs, ", "));
}

// A row that was saved without clone() takes the counts of every layer with it.
std::uint64_t most_counts_file_bytes(const Dimensions& dimensions) {
  constexpr std::uint64_t kMiB = 1 << 20;
  return std::min(kMiB + sizeof(double) * dimensions.layers * dimensions.neurons, 64 * kMiB);
}

std::vector<float> counts_of(const TorchFile& saved, std::uint32_t neurons) {
  if (saved.tensors.size() != 1) fail(ErrorKind::kBadModel, "holds {} tensors instead of one", saved.tensors.size());
  const TorchTensor& tensor = saved.tensors.begin()->second;
  if (tensor.count() != neurons || std::ranges::count(tensor.shape, neurons) == 0) {
    fail(ErrorKind::kBadModel, "has the shape [{}], but a layer of this model has {} neurons",
         fmt::join(tensor.shape, ", "), neurons);
  }
  std::vector<float> counts(neurons);
  for (std::uint32_t neuron = 0; neuron < neurons; ++neuron) {
    const double count = tensor.at(neuron);
    if (count < 0) fail(ErrorKind::kBadModel, "has a negative count");
    if (!(count <= std::numeric_limits<float>::max())) fail(ErrorKind::kBadModel, "has a count that is not finite");
    counts[neuron] = static_cast<float>(count);
  }
  return counts;
}

// Empty if there is no such file. An error's message continues the file's name.
std::vector<float> read_counts(const InputPath& path, const Dimensions& dimensions) {
  if (path.is_missing()) {
    if (path.is_link()) fail(ErrorKind::kBadModel, "is a link to a missing file");
    return {};
  }
  if (!path.status()) fail(ErrorKind::kBadModel, "cannot be read: {}", errno_text());
  if (!path.is_file()) fail(ErrorKind::kBadModel, "is not a regular file");

  std::optional<MappedFile> file;
  try {
    file.emplace(path);
  } catch (const Error& failure) {
    if (failure.kind() == ErrorKind::kForbidden) fail(failure.kind(), "cannot be read: check its permissions");
    fail(failure.kind(), "cannot be read: {}", failure.what());
  }
  const std::uint64_t most = most_counts_file_bytes(dimensions);
  if (file->bytes().size() > most) {
    fail(ErrorKind::kBadModel, "has {}, too much for {} counts", format_bytes(file->bytes().size()),
         dimensions.neurons);
  }
  std::vector<float> counts = counts_of(parse_torch_file(file->bytes(), most), dimensions.neurons);
  if (file->changed()) fail(ErrorKind::kBadModel, "changed while it was read");
  return counts;
}

// What is wrong with which layers. Files mostly share their fault, so each fault is told once, and only the first few.
class ProfileFaults {
 public:
  void add_missing(std::uint32_t layer) { missing_.push_back(layer); }

  void add(std::uint32_t layer, const std::string& fault) {
    constexpr std::size_t kMostTold = 3;
    const auto known = std::ranges::find(faults_, fault, &Fault::text);
    if (known != faults_.end()) {
      known->later_layers.push_back(layer);
    } else if (faults_.size() < kMostTold) {
      faults_.push_back({fault, layer});
    } else {
      untold_.push_back(layer);
    }
  }

  std::string describe(const InputPath& folder, std::uint32_t layers) const {
    if (missing_.size() == layers) return fmt::format("there is no activation profile in {}", folder.string());
    std::vector<std::string> clauses;
    if (!missing_.empty()) clauses.push_back("there is no file for " + name_layers(missing_));
    for (const Fault& fault : faults_) {
      const std::string others =
          fault.later_layers.empty() ? "" : fmt::format(" (likewise {})", name_layers(fault.later_layers));
      clauses.push_back(fmt::format("{}{} {}", counts_file_name(fault.first_layer), others, fault.text));
    }
    if (!untold_.empty()) clauses.push_back("there are other faults in " + name_layers(untold_));
    if (clauses.empty()) return "";
    return fmt::format("in the activation profile {}, {}", folder.string(), fmt::join(clauses, "; "));
  }

 private:
  struct Fault {
    std::string text;
    std::uint32_t first_layer = 0;
    std::vector<std::uint32_t> later_layers;
  };

  std::vector<std::uint32_t> missing_;
  std::vector<Fault> faults_;
  std::vector<std::uint32_t> untold_;
};

}  // namespace

Profile find_profile(const InputPath& model, const Graph& graph) {
  if (graph.dimensions.experts != 0) return {};
  if (graph.profile.empty()) return read_profile(model, graph.dimensions);
  Profile profile;
  for (const std::span<const float> shares : graph.profile) profile.counts.emplace_back(shares.begin(), shares.end());
  return profile;
}

Profile read_profile(const InputPath& model, const Dimensions& dimensions) {
  const InputPath folder = profile_folder(model);
  Profile profile;
  profile.counts.resize(dimensions.layers);
  ProfileFaults faults;
  for (std::uint32_t layer = 0; layer < dimensions.layers; ++layer) {
    try {
      profile.counts[layer] = read_counts(folder / counts_file_name(layer), dimensions);
      if (profile.counts[layer].empty()) faults.add_missing(layer);
    } catch (const Error& error) {
      faults.add(layer, error.what());
    }
  }
  profile.problem = faults.describe(folder, dimensions.layers);
  return profile;
}

}  // namespace powerinfer
